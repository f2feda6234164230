"""A scene that moves, and photos of it that know their times."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from wrender.datasets.dataset import Dataset
from wrender.model.camera import Camera
from wrender.model.volume import Volume
from wrender.scenes.studio import photograph
from wrender.transport.scene import Scene


def hopping_ball(time: float) -> Scene:
    """A striped ball that hops across a still, blue disc as `time` goes from 0 to 1. Both only emit."""
    centre = 0.9 * time - 0.45, 0.0, 0.35 * math.sin(math.pi * time) - 0.05

    def distances(positions: Tensor) -> tuple[Tensor, Tensor]:
        x, y, z = positions.unbind(1)
        ball = (positions - positions.new_tensor(centre)).norm(dim=1) - 0.4
        return ball, torch.maximum(torch.hypot(x, y) - 0.8, (z + 0.55).abs() - 0.08)

    def density(positions: Tensor) -> Tensor:
        return 60 * torch.sigmoid(-80 * torch.minimum(*distances(positions)))

    def color(positions: Tensor) -> Tensor:
        ball, disc = distances(positions)
        red, yellow, blue = positions.new_tensor([[0.7, 0.03, 0.02], [0.8, 0.55, 0.04], [0.04, 0.12, 0.4]])
        stripes = torch.sigmoid(6 * torch.cos(12 * (positions[:, 2:] - centre[2])))
        return torch.where((ball < disc)[:, None], torch.lerp(red, yellow, stripes), blue)

    return Scene([Volume(density, ((-1, -1, -0.8), (1, 1, 0.85)), color=color, resolution=64)])


def film(cameras: Iterable[Camera], spp: int = 4) -> Dataset:
    """Photograph `hopping_ball` from each camera at its own time, which `Camera.at` sets."""
    used = list(cameras)
    return Dataset(used, [photograph(hopping_ball(camera.time), [camera], spp).images[0] for camera in used])
