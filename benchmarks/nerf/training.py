"""Train one NeRF three times, from the same weights, rays and jitter: in nerfstudio, in float32 and in bfloat16."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import torch
import tyro
from torch import Tensor

import wrender as wr
from wrender.evaluation.metrics import psnr
from wrender.fitting.all_pixels import AllPixels
from wrender.fitting.nerf_stage import NeRFStage
from wrender.io.color import over_white
from wrender.model.nerf_options import NeRFFitOptions

SIZES = {
    "small": {"width": 64, "depth": 4, "head_width": 32, "coarse_samples": 32, "importance_samples": 32, "rays": 256},
    "full": {"rays": 32},
}
Run = Literal["nerfstudio", "float32", "bfloat16"]
_WINDOWS = 10


def curve(step: Callable[[], Tensor], optimizer: torch.optim.Optimizer, steps: int) -> list[float]:
    """The fine network's training PSNR over each tenth of the steps."""
    errors = []
    for _ in range(steps):
        errors.append(step().detach())
        optimizer.step()
        optimizer.zero_grad()
    return [round(psnr(window.mean()), 3) for window in torch.stack(errors).tensor_split(_WINDOWS)]


def train_peer(stage: NeRFStage, steps: int, test: wr.Dataset | None) -> dict[str, Any]:
    import peer

    theirs, rays = peer.twin(stage.model), stage.options.rays
    step = lambda: peer.backward(theirs, stage.pixels.draw(rays))[1]["rgb_loss_fine"]  # noqa: E731
    result: dict[str, Any] = {"curve": curve(step, peer.optimizer(theirs), steps)}
    theirs.eval()
    for name, reset in [("test_psnr", False), ("test_psnr_from_zero", True)] if test else []:
        theirs.collider.reset_near_plane, scores = reset, []
        for camera, photo in zip(test.cameras, test.images, strict=True):
            parts = zip(*(x.reshape(-1, 3).split(256) for x in camera.rays()), strict=True)
            with torch.no_grad():
                picture = torch.cat([theirs(peer.bundle(*part))["rgb_fine"] for part in parts])
            scores.append(psnr((picture - over_white(photo[..., :3], photo[..., 3]).view(-1, 3)).square().mean()))
        result[name] = fmean(scores)
    return result


def main(
    data: Path,
    /,
    size: Literal["small", "full"] = "small",
    steps: int = 3000,
    runs: tuple[Run, ...] = ("nerfstudio", "float32", "bfloat16"),
    views: int = 25,
    seed: int = 0,
) -> None:
    """Print each run's training curve and test PSNR.

    Args:
        data: A Blender-Synthetic folder, which is reduced to an eighth of its size.
        size: Smaller networks, or the default ones with fewer rays.
        steps: Of each run.
        runs: Which to do.
        views: How many test views to score.
        seed: Of all runs.
    """
    photos, test = (wr.load_dataset(data, split, 8) for split in ("train", "test"))
    test = wr.Dataset(test.cameras[:views], test.images[:views]) if views else None
    pixels = AllPixels(photos, torch.device("cpu"))
    for run in runs:
        torch.manual_seed(seed)
        stage = NeRFStage(pixels, NeRFFitOptions(**SIZES[size], precision="auto" if run == "nerfstudio" else run))
        start = time.perf_counter()
        if run == "nerfstudio":
            result = train_peer(stage, steps, test)
        else:
            result = {"curve": curve(lambda s=stage: s.backward(0, 0).error, stage.optimizer(), steps)}
            if test:
                result["test_psnr"] = wr.evaluate(stage.scene(), test).scores["fine_psnr"]
        print(json.dumps({"run": run, "seconds": round(time.perf_counter() - start)} | result), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
