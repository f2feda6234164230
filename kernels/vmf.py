"""Mixtures of von Mises-Fisher lobes; one thread per mixture, over its directions and lobes.

A lobe is V(w) = peak(κ) exp(-κ |w - μ|² / 2). For unit vectors that exponent is κ (μ·w - 1), but it does not cancel in
a sharp lobe. The adjoint is written out.
"""

import warp as wp

from .fast import on_circle
from .ggx import tangents
from .precision import BELOW_ONE, HALF, ONE, TAU, TWO, ZERO, Real, Vec2, Vec3

wp.set_module_options({"enable_backward": False})

SMALL = Real(0.1 if Real is wp.float32 else 1e-3)  # Below this κ, 1 - exp(-2κ) cancels and a series takes over.


@wp.struct
class Mixtures:
    means: wp.array2d[Vec3]
    kappas: wp.array2d[Real]
    weights: wp.array2d[Real]


@wp.func
def peak(kappa: Real) -> Vec2:
    """κ / (2π (1 - exp(-2κ))), and its derivative."""
    if kappa < SMALL:
        square = kappa * kappa
        value = ONE + kappa + square / Real(3.0) - square * square / Real(45.0)
        return Vec2(value, ONE + kappa * (TWO / Real(3.0) - square * Real(4.0) / Real(45.0))) / (TWO * TAU)
    tail = wp.exp(-TWO * kappa)
    return Vec2(kappa, ONE - TWO * kappa * tail / (ONE - tail)) / (TAU * (ONE - tail))


@wp.func
def draw_drop(kappa: Real, u: Real) -> Real:
    """1 - cos θ, which is -log(1 - x) / κ for x = u (1 - exp(-2κ))."""
    scaled = u / (TAU * peak(kappa)[0])  # x / κ, which is finite at κ = 0
    x = scaled * kappa
    if x < HALF * HALF * SMALL:
        return scaled * (ONE + x * (HALF + x * (ONE / Real(3.0) + x * HALF * HALF)))
    return wp.min(-wp.log(ONE - wp.min(x, BELOW_ONE)) / kappa, TWO)


@wp.kernel
def evaluate(first: int, mixtures: Mixtures, directions: wp.array2d[Vec3], values_out: wp.array2d[Real]) -> None:
    i = first + wp.tid()
    for j in range(directions.shape[1]):
        values_out[i, j] = ZERO
    for k in range(mixtures.kappas.shape[1]):
        kappa = mixtures.kappas[i, k]
        height = mixtures.weights[i, k] * peak(kappa)[0]
        for j in range(directions.shape[1]):
            falloff = wp.exp(-HALF * kappa * wp.length_sq(directions[i, j] - mixtures.means[i, k]))
            values_out[i, j] = values_out[i, j] + height * falloff


@wp.kernel
def evaluate_adjoint(
    first: int,
    mixtures: Mixtures,
    directions: wp.array2d[Vec3],
    d_values: wp.array2d[Real],
    d_mixtures_out: Mixtures,
    d_directions_out: wp.array2d[Vec3],
) -> None:
    i = first + wp.tid()
    for j in range(directions.shape[1]):
        d_directions_out[i, j] = Vec3()
    for k in range(mixtures.kappas.shape[1]):
        kappa = mixtures.kappas[i, k]
        weight = mixtures.weights[i, k]
        top = peak(kappa)
        d_mean = Vec3()
        d_kappa = Real(0.0)
        d_weight = Real(0.0)
        for j in range(directions.shape[1]):
            offset = directions[i, j] - mixtures.means[i, k]
            drop = HALF * wp.length_sq(offset)
            d_height = d_values[i, j] * wp.exp(-kappa * drop)
            pull = offset * (d_height * weight * top[0] * kappa)
            d_mean += pull
            d_directions_out[i, j] = d_directions_out[i, j] - pull
            d_kappa += d_height * weight * (top[1] - top[0] * drop)
            d_weight += d_height * top[0]
        d_mixtures_out.means[i, k] = d_mean
        d_mixtures_out.kappas[i, k] = d_kappa
        d_mixtures_out.weights[i, k] = d_weight


@wp.kernel
def sample(first: int, mixtures: Mixtures, u: wp.array2d[Vec2], directions_out: wp.array2d[Vec3]) -> None:
    """The weights sum to one. `u[0]` picks the lobe and is then stretched and used again."""
    i = first + wp.tid()
    for j in range(u.shape[1]):
        rest = u[i, j][0]
        chosen = int(0)
        inside = Real(0.0)
        for k in range(mixtures.kappas.shape[1]):
            weight = mixtures.weights[i, k]
            if weight > ZERO and rest >= ZERO:
                chosen = k
                inside = rest / weight
            rest -= weight
        drop = draw_drop(mixtures.kappas[i, chosen], wp.min(inside, BELOW_ONE))
        around = on_circle(u[i, j][1]) * wp.sqrt(wp.max(drop * (TWO - drop), ZERO))
        mean = mixtures.means[i, chosen]
        s, t = tangents(mean)
        directions_out[i, j] = s * around[0] + t * around[1] + mean * (ONE - drop)
