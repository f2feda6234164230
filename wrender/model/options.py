"""Checked options of the fitting methods. The command line shows them, so this file does not import torch."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, get_args, get_origin

_MOST = {"width": 2**13, "depth": 2**6, "bands": 2**6, "exponent": 2**5, "samples": 2**14, "rays": 2**24}
_MOST |= {"directions": 2**10, "lobes": 2**10}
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
    """For --method flash-cache: how stage 2 finds the light at a point."""

    directions: int = 4
    """Rays that read the volume cache. As many aim at the sky."""
    lobes: int = 0
    """Of the learned vMF sampler, which then guides half of the rays; 0 switches it off. The paper has 128."""
    fast_directions: int = 0
    """Further rays that read only the fast cache, as a control variate; 0 switches it off. The paper has 64."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lobes and (self.directions % 2 or self.fast_directions % 2):
            raise ValueError("with lobes, directions and fast_directions must be even, since half follow the lobes")
