"""Peak memory of forward plus backward at few and at many samples, and over a long optimisation."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import tyro
from torch import nn

import wrender as wr

KINDS = "texture", "network", "density"


def peak_megabytes(kind: str, size: int, spp: int, steps: list[int]) -> list[float]:
    """Of this process, after each of these numbers of steps."""
    network = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3), nn.Sigmoid())
    member: wr.Mesh | wr.Volume
    if kind == "density":
        member = wr.Volume(nn.Parameter(6 * wr.scenes.cloud(64)), (-1, 1), wr.Medium(0.7))
    else:
        member = wr.scenes.torus(wr.Disney(network if kind == "network" else nn.Parameter(torch.rand(256, 256, 3))))
    scene = wr.Scene([member], [wr.scenes.sky("daylight")])
    camera = wr.Camera.look_at((0, -3, 2), (0, 0, 0), width=size, height=size)
    optimiser, peaks = torch.optim.Adam(scene.parameters(), lr=1e-3, fused=True), []
    for step in range(1, steps[-1] + 1):
        optimiser.zero_grad()
        (wr.render(scene, camera, spp).rgb - 0.3).square().mean().backward()
        optimiser.step()
        if isinstance(member, wr.Volume):
            member.density.data.clamp_(min=0)
        if step in steps:
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return peaks


def main(size: int = 64, steps: int = 2000) -> None:
    """Each figure comes from a fresh process, after one that has compiled the kernels."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        pool.submit(peak_megabytes, "density", 4, 1, [1]).result()
        for kind in KINDS:
            few, many = (pool.submit(peak_megabytes, kind, size, spp, [1]).result()[0] for spp in (16, 1024))
            early, late = pool.submit(peak_megabytes, kind, 16, 4, [steps // 10, steps]).result()
            print(f"{kind}: {few:.0f} MB at 16 samples, {many:.0f} MB at 1,024; ", end="")
            print(f"{early:.0f} MB after {steps // 10} steps, {late:.0f} MB after {steps}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
