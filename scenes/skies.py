"""Skies made of a gradient and a few round lamps."""

import math
from typing import NamedTuple

import torch

from wrender.model.lights import EnvMap
from wrender.scenes.shapes import direction

Color = tuple[float, float, float]


class _Lamp(NamedTuple):
    azimuth_deg: float  # Anticlockwise from +x
    elevation_deg: float
    radius_deg: float
    irradiance: Color  # On a surface that faces it


class _Sky(NamedTuple):
    zenith: Color
    horizon: Color
    ground: Color
    lamps: list[_Lamp]


SKIES = {
    "daylight": _Sky((0.3, 0.36, 0.5), (0.55, 0.55, 0.55), (0.18, 0.17, 0.15), [_Lamp(-140, 50, 6, (1.9, 1.8, 1.6))]),
    "sunset": _Sky((0.1, 0.15, 0.34), (0.7, 0.36, 0.2), (0.07, 0.05, 0.05), [_Lamp(-15, 20, 4, (4.2, 2.1, 0.8))]),
    "moonlight": _Sky(
        (0.015, 0.025, 0.07), (0.05, 0.08, 0.16), (0.01, 0.01, 0.02), [_Lamp(150, 42, 3, (0.8, 1.1, 1.8))]
    ),
    "neon": _Sky(
        (0.04, 0.03, 0.08),
        (0.1, 0.07, 0.16),
        (0.03, 0.02, 0.05),
        [_Lamp(-165, 32, 11, (2.6, 0.35, 1.5)), _Lamp(-20, 38, 11, (0.25, 1.6, 2.2))],
    ),
}


def sky(name: str) -> EnvMap:
    """One of `SKIES`: "daylight", "sunset", "moonlight" or "neon"."""
    if name not in SKIES:
        raise ValueError(f"name must be one of {', '.join(SKIES)}, but is {name!r}")
    *colors, lamps = SKIES[name]
    zenith, horizon, ground = torch.tensor(colors)
    rows, columns = ((torch.arange(n) + 0.5) / n for n in (128, 256))
    directions = direction(math.pi - math.tau * columns, math.pi * (0.5 - rows[:, None]))
    up = directions[..., 2:]
    texels = torch.lerp(ground, torch.lerp(zenith, horizon, (1 - up.abs()) ** 3), torch.sigmoid(30 * up))
    for *angles, irradiance in lamps:
        azimuth, elevation, radius = torch.deg2rad(torch.tensor(angles, dtype=torch.float32))
        away = (directions @ direction(azimuth, elevation)).clamp_max(1).acos()
        disc = torch.sigmoid(12 * (1 - away / radius)) / (math.pi * radius**2)
        texels += disc[..., None] * torch.tensor(irradiance)
    return EnvMap(texels)
