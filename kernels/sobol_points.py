"""The kernel of `ops.sobol`."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import warp as wp

from .precision import Real
from .sobol import U, make_dice, roll
from .vectors import dense


@wp.func
def lowest_bits(numbers: wp.array[wp.int64], first: int, i: int) -> U:
    start = numbers.ptr + wp.uint64(first) * wp.uint64(8)
    return U(wp.array(ptr=start, shape=(numbers.shape[0] - first,), dtype=wp.int64)[i])


@cache
def for_width(width: int) -> SimpleNamespace:
    """For an even number of dimensions. Known to the compiler, it lets the CPU make several points at once."""
    Point: Any = wp.types.vector(width, Real)

    @wp.kernel(module="unique", enable_backward=False)
    def points(
        first: int, streams: wp.array[wp.int64], indices: wp.array[wp.int64], seed: U, points_out: wp.array[Point]
    ) -> None:
        """Point `indices[i]` of sequence `streams[i]`; one thread per point. The arrays are dense."""
        i = wp.tid()
        out = dense(points_out, width, first)
        dice = make_dice(seed, lowest_bits(streams, first, i), lowest_bits(indices, first, i))
        for pair in range(wp.static(width // 2)):
            u = roll(dice, pair)
            out[width * i + 2 * pair] = u[0]
            out[width * i + 2 * pair + 1] = u[1]

    return SimpleNamespace(points=points)
