"""What the CPU's compiler and maths library make too slow for the path tracer.

In single precision the angles and the exponential are polynomials without branches, good to about 2e-7.
"""

import warp as wp

from .precision import HALF, ONE, PI, TAU, TWO, ZERO, Real, Vec2

wp.set_module_options({"enable_backward": False})

SINGLE = Real is wp.float32
# Module options that also let the CPU fuse multiplications and additions, as CUDA does
FUSED = {"enable_backward": False, "cpu_compiler_flags": f"{wp.config.cpu_compiler_flags or ''} -ffp-contract=fast"}


@wp.func
def least(a: Real, b: Real) -> Real:
    """One instruction, which `wp.min` is not. Like `most`, it gives `b` if either is NaN."""
    return wp.where(a < b, a, b)


@wp.func
def most(a: Real, b: Real) -> Real:
    return wp.where(a > b, a, b)


@wp.func
def exp(x: Real) -> Real:
    """In single precision, a power of two times a Taylor series. It stops at about 1e-38 and 1e38."""
    if wp.static(not SINGLE):
        return wp.exp(x)
    bounded = least(Real(87.0), most(Real(-87.0), x))
    twos = wp.rint(bounded * Real(1.442695041))
    r = bounded - twos * Real(0.693359375) + twos * Real(2.12194440e-4)
    s = r * r
    tail = HALF + r * Real(1.666666667e-1) + s * (Real(4.166666667e-2) + r * Real(8.333333333e-3) + s * Real(1.39e-3))
    return (ONE + r + s * tail) * Real(wp.cast((int(twos) + 127) << 23, wp.float32))


@wp.func
def angle(y: Real, x: Real) -> Real:
    """atan2, by Abramowitz and Stegun's 4.4.49."""
    if wp.static(not SINGLE):
        return wp.atan2(y, x)
    a = least(wp.abs(x), wp.abs(y)) / most(most(wp.abs(x), wp.abs(y)), Real(1e-37))
    s = a * a
    q = s * s
    low = ONE - Real(0.3333314528) * s + q * (Real(0.1999355085) - Real(0.1420889944) * s)
    high = Real(0.1065626393) - Real(0.07528964) * s + q * (Real(0.0429096138) - Real(0.0161657367) * s)
    r = a * (low + q * q * (high + q * q * Real(0.0028662257)))
    r = wp.where(wp.abs(y) > wp.abs(x), HALF * PI - r, r)
    r = wp.where(x < ZERO, PI - r, r)
    return wp.where(y < ZERO, -r, r)


@wp.func
def on_circle(turns: Real) -> Vec2:
    """The cosine and sine of so many whole turns, from the Taylor series of half the angle."""
    if wp.static(not SINGLE):
        return Vec2(wp.cos(TAU * turns), wp.sin(TAU * turns))
    h = PI * (turns - wp.rint(turns))
    s = h * h
    q = s * s
    sine = ONE - s * Real(1.666666667e-1) + q * (Real(8.333333333e-3) - s * Real(1.984126984e-4))
    sine = h * (sine + q * q * (Real(2.755731922e-6) - s * Real(2.505210839e-8) + q * Real(1.605904384e-10)))
    cosine = ONE - s * HALF + q * (Real(4.166666667e-2) - s * Real(1.388888889e-3))
    cosine += q * q * (Real(2.48015873e-5) - s * Real(2.755731922e-7) + q * Real(2.087675699e-9))
    return Vec2((cosine - sine) * (cosine + sine), TWO * sine * cosine)
