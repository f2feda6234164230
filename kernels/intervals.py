"""Cut rays into intervals, and find the one in which a ray is half absorbed.

A spacing is a monotonic function g of the distance. Samplers work linearly in g, and return distances. Nothing here
has an adjoint: the edges are quadrature points, and a median is a step function of the weights.
"""

import warp as wp

from .fast import least, most
from .precision import HALF, ONE, TWO, ZERO, Real
from .vectors import dense

wp.set_module_options({"enable_backward": False})

UNIFORM, DISPARITY, SQRT, LOG, PIECEWISE = range(5)
_LEAST_TOTAL = Real(1e-5)  # Weights are topped up evenly to this, so that an empty ray has a distribution.


@wp.func
def to_spacing(t: Real, spacing: int) -> Real:
    if spacing == DISPARITY:
        return ONE / t
    if spacing == SQRT:
        return wp.sqrt(t)
    if spacing == LOG:
        return wp.log(t)
    if spacing == PIECEWISE:
        # Less one than the usual g, which changes no sample and keeps distant ones apart in float32.
        if t < ONE:
            return HALF * t - ONE
        return -HALF / t
    return t


@wp.func
def to_distance(g: Real, spacing: int) -> Real:
    if spacing == DISPARITY:
        return ONE / g
    if spacing == SQRT:
        return g * g
    if spacing == LOG:
        return wp.exp(g)
    if spacing == PIECEWISE:
        if g < -HALF:
            return TWO * (g + ONE)
        return -HALF / g
    return g


@wp.func
def between(near: Real, far: Real, share: Real, spacing: int) -> Real:
    """The distance that lies a share of the way from near to far, as the spacing measures it."""
    g = (ONE - share) * to_spacing(near, spacing) + share * to_spacing(far, spacing)
    return least(most(to_distance(g, spacing), near), far)


@wp.kernel
def spaced(
    first: int,
    near: wp.array[Real],
    far: wp.array[Real],
    spacing: int,
    jittered: int,
    u: wp.array2d[Real],
    edges_out: wp.array2d[Real],
) -> None:
    """One thread per ray. Jitter draws each edge between the midpoints to its neighbours. Rows are dense."""
    ray = first + wp.tid()
    count = Real(edges_out.shape[1] - 1)
    start = to_spacing(near[ray], spacing)
    end = to_spacing(far[ray], spacing)
    numbers = dense(u[ray])
    edges = dense(edges_out[ray])
    reach = HALF * Real(jittered)
    i = int(0)
    while i < edges.shape[0]:
        share = wp.lerp(most(Real(i) - reach, ZERO), least(Real(i) + reach, count), numbers[i]) / count
        edges[i] = (ONE - share) * start + share * end
        i += 1

    # Only another spacing, or rounding that has swapped two edges, calls for a pass that goes one edge at a time.
    unsettled = int(spacing != UNIFORM) | int(edges[0] < start) | int(edges[edges.shape[0] - 1] > end)
    i = int(1)
    while i < edges.shape[0]:
        unsettled |= int(not edges[i] >= edges[i - 1])
        i += 1
    if unsettled != 0:
        edge = near[ray]
        i = int(0)
        while i < edges.shape[0]:
            edge = wp.max(edge, wp.min(to_distance(edges[i], spacing), far[ray]))
            edges[i] = edge
            i += 1


@wp.kernel
def resample(
    first: int,
    edges: wp.array2d[Real],
    weights: wp.array2d[Real],
    spacing: int,
    padding: Real,
    include_original: int,
    u: wp.array2d[Real],
    edges_out: wp.array2d[Real],
) -> None:
    """Invert the weights' distribution at stratified quantiles; one thread per ray.

    The quantiles rise, so one walk along the ray replaces both the searches and the sort.
    """
    ray = first + wp.tid()
    intervals = weights.shape[1]
    total = Real(0.0)
    for i in range(intervals):
        total += most(weights[ray, i], ZERO) + padding
    extra = padding + wp.max(_LEAST_TOTAL - total, ZERO) / Real(intervals)
    total = wp.max(total, _LEAST_TOTAL)

    j = int(0)  # The interval that the walk has reached
    before = Real(0.0)
    mass = wp.max(weights[ray, 0], ZERO) + extra
    edge = edges[ray, 0]
    if include_original != 0:
        edges_out[ray, 0] = edge
    k = int(0)
    while k < u.shape[1]:
        wanted = total * (Real(k) + u[ray, k]) / Real(u.shape[1])
        while j < intervals - 1 and before + mass <= wanted:
            j += 1
            before += mass
            mass = most(weights[ray, j], ZERO) + extra
            if include_original != 0:
                edges_out[ray, j + k] = edges[ray, j]
        share = ONE
        if wanted < before + mass:
            share = most(wanted - before, ZERO) / mass
        edge = most(between(edges[ray, j], edges[ray, j + 1], share, spacing), edge)
        edges_out[ray, k + include_original * (j + 1)] = edge
        k += 1
    if include_original != 0:
        for i in range(j + 1, intervals + 1):
            edges_out[ray, i + u.shape[1]] = edges[ray, i]


@wp.kernel
def median(first: int, weights: wp.array2d[Real], indices_out: wp.array[wp.int64]) -> None:
    """The first interval at which the weights add up to a half, or else the last; one thread per ray."""
    ray = first + wp.tid()
    i = int(0)
    total = weights[ray, 0]
    while i < weights.shape[1] - 1 and total < HALF:
        i += 1
        total += weights[ray, i]
    indices_out[ray] = wp.int64(i)
