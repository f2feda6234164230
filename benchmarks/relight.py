"""How soon a relit fit comes near its converged picture, with and without the denoiser; and the viewer's frame rate."""

import io
import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
import tyro
from PIL import Image
from torch import Tensor

import wrender as wr
from wrender.io.color import to_srgb
from wrender.io.sheets import to_bytes
from wrender.viewing.progressive import Progressive, Request
from wrender.viewing.upright import Upright

LADDER = 1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128, 192, 256
VIEW_SIZE, WARM_FRAMES, FRAMES = (800, 600), 6, 20


def timed(make: Callable[..., wr.Layers], *arguments: object) -> tuple[wr.Layers, float]:
    start = time.perf_counter()
    out = make(*arguments)
    out.rgb.cpu()  # Waits for a GPU.
    return out, time.perf_counter() - start


def converge(scene: wr.Scene, camera: wr.Camera, sky: bool, target: float, reference_spp: int) -> dict[str, str]:
    """For each method, the first render of the ladder that reaches `target` dB."""

    def render(spp: int, seed: int) -> wr.Layers:
        return wr.render(scene, camera, spp, seed=seed, background=None if sky else 0)

    def shown(out: wr.Layers) -> Tensor:
        return to_srgb(out.rgb.clamp(0, 1)) if sky else out.shown("color")

    # The noise of two independent references drops out of the product of the differences from them.
    first, second = (render(reference_spp, seed) for seed in (-1, -2))
    wr.denoise(first)  # Loads the kernel.
    found: dict[str, str] = {}
    for spp in LADDER:
        plain, seconds = timed(render, spp, spp)
        smooth, more = timed(wr.denoise, plain)
        for method, out, total in ("plain", plain, seconds), ("denoised", smooth, seconds + more):
            error = ((shown(out) - shown(first)) * (shown(out) - shown(second))).mean()
            if (psnr := -10 * math.log10(error.clamp_min(1e-10))) >= target:
                found.setdefault(method, f"{total:.2f} s ({spp} samples, {psnr:.1f} dB)")
        if len(found) == 2:
            break
    return found


def orbit(scene: wr.Scene) -> str:
    """Frames as the viewer makes and encodes them while the camera moves. Sending them is not timed."""
    picture, ends = Progressive(scene, Upright.of(scene), {}), []
    for camera in wr.orbit((0, 0, 0), 2.9, WARM_FRAMES + FRAMES):
        frame = picture.step(Request(tuple(camera.to_world.flatten().tolist()), 52, *VIEW_SIZE))
        assert frame is not None
        Image.fromarray(to_bytes(frame)).save(io.BytesIO(), "jpeg", quality=88)
        ends.append(time.perf_counter())
    return f"{FRAMES / (ends[-1] - ends[-1 - FRAMES]):.1f} frames a second, of {frame.shape[1]}×{frame.shape[0]} pixels"


@torch.no_grad()
def main(
    run: Path, data: Path, /, env: tuple[Path, ...], sky: bool = False, target: float = 35.0, reference_spp: int = 64
) -> None:
    """Run the benchmark.

    Args:
        run: A flash-cache fit.
        data: Its dataset, whose first test camera is used.
        env: The maps to relight with.
        sky: Show the map behind the object. Otherwise that is white, as in `wrender eval`.
        target: The PSNR to reach, on sRGB values.
        reference_spp: Of each of the two renders that stand for the converged picture.
    """
    scene, camera = wr.load(run), wr.load_dataset(data, "test").cameras[0]
    print(f"To {target:g} dB at {camera.width}×{camera.height}\n\n| Light | Plain | Denoised |\n|---|---|---|")
    for path in env:
        found = converge(scene.relit([wr.EnvMap.load(path)]), camera, sky, target, reference_spp)
        cells = (found.get(method, "Not reached") for method in ("plain", "denoised"))
        print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)
    print(f"\nOrbiting in the viewer: {orbit(scene)}")


if __name__ == "__main__":
    tyro.cli(main)
