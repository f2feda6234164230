"""An edge-avoiding à-trous filter (Dammertz et al. 2010) that follows the variance (Schied et al. 2017).

One thread per pixel. Arrays are indexed by picture, row and column.
"""

from typing import TypeAlias

import warp as wp

from .fast import FUSED, most
from .precision import ONE, ZERO, Real, Vec3, Vec4

wp.set_module_options(FUSED)

# The normal, the albedo and the logarithm of the depth, in units of the difference that parts two surfaces; and alpha
Guide: TypeAlias = wp.types.vector(8, Real)  # type: ignore[valid-type]
DEPTH, ALPHA = 6, 7
TINY = Real(1e-20)


@wp.func
def unlikeness(own: Guide, other: Guide, pixels: int) -> Real:
    """The squared distance between the surfaces that two pixels show. On a slope, depths differ with the distance."""
    step = own - other
    step[DEPTH] = step[DEPTH] / Real(wp.max(pixels, 1))
    step[ALPHA] = ZERO
    return wp.dot(step, step)


@wp.func
def falloff(squared: Real) -> Real:
    """Close to exp(-squared), and zero from 4 on."""
    root = most(ONE - squared * Real(0.25), ZERO)
    return (root * root) * (root * root)


@wp.func
def color(light: Vec4) -> Vec3:
    return Vec3(light[0], light[1], light[2])


@wp.kernel
def smooth(
    first: int,
    guides: wp.array3d[Guide],
    reach: int,
    stride: int,
    deviations: Real,
    light: wp.array3d[Vec4],
    light_out: wp.array3d[Vec4],
) -> None:
    """Average `reach` pixels to each side, which lie `stride` apart. The fourth channel is the others' variance.

    Pixels count less as they differ by more than so many `deviations`. With none, only the variance is estimated.
    """
    part, x = wp.tid()
    picture = (first + part) // guides.shape[1]
    y = (first + part) % guides.shape[1]
    guide = guides[picture, y, x]
    own = light[picture, y, x]
    light_out[picture, y, x] = own
    if guide[ALPHA] <= ZERO:
        return
    total = Vec3()
    squares = Real(0.0)
    variance = Real(0.0)
    weights = Real(0.0)
    for down in range(-wp.min(reach, y // stride), wp.min(reach, (guides.shape[1] - 1 - y) // stride) + 1):
        for across in range(-wp.min(reach, x // stride), wp.min(reach, (guides.shape[2] - 1 - x) // stride) + 1):
            neighbour = guides[picture, y + down * stride, x + across * stride]
            other = light[picture, y + down * stride, x + across * stride]
            step = color(other) - color(own)
            distance = unlikeness(guide, neighbour, (wp.abs(down) + wp.abs(across)) * stride)
            if deviations > ZERO:
                distance += wp.length_sq(step) / (deviations * deviations * (own[3] + other[3]) + TINY)
                distance += Real(down * down + across * across) / Real(reach * reach + 1)
            weight = falloff(distance) * neighbour[ALPHA] / guide[ALPHA]
            total += step * weight
            squares += wp.length_sq(step) * weight
            variance += other[3] * weight * weight
            weights += weight
    mean = total / weights
    change = Vec4(mean[0], mean[1], mean[2], ZERO)
    variance /= weights * weights
    if deviations == ZERO:
        change = Vec4()
        variance = most(squares / weights - wp.length_sq(mean), ZERO)
    light_out[picture, y, x] = Vec4(own[0], own[1], own[2], variance) + change
