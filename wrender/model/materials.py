"""Surface materials."""

import math
from typing import Any, NamedTuple

from torch import Tensor, nn

from wrender.model.values import Value, check_constant, evaluate, hold

_CHANNELS = {"albedo": (3,), "roughness": (), "metallic": (), "specular": ()}


class Finish(NamedTuple):
    """The BRDF's parameters at N points, in the order that the Disney ops take them."""

    albedo: Tensor  # (N, 3)
    roughness: Tensor  # (N,)
    metallic: Tensor  # (N,)
    specular: Tensor  # (N,)


class Material(nn.Module):
    """A module from (N, 3) world positions to their `Finish`."""


class Disney(Material):
    """The Disney-GGX BRDF, with glTF's metallic-roughness parameters.

    Each is a number, a tensor, or a callable of (N, 3) world positions, with values from 0 to 1. Tensors are held by
    reference. A value that an optimiser or a callable takes out of that range is clamped.

    Args:
        albedo: Linear base colour; one number or three.
        roughness: The square root of GGX's α.
        metallic: Zero for a dielectric and one for a metal.
        specular: The weight of a dielectric's glossy coat. Without it the surface is Lambertian.
    """

    def __init__(self, albedo: Value, roughness: Value = 0.5, metallic: Value = 0.0, specular: Value = 1.0) -> None:
        super().__init__()
        for (name, channels), value in zip(_CHANNELS.items(), (albedo, roughness, metallic, specular), strict=True):
            hold(self, name, value)
            check_constant(name, getattr(self, name), channels, high=1)

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _CHANNELS}

    def forward(self, positions: Tensor) -> Finish:
        values = (evaluate(name, getattr(self, name), channels, positions) for name, channels in _CHANNELS.items())
        return Finish(*(value.clamp(0, 1) for value in values))


class ScaledAlbedo(Material):
    """Another material with its albedo multiplied by one number or three, and clamped to one."""

    scale: Value

    def __init__(self, material: Material, scale: Value) -> None:
        super().__init__()
        self.material = material
        hold(self, "scale", scale)
        check_constant("albedo_scale", self.scale, (3,), high=math.inf)

    def config(self) -> dict[str, Any]:
        return {"material": self.material, "scale": self.scale}

    def forward(self, positions: Tensor) -> Finish:
        finish = self.material(positions)
        scale = evaluate("albedo_scale", self.scale, (3,), positions)
        return finish._replace(albedo=(finish.albedo * scale).clamp_max(1))
