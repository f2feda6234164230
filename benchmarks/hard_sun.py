"""Photograph meshes under a hard sun, as a dataset for `benchmarks/fit.py` that no default was chosen on."""

import math
from pathlib import Path

import torch
import tyro

import wrender as wr
from wrender.scenes.shapes import direction

SUN_DEG = 65, 38  # Azimuth and elevation


def hard_sun() -> wr.EnvMap:
    """A blue sky, and a sun that is 0.7° wide and gives four fifths of the light."""
    rows, columns = ((torch.arange(n) + 0.5) / n for n in (512, 1024))
    directions = direction(math.pi - math.tau * columns, math.pi * (0.5 - rows[:, None]))
    texels = torch.where(directions[..., 2:] > 0, torch.tensor([0.1, 0.14, 0.22]), torch.tensor([0.12, 0.1, 0.08]))
    disc = (directions - direction(*torch.tensor(SUN_DEG).deg2rad())).norm(dim=-1) < math.radians(0.35)
    area = disc.sum() * (math.pi / 512) ** 2 * math.cos(math.radians(SUN_DEG[1]))
    return wr.EnvMap(texels + disc[..., None] * torch.tensor([3.0, 2.85, 2.6]) / area)


def playground() -> wr.Scene:
    """A striped ball, a copper ring and a stack of rings, on a plain cushion that shows their shadows."""
    stripes = torch.tensor([[0.8, 0.75, 0.7], [0.05, 0.25, 0.1]]).repeat(6, 1).repeat_interleave(16, 0)[None]
    cushion = wr.scenes.sphere(wr.Disney((0.6, 0.55, 0.45), 0.7), segments=96)
    squash, drop = torch.tensor([1, 1, 0.12]), torch.tensor([0, 0, 0.42])
    things = [
        wr.Mesh(cushion.vertices * squash - drop, cushion.faces, cushion.material, normals=cushion.normals / squash),
        wr.scenes.sphere(wr.Disney(stripes, 0.35), (0.4, 0.3, -0.04), 0.28),
        wr.scenes.torus(wr.Disney((0.95, 0.6, 0.45), 0.35, 1.0), (0.2, -0.45, -0.23), 0.22, 0.08),
    ]
    for level, color in enumerate([(0.7, 0.1, 0.08), (0.8, 0.6, 0.1), (0.1, 0.2, 0.7), (0.75, 0.75, 0.75)]):
        things.append(
            wr.scenes.torus(wr.Disney(color, 0.45), (-0.42, 0.1, 0.17 * level - 0.22), 0.27 - 0.05 * level, 0.09)
        )
    return wr.Scene(things, [hard_sun()])


def main(out: Path, /, envmaps: tuple[Path, ...], size: int = 256) -> None:
    """Write 64 training and 4 test views, and the test views again under each of the maps."""
    scene, lights = playground(), {path.stem: wr.EnvMap.load(path) for path in envmaps}
    test = wr.orbit((0, 0, 0), 4, 4, elevation_deg=33, fov_deg=32, size=size)
    wr.scenes.write_tensoir(out, scene, wr.scenes.photograph(scene, wr.scenes.dome(64, size), 32), test, lights, 128)


if __name__ == "__main__":
    tyro.cli(main)
