"""Procedural inputs, on which no default and no kernel was tuned."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import wrender as wr
from suite.rows import Setting
from wrender.model.grids import lattice
from wrender.scenes.shapes import direction

PHOTOS, FIT_STEPS, FITTED = 12, 120, "fitted.safetensors"


def dusk(height: int = 128) -> Tensor:
    """The texels of a sky with bands of cloud and a low sun."""
    rows, columns = ((torch.arange(n) + 0.5) / n for n in (height, 2 * height))
    towards = direction(math.pi - math.tau * columns, math.pi * (0.5 - rows[:, None]))
    clouds = 0.3 + 0.15 * (7 * towards + 2 * towards.roll(1, -1)).sin().prod(-1) + 0.15 * towards[..., 2]
    sun = 90 * (300 * (towards @ direction(*torch.tensor([-0.9, 0.6])) - 1)).exp()
    return clouds[..., None] * torch.tensor([0.8, 0.9, 1.2]) + sun[..., None] * torch.tensor([1.2, 0.9, 0.6])


def wavy_ring(cells: int) -> Tensor:
    """Roughly the signed distance to a ring, at the corners of a grid over (-1, 1)."""
    x, y, z = lattice(((-1, -1, -1), (1, 1, 1)), [cells] * 3).unbind(-1)
    return torch.hypot(torch.hypot(x, y) - 0.6, z - 0.2 * (3 * torch.atan2(y, x)).sin()) - 0.25


def knot(material: wr.Disney, segments: int = 224) -> wr.Mesh:
    """A trefoil within (-1, 1), with `segments`² faces."""
    ring = wr.scenes.torus(material, segments=segments)
    t, around = (math.tau * ring.uv[:, axis, None] for axis in (0, 1))

    def curve(t: Tensor) -> Tensor:
        radius = 0.56 + 0.24 * (3 * t).cos()
        return torch.cat([radius * (2 * t).cos(), radius * (2 * t).sin(), 0.3 * (3 * t).sin()], dim=1)

    ahead = F.normalize(curve(t + 0.01) - curve(t - 0.01), dim=1)
    outwards = F.normalize(torch.linalg.cross(ahead, torch.tensor([[0.0, 0, 1]])), dim=1)
    normals = around.cos() * outwards - around.sin() * torch.linalg.cross(outwards, ahead)
    return wr.Mesh(curve(t) + 0.17 * normals, ring.faces, material, ring.uv, normals)


def patches() -> Tensor:
    """A texture of 16 × 64 texels."""
    colors = torch.rand(4, 16, 3, generator=torch.Generator().manual_seed(7))
    return 0.1 + 0.8 * colors.repeat_interleave(4, 0).repeat_interleave(4, 1)


def camera(side: int) -> wr.Camera:
    return wr.Camera.look_at((1.2, -2.6, 2.2), (0, 0, 0), fov_deg=33, width=side, height=side)


def sky_file(s: Setting) -> Path:
    wr.write_image(path := s.folder / "sky.exr", dusk().roll(100, 1))
    return path


def capture(s: Setting) -> Path:
    """A folder with `PHOTOS` photos of the knot for each unit of the scale, and one test view."""
    if not (root := s.folder / f"capture-{s.scale}").exists():
        scene = wr.Scene([knot(wr.Disney(patches(), 0.4))], [wr.EnvMap(dusk())]).to(s.device)
        photos = wr.scenes.photograph(scene, wr.scenes.dome(PHOTOS * s.scale, 96), spp=4)
        wr.scenes.write_tensoir(root, scene, photos, [camera(64)], {})
    return root


def fit_flash_cache(s: Setting, data: wr.Dataset, steps: int = FIT_STEPS) -> wr.Scene:
    return wr.fit(data, "flash-cache", steps=steps, device=s.device, progress=False)


def fitted(s: Setting) -> Path:
    """The file of a short fit of the capture. The `fit flash-cache` row leaves one behind."""
    if not (path := s.folder / FITTED).exists():
        large = s._replace(scale=10)
        fit_flash_cache(large, wr.load_dataset(capture(large))).save(path)
    return path
