"""`fit`: from posed photos to a scene."""

import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from wrender.datasets.dataset import Dataset
from wrender.fitting.material_stage import MaterialStage
from wrender.fitting.pixels import TrainingPixels
from wrender.fitting.radiance_stage import RadianceStage
from wrender.fitting.run_folder import History, RunFolder
from wrender.fitting.schedule import Schedule
from wrender.fitting.surface_stage import SurfaceStage
from wrender.fitting.training import Trainer, generator_of
from wrender.ops._checks import choose_device
from wrender.transport.scene import Scene


class _Method(NamedTuple):
    minutes: float  # The default budget
    # Each stage is made from the one before, the first from the pixels, and ends at a share of the budget.
    stages: list[tuple[Callable[[Any], Any], float]]


METHODS = {
    "flash-cache": _Method(15, [(SurfaceStage, 0.6), (MaterialStage, 1.0)]),
    "ngp": _Method(5, [(RadianceStage, 1.0)]),
}


def _resumed(
    folder: RunFolder, identity: dict[str, Any], budget: Schedule | None
) -> tuple[Schedule, History, dict[str, Tensor]]:
    content, tensors = folder.read_checkpoint()
    if content["identity"]["method"] != identity["method"]:
        raise ValueError(f"{folder.path}: was fitted with method {content['identity']['method']}; resume it with that")
    if content["identity"] != identity:
        raise ValueError(f"{folder.path}: was fitted to other photos, or at another downscale, so it cannot be resumed")
    schedule = Schedule(**content["schedule"])
    if budget is not None:
        schedule.change_budget(budget)
    return schedule, content["history"], tensors


def fit(
    data: Dataset,
    method: str = "flash-cache",
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    *,
    device: torch.device | str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> Scene:
    """Recover a scene from photos whose alpha is the object's silhouette.

    Args:
        data: From `load_dataset`.
        method: "flash-cache" recovers geometry, materials and light, so its result can be relit. "ngp" recovers a
            radiance field, for novel views only.
        minutes: The wall-clock budget, loading `data` included. By default 15 for "flash-cache" and 5 for "ngp".
        steps: A budget of steps instead. With the same seed and thread count, a CPU fit then repeats exactly.
        seed: For the fit's random numbers. Torch's generator is left as it was.
        device: By default CUDA, where there is one.
        out: A run folder, for the scene, checkpoints, previews, the loss curve and the light.
        resume: Continue the run in `out`, with what is left of its budget or of a new one.
        overwrite: Replace the run in `out`.
        progress: Show a progress bar.
    """
    if not isinstance(data, Dataset):
        raise TypeError(f"data must be a Dataset, such as load_dataset returns, not {type(data).__name__}")
    started = time.monotonic() - data.load_seconds
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, but is {method!r}")
    if resume and out is None:
        raise ValueError("resume needs the run folder, as out")
    budget = None if minutes is None and steps is None else Schedule.of(minutes, steps)
    folder = None if out is None else RunFolder(out, resume, overwrite)
    device = choose_device(device)

    cuda = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda), torch.inference_mode(False), torch.enable_grad():
        for generator in torch.default_generator, generator_of(device):
            generator.manual_seed(seed % 2**63)
        stage: Any = TrainingPixels(data, device)
        identity = {"method": method, "photos": stage.fingerprint}
        schedule, saved = budget or Schedule.of(METHODS[method].minutes, None), None
        history: History = []
        if folder is not None:
            if folder.resuming:
                schedule, history, saved = _resumed(folder, identity, budget)
            folder.begin()

        trainer = Trainer(data, schedule, folder, identity, history, started, device)
        with tqdm(total=1, bar_format="{desc}{percentage:3.0f}%|{bar}|{postfix}", disable=not progress) as bar:
            for index, (make, end) in enumerate(METHODS[method].stages):
                stage = make(stage).to(device)
                if index > schedule.stage:
                    schedule.next_stage()
                if index == schedule.stage:
                    trainer.train(stage, end, bar, saved)
                    saved = None
                stage.finish()
            bar.n = 1
    scene = stage.requires_grad_(False).scene()
    if folder is not None:
        folder.write_scene(scene)
    return scene
