"""A floor and a ball under a small lamp that a screen partly hides: the hard case for sampling the BRDF alone."""

from collections.abc import Callable

import torch
from torch import Tensor

from wrender.fitting.scattering import Cache, Estimator
from wrender.fitting.world import Surface, World
from wrender.model.camera import Camera
from wrender.model.grids import ShellDensity, cells_over, lattice
from wrender.model.lights import EnvMap
from wrender.model.materials import Disney
from wrender.model.volume import Volume

BOUNDS = (-1.1, -1.1, -0.1), (1.1, 1.1, 0.9)
LAMP, LAMP_RADIUS, LAMP_RADIANCE = (-0.45, 0.25, 0.6), 0.07, (60.0, 48.0, 32.0)


def _distance(points: Tensor) -> Tensor:
    x, y, z = points.unbind(-1)
    floor = torch.maximum(z, torch.maximum(x.abs(), y.abs()) - 1)
    screen = torch.maximum(torch.maximum((x + 0.05).abs() - 0.035, (y - 0.4).abs() - 0.35), z - 0.45)
    ball = (points - points.new_tensor([0.3, -0.4, 0.25])).norm(dim=-1) - 0.25
    lamp = (points - points.new_tensor(LAMP)).norm(dim=-1) - LAMP_RADIUS
    return torch.stack([floor, screen, ball, lamp]).amin(0)


def lamp_world(device: torch.device | str = "cpu", resolution: int = 96) -> World:
    """The geometry, under a faint sky."""
    density = ShellDensity.from_distance(_distance(lattice(BOUNDS, cells_over(BOUNDS, resolution))), BOUNDS, 0.004)
    volume = Volume(density, material=Disney((0.7, 0.68, 0.62), roughness=0.6))
    return World([volume.to(device)], [EnvMap(torch.full((2, 4, 3), 0.03, device=device))])


def lamp_cache(positions: Tensor, *_: Tensor) -> Tensor:
    """Stands in for a fitted radiance cache: the lamp, and a glow that fades with the distance from it."""
    away = (positions - positions.new_tensor(LAMP)).norm(dim=-1, keepdim=True)
    return positions.new_tensor(LAMP_RADIANCE) * torch.where(away < 1.5 * LAMP_RADIUS, 1, 4e-4 / (0.1 + away.square()))


def lamp_camera(size: int) -> Camera:
    return Camera.look_at((1.1, -2.6, 2.2), (0, 0, 0), fov_deg=42, width=size, height=size)


def visible_points(world: World, origins: Tensor, directions: Tensor) -> tuple[Surface, Tensor]:
    """The surface where (N, 3) rays end, and which of them do."""
    distance, _ = world.intersect(origins, directions, torch.full_like(origins[:, :2], 0.5))
    hit = distance.isfinite()
    positions = torch.addcmul(origins[hit], directions[hit], distance[hit, None])
    return world.surface(0, positions, directions[hit])[0], hit


def train(estimator: Estimator, world: World, cache: Cache, points: Callable[[], Surface], steps: int) -> None:
    """Train an estimator's networks alone, on a new batch of points in each step."""
    if parameters := list(estimator.parameters()):
        optimiser = torch.optim.Adam(parameters, lr=1e-2, betas=(0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for _ in range(steps):
            optimiser.zero_grad()
            torch.as_tensor(estimator(world, cache, points()).loss).backward()
            optimiser.step()
            schedule.step()
