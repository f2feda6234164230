"""Compare pictures and gradients with Mitsuba 3's, over independent runs of both."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import drjit as dr
import mitsuba_peer as peer
import torch
import torch.nn.functional as F
import tyro
from mitsuba_peer import mi
from torch import Tensor

import wrender as wr

BOUNCES = 4
CAMERA = wr.Camera.look_at((0.8, -3.4, 2.0), (0, 0, -0.15), fov_deg=36, width=32, height=32)
WEIGHTS = torch.linspace(0.5, 1.5, 32)[:, None, None] * torch.linspace(1.5, 0.5, 32)[:, None] * torch.ones(3) / 32**2
Run = Callable[[int], dict[str, Tensor]]


def ours(scene: wr.Scene, tensors: dict[str, Tensor], spp: int, seed: int) -> dict[str, Tensor]:
    picture = wr.render(scene, CAMERA, spp, BOUNCES, seed).rgb
    gradients = torch.autograd.grad((picture * WEIGHTS).sum(), list(tensors.values()))
    return {"picture": picture.detach()} | dict(zip(tensors, gradients, strict=True))


def theirs(scene: Any, keys: dict[str, str], spp: int, seed: int) -> dict[str, Tensor]:
    values = mi.traverse(scene)
    for key in keys.values():
        dr.enable_grad(values[key])
        dr.clear_grad(values[key])
    values.update()
    picture = mi.render(scene, values, sensor=peer.sensor(CAMERA, "multijitter"), spp=spp, seed=seed + 1)
    dr.backward(dr.sum(picture * mi.TensorXf(WEIGHTS.numpy()), axis=None))
    found = {name: peer.to_torch(dr.grad(values[key])).squeeze() for name, key in keys.items()}
    return {"picture": peer.to_torch(picture)} | {n: x.permute(2, 1, 0) if x.ndim == 3 else x for n, x in found.items()}


def meshes(texels: Tensor, spp: int) -> tuple[Run, Run]:
    clay, gold, grey = torch.tensor([[0.7, 0.4, 0.25], [0.9, 0.7, 0.3], [0.5, 0.5, 0.5]])
    tensors = {"diffuse albedo": clay.clone(), "metal albedo": gold.clone(), "metal roughness": torch.tensor(0.45)}
    matte, tint, roughness = (x.requires_grad_() for x in tensors.values())
    shapes = [
        wr.scenes.torus(wr.Disney(matte, specular=0.0), (0, 0, -0.45), 0.8, 0.25, 128),
        wr.scenes.sphere(wr.Disney(tint, roughness, 1.0), (0, 0, 0.1), 0.55, 128),
        wr.scenes.plane(wr.Disney(grey, specular=0.0), (0, 0, -0.71), 3),
    ]
    bsdfs = peer.diffuse(clay), peer.metal(gold, 0.45), peer.diffuse(grey)
    members = dict(zip(("ring", "ball", "floor"), map(peer.shape, shapes, bsdfs), strict=True))
    scene = peer.scene("prb", BOUNCES, sky=peer.envmap(peer.with_poles(texels)), **members)
    keys = "ring.bsdf.reflectance.value", "ball.bsdf.base_color.value", "ball.bsdf.roughness.value"
    return (
        partial(ours, wr.Scene(shapes, [wr.EnvMap(texels)]), tensors, spp),
        partial(theirs, scene, dict(zip(tensors, keys, strict=True)), spp),
    )


def smoke(texels: Tensor, spp: int) -> tuple[Run, Run]:
    """A haze fills the box, since Mitsuba's gradient leaves out the light that empty cells would scatter."""
    density = 0.3 + 6 * wr.scenes.cloud(32)
    sky, cloud = peer.envmap(peer.with_poles(texels)), peer.medium(density, 0.7, 0.3)
    scene = peer.scene("prbvolpath", BOUNCES, sky=sky, cloud=cloud)
    volume = wr.Volume(density.requires_grad_(), (-1, 1), wr.Medium(0.7, 0.3))
    return (
        partial(ours, wr.Scene([volume], [wr.EnvMap(texels)]), {"density": density}, spp),
        partial(theirs, scene, {"density": "cloud.interior_medium.sigma_t.data"}, spp),
    )


def report(name: str, a: Tensor, b: Tensor) -> None:
    """For (runs, ...) results: their sums and, for a picture or a grid, the distance between them and its noise."""
    sums = [x.reshape(len(x), -1).sum(1).double() for x in (a, b)]
    (mine, my_error), (other, other_error) = ((x.mean(), x.std() / len(x) ** 0.5) for x in sums)
    line = f"{name:28} {mine:10.5g} ± {my_error:.1e} {other:10.5g} ± {other_error:.1e}"
    line += f"  {abs(mine / other - 1):6.2%} = {abs(mine - other) / torch.hypot(my_error, other_error):.1f} σ"
    if a.ndim == 4:
        if a.shape[-1] > 3:
            a, b = (F.avg_pool3d(x, 8) for x in (a, b))
        noise = ((a.var(0) + b.var(0)).sum() / len(a)).sqrt()
        line += f"  {(a.mean(0) - b.mean(0)).norm() / b.mean(0).norm():6.2%} ({noise / b.mean(0).norm():.2%})"
    print(line, flush=True)


def main(env: Path | None = None, runs: int = 16, spp: int = 1024) -> None:
    """The last column is the relative L2 distance, by pixel or by block of 8³ cells, and what noise alone gives."""
    texels = (wr.EnvMap.load(env) if env else wr.scenes.sky("daylight")).texels
    print(f"{'':28} {'wrender':>20} {'Mitsuba':>20}  difference")
    for build in meshes, smoke:
        results = [[run(seed) for seed in range(runs)] for run in build(texels, spp)]
        for name in results[0][0]:
            report(f"{build.__name__}: {name}", *(torch.stack([found[name] for found in side]) for side in results))


if __name__ == "__main__":
    tyro.cli(main)
