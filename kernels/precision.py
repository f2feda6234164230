"""The floating-point types that the kernels are written in.

The bridge imports this package a second time, under a name that ends in ``64``, to get the same kernels in
double precision. Kernels therefore wrap every literal in ``Real`` or use a constant from here.
"""

import math
from typing import TypeAlias

import warp as wp

Real: TypeAlias = wp.float32
Vec2: TypeAlias = wp.vec2f
Vec3: TypeAlias = wp.vec3f
Vec4: TypeAlias = wp.vec4f
if __name__.endswith("64.precision"):
    Real, Vec2, Vec3, Vec4 = wp.float64, wp.vec2d, wp.vec3d, wp.vec4d  # type: ignore[misc]

ZERO = Real(0.0)
HALF = Real(0.5)
ONE = Real(1.0)
TWO = Real(2.0)
PI = Real(math.pi)
TAU = Real(math.tau)
INFINITY = Real(math.inf)
BELOW_ONE = Real(1.0 - 2.0**-24)
