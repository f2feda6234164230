"""Photograph a scene, to have a dataset whose truth is known."""

import math
from collections.abc import Iterable

import torch

from wrender.datasets.dataset import Dataset
from wrender.model.camera import Camera
from wrender.transport.rendering import render
from wrender.transport.scene import Scene

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def dome(count: int, size: int = 200, distance: float = 4.0, fov_deg: float = 32) -> list[Camera]:
    """Square cameras that face the origin, spread evenly from 3° to 72° above the horizon."""
    heights = torch.linspace(0.05, 0.95, count)
    angles, radii = _GOLDEN_ANGLE * torch.arange(count), (1 - heights**2).sqrt()
    eyes = distance * torch.stack([radii * angles.cos(), radii * angles.sin(), heights], dim=1)
    return [Camera.look_at(eye, (0, 0, 0), fov_deg=fov_deg, width=size, height=size) for eye in eyes]


@torch.no_grad()
def photograph(scene: Scene, cameras: Iterable[Camera], spp: int = 16) -> Dataset:
    """Path trace a photo with a transparent background from each camera."""
    used, images = [], []
    for seed, camera in enumerate(cameras):
        out = render(scene, camera, spp, seed=seed, background=0)
        used.append(camera)
        images.append(torch.cat([out.rgb, out.alpha[..., None]], dim=-1).cpu())
    return Dataset(used, images)
