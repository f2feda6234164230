"""The isotropic GGX microfacet distribution. `wo` faces the viewer, `wi` the light, and `n` is the normal."""

import warp as wp

from .fast import most, on_circle
from .precision import HALF, ONE, PI, TWO, ZERO, Real, Vec2, Vec3

wp.set_module_options({"enable_backward": False})

MIN_ALPHA = 1e-3  # A narrower lobe is lost in the rounding of float32 directions.


@wp.func
def unit(v: Vec3) -> Vec3:
    """`wp.normalize` without its branch, which would keep a loop from using vector instructions."""
    return v * (ONE / wp.sqrt(most(wp.length_sq(v), Real(1e-24))))


@wp.func
def to_alpha(roughness: Real) -> Real:
    return most(roughness * roughness, Real(MIN_ALPHA))


@wp.func
def distribution(n: Vec3, h: Vec3, alpha: Real) -> Real:
    """D, with the squared sine from a cross product: 1 - cos² cancels in a sharp highlight."""
    cosine = wp.dot(n, h)
    spread = alpha * alpha * cosine * cosine + wp.length_sq(wp.cross(n, h))
    return alpha * alpha / (PI * spread * spread)


@wp.func
def visibility(cosine: Real, alpha: Real) -> Real:
    """Smith's exact G1, divided by twice the cosine."""
    return ONE / (cosine + wp.sqrt(alpha * alpha + (ONE - alpha * alpha) * cosine * cosine))


@wp.func
def schlick(cosine: Real) -> Real:
    """The share of the way from a reflectance at normal incidence to one."""
    c = ONE - cosine
    return c * c * c * c * c


@wp.func
def tangents(n: Vec3) -> tuple[Vec3, Vec3]:
    """An orthonormal frame that is valid at both poles (Duff et al. 2017)."""
    sign = wp.where(n[2] >= ZERO, ONE, -ONE)
    a = -ONE / (sign + n[2])
    b = n[0] * n[1] * a
    return Vec3(ONE + sign * n[0] * n[0] * a, sign * b, -sign * n[0]), Vec3(b, sign + n[1] * n[1] * a, -n[1])


@wp.func
def on_sphere(z: Real, turns: Real) -> Vec3:
    around = on_circle(turns) * wp.sqrt(most(ONE - z * z, ZERO))
    return Vec3(around[0], around[1], z)


@wp.func
def sample_reflection(wo: Vec3, alpha: Real, u: Vec2) -> Vec3:
    """Mirror `wo` in a visible normal, drawn by spherical caps (Dupuy and Benyoub 2023). The normal is +z."""
    stretched = unit(Vec3(alpha * wo[0], alpha * wo[1], wo[2]))
    cap = on_sphere(ONE - u[0] * (ONE + stretched[2]), u[1]) + stretched
    h = unit(Vec3(alpha * cap[0], alpha * cap[1], cap[2]))
    return h * (TWO * wp.dot(wo, h)) - wo


@wp.func
def reflection_pdf(n: Vec3, wo: Vec3, wi: Vec3, alpha: Real) -> Real:
    """The density of `sample_reflection` per steradian."""
    return HALF * distribution(n, unit(wo + wi), alpha) * visibility(wp.dot(n, wo), alpha)
