"""Checked options of the fitting methods. The command line shows them, so this file does not import torch."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, get_args, get_origin

_MOST = {"width": 2**13, "depth": 2**6, "bands": 2**6, "exponent": 2**5, "samples": 2**14, "rays": 2**24}
_MOST |= {"directions": 2**10, "lobes": 2**10, "pixels": 2**20, "bits": 24, "height": 2**10}
_MAY_BE_ZERO = "bands", "lobes", "fast_directions"


def _check(name: str, value: Any, kind: Any) -> None:
    most = _MOST.get(name.rpartition("_")[2], math.inf)
    if get_origin(kind) is Literal:
        valid, expected = value in get_args(kind), f"one of {', '.join(get_args(kind))}"
    elif kind is bool:
        valid, expected = isinstance(value, bool), "True or False"
    elif kind is int:
        least = 0 if name.endswith(_MAY_BE_ZERO) else 1
        valid, expected = type(value) is int and least <= value <= most, f"a whole number from {least} to {most}"
    else:
        valid = isinstance(value, Real) and 0 <= float(value) <= most and math.isfinite(value)
        valid = valid or (value is None and kind is not float)
        expected = "a finite number from 0 " + ("up" if most == math.inf else f"to {most}")
    if not valid:
        raise ValueError(f"{name} must be {expected}, but is {value!r}")


@dataclass(frozen=True)
class Options:
    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            _check(option.name, value, option.type)
            if value is not None and option.type in (float, float | None):
                object.__setattr__(self, option.name, float(value))  # JSON cannot hold NumPy's numbers.

    @classmethod
    def of(cls, options: dict[str, Any]) -> Any:
        names = [option.name for option in fields(cls)]
        if unknown := [name for name in options if name not in names]:
            raise TypeError(f"{unknown[0]} is not an option; they are {', '.join(names)}")
        return cls(**options)


@dataclass(frozen=True)
class FlashCacheOptions(Options):
    """For --method flash-cache: its parts and sizes."""

    turntable: bool = False
    """The object turned in front of a fixed camera and light, so that the light turns with the camera."""
    rays: int = 4096
    """A step, that render the cache; half as many in the last stage. A GPU takes two to eight times as many."""
    pixels: int = 2048
    """A step, that are rendered physically. A GPU takes two to eight times as many."""
    table_bits: int = 17
    """The hash grids of the cache and the materials have 2 to this power rows a level."""
    width: int = 32
    """Of the layers of the cache's specular head."""
    light_height: int = 64
    """Of the recovered light's map: 32, 64, 128 and so on."""
    proposal: bool = False
    """Place the samples of camera rays by a proposal sampler, and not by the occupancy grid."""
    shading: Literal["crossing", "categorical", "all"] = "crossing"
    """What a camera ray shades: the point where it crosses the surface, one drawn by its weight, or all samples."""
    joint: float = 1.0
    """A factor on how the physical rendering moves the surface; 0 switches that off."""
    consistency: float = 0.3
    """The weight that ties the cache to the physical rendering where the photos are clipped."""
    unseen: float = 0.0
    """The weight that ties them in directions that no camera saw."""
    smoothness: float = 1.0
    """A factor on the smoothness losses of the normals and the materials."""
    distortion: float = 0.0
    """The weight of mip-NeRF 360's distortion loss."""
    directions: int = 4
    """Rays that read the volume cache. As many aim at the sky."""
    lobes: int = 0
    """Of the learned vMF sampler, which then guides half of the rays; 0 switches it off. The paper has 128."""
    fast_directions: int = 0
    """Further rays that read only the fast cache, as a control variate; 0 switches it off. The paper has 64."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.light_height < 32 or self.light_height.bit_count() != 1:
            raise ValueError(f"light_height must be a power of two from 32 up, but is {self.light_height}")
        if self.rays < 2:
            raise ValueError(f"rays must be at least 2, but is {self.rays}")
        if self.lobes and (self.directions % 2 or self.fast_directions % 2):
            raise ValueError("with lobes, directions and fast_directions must be even, since half follow the lobes")

    @classmethod
    def of(cls, options: dict[str, Any]) -> Any:
        """`preset` names other defaults."""
        given = dict(options)
        _check("preset", preset := given.pop("preset", "default"), Preset)
        return super().of(PRESETS[preset] | given)


Preset = Literal["default", "paper"]
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "rays": 4096,
        "pixels": 256,
        "table_bits": 19,
        "width": 128,
        "proposal": True,
        "shading": "categorical",
        "distortion": 0.01,
        "directions": 16,
        "lobes": 128,
        "fast_directions": 64,
    },
}
