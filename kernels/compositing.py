"""Weights, sums and categorical draws over packed samples; one thread per ray.

Ray r owns samples ``offsets[r]`` to ``offsets[r + 1]``. The adjoints are written out, because Warp's generated
ones are wrong for running products.
"""

from functools import cache
from types import SimpleNamespace
from typing import Any

import warp as wp

from .precision import HALF, ONE, ZERO, Real
from .vectors import decay, dense

wp.set_module_options({"enable_backward": False})


@wp.func
def run_of(offsets: wp.array[wp.int64], ray: int) -> tuple[int, int]:
    """The masks change nothing, but let the compiler drop Warp's handling of negative indices."""
    return int(offsets[ray]) & 0x7FFFFFFF, int(offsets[ray + 1]) & 0x7FFFFFFF


@wp.func
def opacity(depth: Real) -> Real:
    """1 - exp(-depth), by its series where the difference would cancel."""
    if wp.abs(depth) < Real(0.005):
        return depth * (ONE - HALF * depth * (ONE - depth / Real(3.0) * (ONE - depth / Real(4.0))))
    return ONE - decay(depth)


@wp.kernel
def depths_before(first: int, offsets: wp.array[wp.int64], depths: wp.array[Real], before_out: wp.array[Real]) -> None:
    ray = first + wp.tid()
    before = Real(0.0)
    i, end = run_of(offsets, ray)
    while i < end:
        before_out[i] = before
        before += depths[i]
        i += 1


@wp.kernel
def weights(first: int, depths: wp.array[Real], before: wp.array[Real], weights_out: wp.array[Real]) -> None:
    """One thread per sample, over dense arrays."""
    i = wp.tid()
    out = dense(weights_out, 1, first)
    out[i] = decay(dense(before, 1, first)[i]) * opacity(dense(depths, 1, first)[i])


@wp.kernel
def dimming(
    first: int, offsets: wp.array[wp.int64], weights: wp.array[Real], d_weights: wp.array[Real], out: wp.array[Real]
) -> None:
    """What each sample's depth takes from the later ones."""
    ray = first + wp.tid()
    later = Real(0.0)
    begin, i = run_of(offsets, ray)
    while i > begin:
        i -= 1
        out[i] = later
        later += d_weights[i] * weights[i]


@wp.kernel
def weights_adjoint(
    first: int,
    depths: wp.array[Real],
    before: wp.array[Real],
    d_weights: wp.array[Real],
    d_depths_out: wp.array[Real],
) -> None:
    """A sample gains the light that passes it, less its `dimming`, which the result holds at first.

    There is no division, so opaque samples are safe. One thread per sample, over dense arrays.
    """
    i = wp.tid()
    out = dense(d_depths_out, 1, first)
    out[i] = dense(d_weights, 1, first)[i] * decay(dense(before, 1, first)[i] + dense(depths, 1, first)[i]) - out[i]


@cache
def for_width(width: int) -> SimpleNamespace:
    """The kernels that sum `width` channels. A width known to the compiler lets it use vector instructions."""
    Row: Any = wp.types.vector(width, Real)
    kernel = wp.kernel(module="unique", enable_backward=False)

    @kernel
    def accumulate(
        first: int, offsets: wp.array[wp.int64], weights: wp.array[Real], values: wp.array[Row], sums_out: wp.array[Row]
    ) -> None:
        ray = first + wp.tid()
        total = Row()
        i, end = run_of(offsets, ray)
        while i < end:
            total += values[i] * weights[i]
            i += 1
        sums_out[ray] = total

    @kernel
    def accumulate_adjoint(
        first: int,
        offsets: wp.array[wp.int64],
        weights: wp.array[Real],
        values: wp.array[Row],
        d_sums: wp.array[Row],
        d_weights_out: wp.array[Real],
        d_values_out: wp.array[Row],
    ) -> None:
        ray = first + wp.tid()
        d_sum = d_sums[ray]
        i, end = run_of(offsets, ray)
        while i < end:
            d_weights_out[i] = wp.dot(d_sum, values[i])
            d_values_out[i] = d_sum * weights[i]
            i += 1

    return SimpleNamespace(accumulate=accumulate, accumulate_adjoint=accumulate_adjoint)


@wp.kernel
def draw(
    first: int,
    offsets: wp.array[wp.int64],
    weights: wp.array[Real],
    uniform_share: Real,
    u: wp.array2d[Real],
    indices_out: wp.array2d[wp.int64],
    probabilities_out: wp.array2d[Real],
) -> None:
    """Invert each ray's distribution: its normalised weights, mixed with a uniform share. No draw gives -1."""
    ray = first + wp.tid()
    begin, end = run_of(offsets, ray)
    total = Real(0.0)
    for i in range(begin, end):
        total += weights[i]
    share = uniform_share
    if total <= ZERO:
        total = ONE
        share = wp.where(share > ZERO, ONE, ZERO)

    even = share / Real(end - begin)
    for k in range(u.shape[1]):
        chosen = int(-1)
        probability = Real(1.0)
        cumulative = Real(0.0)
        for i in range(begin, end):
            p = (ONE - share) * weights[i] / total + even
            if p > ZERO:
                chosen = i
                probability = p
                cumulative += p
                if u[ray, k] < cumulative:
                    break
        indices_out[ray, k] = wp.int64(chosen)
        probabilities_out[ray, k] = probability
