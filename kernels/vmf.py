"""Mixtures of von Mises-Fisher lobes; one thread per mixture, over its directions and lobes.

A lobe is V(w) = peak(κ) exp(-κ |w - μ|² / 2). For unit vectors that exponent is κ (μ·w - 1), but it does not cancel in
a sharp lobe. The adjoint is written out.
"""

import warp as wp

from .fast import least, most, on_circle
from .ggx import tangents
from .precision import BELOW_ONE, HALF, ONE, TAU, TWO, ZERO, Real, Vec2, Vec3
from .vectors import REORDERED, decay, dense, get, logarithm, put

wp.set_module_options(REORDERED)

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
    tail = decay(TWO * kappa)
    return Vec2(kappa, ONE - TWO * kappa * tail / (ONE - tail)) / (TAU * (ONE - tail))


@wp.func
def draw_drop(kappa: Real, u: Real) -> Real:
    """1 - cos θ, which is -log(1 - x) / κ for x = u (1 - exp(-2κ))."""
    scaled = u / (TAU * peak(kappa)[0])  # x / κ, which is finite at κ = 0
    x = scaled * kappa
    if x < HALF * HALF * SMALL:
        return scaled * (ONE + x * (HALF + x * (ONE / Real(3.0) + x * HALF * HALF)))
    return least(-logarithm(ONE - least(x, BELOW_ONE)) / kappa, TWO)


@wp.kernel
def evaluate(first: int, mixtures: Mixtures, directions: wp.array2d[Vec3], values_out: wp.array2d[Real]) -> None:
    i = first + wp.tid()
    towards = dense(directions[i], 3)
    values = dense(values_out[i])
    j = int(0)
    while j < directions.shape[1]:
        values[j] = ZERO
        j += 1
    k = int(0)
    while k < mixtures.kappas.shape[1]:
        kappa = mixtures.kappas[i, k]
        mean = mixtures.means[i, k]
        height = mixtures.weights[i, k] * peak(kappa)[0]
        j = int(0)
        while j < directions.shape[1]:
            values[j] = values[j] + height * decay(HALF * kappa * wp.length_sq(get(towards, j) - mean))
            j += 1
        k += 1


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
    towards = dense(directions[i], 3)
    incoming = dense(d_values[i])
    d_towards = dense(d_directions_out[i], 3)
    j = int(0)
    while j < directions.shape[1]:
        put(d_towards, j, Vec3())
        j += 1
    k = int(0)
    while k < mixtures.kappas.shape[1]:
        kappa = mixtures.kappas[i, k]
        mean = mixtures.means[i, k]
        weight = mixtures.weights[i, k]
        top = peak(kappa)
        x = Real(0.0)  # The mean's gradient
        y = Real(0.0)
        z = Real(0.0)
        d_height = Real(0.0)
        d_kappa = Real(0.0)  # Through the exponent alone, for a height of one
        j = int(0)
        while j < directions.shape[1]:
            offset = get(towards, j) - mean
            drop = HALF * wp.length_sq(offset)
            share = incoming[j] * decay(kappa * drop)
            pull = offset * (share * weight * top[0] * kappa)
            x += pull[0]
            y += pull[1]
            z += pull[2]
            put(d_towards, j, get(d_towards, j) - pull)
            d_height += share
            d_kappa -= share * drop
            j += 1
        d_mixtures_out.means[i, k] = Vec3(x, y, z)
        d_mixtures_out.kappas[i, k] = weight * (d_height * top[1] + d_kappa * top[0])
        d_mixtures_out.weights[i, k] = d_height * top[0]
        k += 1


@wp.kernel
def choose_lobes(
    first: int, mixtures: Mixtures, u: wp.array2d[Vec2], means_out: wp.array2d[Vec3], draws_out: wp.array2d[Vec3]
) -> None:
    """The weights sum to one. `u[0]` picks the lobe and is then stretched; a draw is κ, that number and `u[1]`."""
    i = first + wp.tid()
    weights = dense(mixtures.weights[i])
    j = int(0)
    while j < u.shape[1]:
        rest = u[i, j][0]
        chosen = int(0)
        inside = Real(0.0)
        k = int(0)
        while k < weights.shape[0]:
            reached = (int(weights[k] > ZERO) & int(rest >= ZERO)) != 0
            chosen = wp.where(reached, k, chosen)
            inside = wp.where(reached, rest, inside)
            rest -= weights[k]
            k += 1
        means_out[i, j] = mixtures.means[i, chosen]
        draws_out[i, j] = Vec3(mixtures.kappas[i, chosen], least(inside / weights[chosen], BELOW_ONE), u[i, j][1])
        j += 1


@wp.kernel(module="unique", enable_backward=False)
def sample(first: int, means: wp.array[Vec3], draws: wp.array[Vec3], directions_out: wp.array[Vec3]) -> None:
    """One thread per direction."""
    i = wp.tid()
    mean = get(dense(means, 3, first), i)
    draw = get(dense(draws, 3, first), i)
    drop = draw_drop(draw[0], draw[1])
    around = on_circle(draw[2]) * wp.sqrt(most(drop * (TWO - drop), ZERO))
    s, t = tangents(mean)
    put(dense(directions_out, 3, first), i, s * around[0] + t * around[1] + mean * (ONE - drop))
