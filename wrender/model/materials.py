"""Materials of surfaces and media."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from wrender.model.values import Value, as_like, check_value, evaluate, hold, is_constant

# Everything that can be part of an object's look, with its shape at one point. A "finish" gives the first four.
CHANNELS: dict[str, tuple[int, ...]] = {
    "albedo": (3,),
    "roughness": (),
    "metallic": (),
    "specular": (),
    "emission": (3,),
    "normal_map": (3,),
    "g": (),
    "color": (3,),
    "normals": (3,),
    "finish": (6,),
}
WRAPS = "repeat", "clamp", "mirror"
_RANGES = {"emission": (0, math.inf), "normal_map": (-math.inf, math.inf), "g": (-1, 1)}


class Finish(NamedTuple):
    """The BRDF's parameters at N points, in the order that the Disney ops take them."""

    albedo: Tensor  # (N, 3)
    roughness: Tensor  # (N,)
    metallic: Tensor  # (N,)
    specular: Tensor  # (N,)


class Material(nn.Module):
    """A module from (N, 3) world positions to their `Finish`."""

    wrap: Sequence[str] = WRAPS[0], WRAPS[0]

    def look(self) -> dict[str, Value]:
        """What says how the surface looks, by the names in `CHANNELS`."""
        return {"finish": self}


def _hold_all(module: nn.Module, **values: Value | None) -> None:
    for name, value in values.items():
        hold(module, name, value)
        if value is not None or name not in ("emission", "normal_map"):
            low, high = _RANGES.get(name, (0, 1))
            check_value(name, getattr(module, name), CHANNELS[name], low=low, high=high)


class Disney(Material):
    """The Disney-GGX BRDF, with glTF's metallic-roughness parameters.

    Each is a number, a tensor, or a callable of (N, 3) world positions. On a mesh a tensor may also be an (H, W, C)
    texture or have a row for each vertex, and in a volume it may be a grid. Tensors are held by reference. The first
    four go from 0 to 1, and are clamped where an optimiser or a callable takes them further.

    Args:
        albedo: Linear base colour; one number or three.
        roughness: The square root of GGX's α. Of a texture with three or four channels, the second is used.
        metallic: Zero for a dielectric and one for a metal. Of such a texture, the third channel is used.
        specular: The weight of a dielectric's glossy coat. Without it the surface is Lambertian.
        emission: The radiance that the surface emits, from both sides.
        normal_map: On a mesh, normals in tangent space: x to the texture's right, y to its top, and z outwards.
        wrap: How textures go on outside [0, 1], along u and v: "repeat", "clamp" or "mirror".
    """

    def __init__(
        self,
        albedo: Value,
        roughness: Value = 0.5,
        metallic: Value = 0.0,
        specular: Value = 1.0,
        emission: Value | None = None,
        normal_map: Value | None = None,
        wrap: str | Sequence[str] = "repeat",
    ) -> None:
        super().__init__()
        _hold_all(self, albedo=albedo, roughness=roughness, metallic=metallic, specular=specular)
        _hold_all(self, emission=emission, normal_map=normal_map)
        self.wrap = (wrap, wrap) if isinstance(wrap, str) else tuple(wrap)
        if len(self.wrap) != 2 or not set(self.wrap) <= set(WRAPS):
            raise ValueError(f"wrap must be one or two of {', '.join(WRAPS)}, but is {wrap!r}")

    def config(self) -> dict[str, Any]:
        return self.look() | {"wrap": self.wrap}

    def look(self) -> dict[str, Value]:
        names = *Finish._fields, "emission", "normal_map"
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def forward(self, positions: Tensor) -> Finish:
        values = (evaluate(name, getattr(self, name), CHANNELS[name], positions) for name in Finish._fields)
        return Finish(*(value.clamp(0, 1) for value in values))


class ScaledAlbedo(Material):
    """Another material with its albedo multiplied by one number or three, and clamped to one."""

    scale: Value

    def __init__(self, material: Material, scale: Value) -> None:
        super().__init__()
        self.material, self.wrap = material, material.wrap
        hold(self, "scale", scale)
        check_value("albedo_scale", self.scale, (3,), high=math.inf, varying=False)

    def config(self) -> dict[str, Any]:
        return {"material": self.material, "scale": self.scale}

    def look(self) -> dict[str, Value]:
        look = self.material.look()
        albedo = look.get("albedo")
        if albedo is None:
            return look | {"finish": self}
        if callable(albedo) or callable(self.scale):
            return look | {"albedo": self._albedo_at}
        like = next((x for x in (albedo, self.scale) if isinstance(x, Tensor)), torch.empty(0, dtype=torch.float64))
        colors = as_like(albedo, like) if is_constant(albedo, (3,)) else as_like(albedo, like)[..., :3]
        return look | {"albedo": colors.clamp(0, 1) * as_like(self.scale, like)}

    def _scaled(self, albedo: Tensor, positions: Tensor) -> Tensor:
        return (albedo.clamp(0, 1) * evaluate("albedo_scale", self.scale, (3,), positions)).clamp_max(1)

    def _albedo_at(self, positions: Tensor) -> Tensor:
        return self._scaled(evaluate("albedo", self.material.look()["albedo"], (3,), positions), positions)

    def forward(self, positions: Tensor) -> Finish:
        finish = self.material(positions)
        return finish._replace(albedo=self._scaled(finish.albedo, positions))


class Medium(nn.Module):
    """Smoke, cloud or milk: a volume's material that scatters by Henyey and Greenstein's phase function.

    Each parameter is a number, a tensor, a grid over the volume's bounds, or a callable of (N, 3) world positions.

    Args:
        albedo: The share of the light that a collision scatters instead of absorbing; one number or three.
        g: The mean cosine of the angle by which light turns. Positive scatters forwards. It is clamped to ±0.99.
    """

    albedo: Value
    g: Value

    def __init__(self, albedo: Value, g: Value = 0.0) -> None:
        super().__init__()
        _hold_all(self, albedo=albedo, g=g)

    def config(self) -> dict[str, Any]:
        return self.look()

    def look(self) -> dict[str, Value]:
        return {"albedo": self.albedo, "g": self.g}
