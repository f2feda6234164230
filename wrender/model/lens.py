"""Lens distortion, as OpenCV and COLMAP model it.

A direction (x right, y down, z forward) has an *ideal* position: (x, y) / z or, for a fisheye, its angle from the axis
along (x, y). The lens moves that to where it is *seen*, which the intrinsics then turn into pixels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial.polynomial import polyval
from torch import Tensor

_WIDEST_DEG = 85  # From the axis, for a lens that is no fisheye
_LEAST_SLOPE = 0.1  # Of the seen radius against the ideal one. At zero, the picture would fold back onto itself.
_MAX_STEPS = 50
_TINY = 1e-12  # A squared radius that keeps the derivative of its root finite on the axis


@dataclass(frozen=True)
class Lens:
    """Scales an ideal position at radius r by (1 + k₁r² + … + k₄r⁸) / (1 + d₁r² + … + d₃r⁶), and shifts it.

    Beyond the radius at which that is about to fold the picture, the scale stays constant. Every pixel therefore has
    one ray, and no point outside the view is projected into it. The coefficients are numbers, and get no gradient.

    Attributes:
        radial: Up to four k. They are OpenCV's k1, k2 and k3, or its fisheye model's k1 to k4.
        tangential: OpenCV's p1 and p2.
        divisor: Up to three d. They are k4, k5 and k6 of OpenCV's rational model.
        fisheye: Whether r is the angle from the axis, and not its tangent.
    """

    radial: Sequence[float] = ()
    tangential: Sequence[float] = ()
    divisor: Sequence[float] = ()
    fisheye: bool = False

    def __post_init__(self) -> None:
        for name, count in ("radial", 4), ("tangential", 2), ("divisor", 3):
            given = getattr(self, name)
            if any(isinstance(x, Tensor) and x.requires_grad for x in given):
                raise NotImplementedError(f"{name} requires a gradient, but a lens has none; detach it")
            if len(given) > count or not all(abs(x) < 1e6 for x in given):
                raise ValueError(f"the {name} distortion must be up to {count} numbers below a million, but is {given}")
            object.__setattr__(self, name, (*map(float, given), *[0.0] * (count - len(given))))

    @cached_property
    def limit(self) -> float:
        """The ideal radius up to which the formula is followed."""
        radii = np.linspace(0, 1, 2048)
        radii = math.pi * radii if self.fisheye else np.tan(math.radians(_WIDEST_DEG) * radii)
        divisor = polyval(radii**2, [1, *self.divisor]).clip(1e-9)
        slopes = np.diff(radii * polyval(radii**2, [1, *self.radial]) / divisor) / np.diff(radii)
        sound = (slopes > _LEAST_SLOPE + 6 * math.hypot(*self.tangential) * radii[1:]) & (divisor[1:] > 1e-3)
        return float(radii[-1 if sound.all() else max(1, sound.argmin())])


class Lenses(NamedTuple):
    """Lenses as a tensor, whose leading dimensions broadcast against those of the positions."""

    terms: Tensor  # (..., 11): radial, tangential, divisor, the squared limit, and one for a fisheye
    any_fisheye: bool
    steps: int | None = None  # Of Newton's method. None checks after each, which waits for the device.

    @staticmethod
    def of(lenses: Sequence[Lens], like: Tensor) -> "Lenses":
        terms = [[*x.radial, *x.tangential, *x.divisor, x.limit**2, float(x.fisheye)] for x in lenses]
        return Lenses(like.new_tensor(terms), any(lens.fisheye for lens in lenses))

    def take(self, index: Tensor | int) -> "Lenses":
        return self._replace(terms=self.terms[index])

    def _distort(self, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        """The seen x and y, and the xx, xy and yy entries of their symmetric Jacobian."""
        k1, k2, k3, k4, p1, p2, d1, d2, d3, limit, _ = self.terms.unbind(-1)
        squared = x * x + y * y
        s = torch.minimum(squared, limit)
        divisor = 1 + s * (d1 + s * (d2 + s * d3))
        scale = (1 + s * (k1 + s * (k2 + s * (k3 + s * k4)))) / divisor
        slope = k1 + s * (2 * k2 + s * (3 * k3 + s * (4 * k4))) - scale * (d1 + s * (2 * d2 + s * (3 * d3)))
        # Beyond the limit the shift fades, or it would outgrow the radius in the end.
        fade = (limit / torch.maximum(squared, limit)).sqrt()
        slope, p1, p2 = 2 * slope / divisor * (squared < limit), p1 * fade, p2 * fade
        scale = scale + 2 * (p2 * x + p1 * y)
        xx, yy = scale + x * (slope * x + 4 * p2), scale + y * (slope * y + 4 * p1)
        return x * scale + p2 * squared, y * scale + p1 * squared, xx, slope * x * y + 2 * (p1 * x + p2 * y), yy

    def undistort(self, seen_x: Tensor, seen_y: Tensor) -> tuple[Tensor, Tensor, int]:
        """The ideal x and y, and the number of steps that Newton's method took to find them."""
        x, y = seen_x, seen_y
        tolerance = torch.finfo(x.dtype).eps ** 0.5 / 4  # Of a step, which leaves an error of about its square
        for step in range(1, _MAX_STEPS + 1):
            at_x, at_y, xx, xy, yy = self._distort(x, y)
            miss_x, miss_y, determinant = seen_x - at_x, seen_y - at_y, xx * yy - xy * xy
            dx, dy = (yy * miss_x - xy * miss_y) / determinant, (xx * miss_y - xy * miss_x) / determinant
            if step > 8:  # Full steps can leap to and fro over the bend at the limit.
                dx, dy = (0.5 * dx, 0.5 * dy) if step % 2 else (dx, dy)
            x, y = x + dx, y + dy
            if step == self.steps or (self.steps is None and not (dx.abs() + dy.abs() > tolerance).any()):
                return x, y, step
        raise ValueError("the lens distortion is too strong to be undone within the picture")

    def directions(self, seen_x: Tensor, seen_y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The x, y and z of what is seen at a position: one unit deep or, through a fisheye, one unit long."""
        x, y, _ = self.undistort(seen_x, seen_y)
        if not self.any_fisheye:
            return x, y, torch.ones_like(x)
        angle = (x * x + y * y + _TINY).sqrt() * self.terms[..., -1]
        shrink = torch.sinc(angle / math.pi)
        return x * shrink, y * shrink, angle.cos()

    def seen(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """Where directions are seen, shape (..., 2)."""
        if self.any_fisheye:
            radius = (x * x + y * y + _TINY * z * z).sqrt()
            z = torch.where(self.terms[..., -1] > 0, radius / torch.atan2(radius, z), z)
        return torch.stack(self._distort(x / z, y / z)[:2], dim=-1)
