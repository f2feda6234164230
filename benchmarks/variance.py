"""Variance and time of the fit's estimator, with and without the light sampler and the control variate."""

import time
from pathlib import Path

import torch
import tyro

import wrender as wr
from wrender.fitting.material_stage import MaterialStage
from wrender.fitting.pixels import TrainingPixels
from wrender.fitting.run_folder import RunFolder
from wrender.fitting.scattering import Cache, Estimator
from wrender.fitting.surface_stage import SurfaceStage
from wrender.fitting.world import World
from wrender.model.options import FlashCacheOptions
from wrender.scenes import lamp


def fitted(run: Path, data: Path) -> tuple[World, Cache, list[wr.Camera]]:
    photos, options = wr.load_dataset(data), FlashCacheOptions()
    stage = MaterialStage(SurfaceStage(TrainingPixels(photos, torch.device("cpu")), options), options)
    saved = RunFolder(run, resume=True, overwrite=False).read_checkpoint()[1]
    stage.load_state_dict({name.removeprefix("stage."): x for name, x in saved.items() if name.startswith("stage.")})
    scene = stage.requires_grad_(False).scene()
    return World(scene.objects, scene.lights), lambda x, d, _: stage.geometry.radiance(x, d), list(photos.cameras)


def main(
    run: Path | None = None,
    data: Path | None = None,
    directions: int = 4,
    lobes: int = 8,
    fast: int = 16,
    steps: int = 600,
) -> None:
    """Without a run and its data, on the procedural lamp. Time is that of a training step's shading and backward."""
    world, cache, cameras = (
        (lamp.lamp_world(), lamp.lamp_cache, [lamp.lamp_camera(400)]) if run is None else fitted(run, data)
    )
    texels = world.texels[0].requires_grad_()

    def points(count: int) -> lamp.Surface:
        rays = [
            c.rays(torch.rand(count // 8, 2) * c.width) for c in (cameras[i] for i in torch.randint(len(cameras), (8,)))
        ]
        surface = lamp.visible_points(world, *map(torch.cat, zip(*rays, strict=True)))[0]
        surface.finish.albedo.requires_grad_()
        return surface

    torch.manual_seed(0)
    fixed, first = points(16384), None
    for name, options in {
        "BRDF": (0, 0),
        "+ vMF": (lobes, 0),
        "+ fast cache": (0, fast),
        "+ both": (lobes, fast),
    }.items():
        estimator = Estimator(
            world.volumes[0].bounds, directions=directions, lobes=options[0], fast_directions=options[1]
        )
        lamp.train(estimator, world, cache, lambda: points(4096), steps)
        results, seconds = [], []
        for _ in range(32):
            start = time.perf_counter()
            estimate = estimator(world, cache, fixed)
            (estimate.radiance.sum() + estimate.loss).backward()
            seconds.append(time.perf_counter() - start)
            results.append(estimate.radiance.detach())
            texels.grad = None
        variance, cost = float(torch.stack(results).var(0).mean()), sorted(seconds)[16] / len(fixed.wo)
        first = first or variance * cost
        print(
            f"{name:13} mean {torch.stack(results).mean():.4f}  variance {variance:.2e}  {1e6 * cost:5.1f} µs a point",
            end="",
        )
        print(f"  {first / (variance * cost):5.2f} times as efficient", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
