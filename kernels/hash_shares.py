"""A hash grid's table gradient on more CPU threads than it has levels.

A level's rows are dealt out to *shares* in blocks. The cells of each run of points have four edges along z, whose two
ends nearly always lie in one block. These edges are sorted by share, and a thread then adds only to the shares that it
holds. So it loses no update, and needs no copy of the table.
"""

from functools import cache
from types import SimpleNamespace
from typing import Any

import warp as wp

from .hash_grid import Corners, Level, corner_weight, from_slopes, locate
from .precision import Real, Vec3

wp.set_module_options({"enable_backward": False})

RUN = 1024  # Points
BLOCK_BITS = 8


@wp.struct
class Sorting:
    """By level first. The edge from corner c of point i to the next has the number 8 i + c."""

    rows: wp.array2d[Corners]
    fractions: wp.array2d[Vec3]
    order: wp.array2d[int]  # Edges, once for each share that they touch
    ends: wp.array3d[int]  # In `order`, of each run's shares, whose number is a power of two


@wp.func
def share_of(row: int, mask: int) -> int:
    return (row >> BLOCK_BITS) & mask & 0xFFFF


@wp.func
def advance(ends: wp.array[int], share: int) -> int:
    place = ends[share]
    ends[share] = place + 1
    return place & 0x7FFFFFFF


@wp.kernel
def sort_run(first: int, points: wp.array[Vec3], levels: wp.array[Level], out: Sorting) -> None:
    """A stable counting sort; one thread per run and level."""
    run = (first + wp.tid()) // levels.shape[0]
    level = (first + wp.tid()) % levels.shape[0]
    begin = run * RUN
    end = wp.min(begin + RUN, points.shape[0])
    ends = out.ends[level, run]
    mask = ends.shape[0] - 1
    for share in range(mask + 1):
        ends[share] = 0
    for i in range(begin, end):
        rows, f = locate(levels[level], points[i])
        out.rows[level, i] = rows
        out.fractions[level, i] = f
        for c in range(0, 8, 2):
            advance(ends, share_of(rows[c], mask))
            if share_of(rows[c] ^ rows[c + 1], mask) != 0:
                advance(ends, share_of(rows[c + 1], mask))
    start = 8 * begin
    for share in range(mask + 1):
        count = ends[share]
        ends[share] = start
        start += count
    order = out.order[level]
    for i in range(begin, end):
        rows = out.rows[level, i]
        for c in range(0, 8, 2):
            order[advance(ends, share_of(rows[c], mask))] = 8 * i + c
            if share_of(rows[c] ^ rows[c + 1], mask) != 0:
                order[advance(ends, share_of(rows[c + 1], mask))] = 8 * i + c


@cache
def for_width(width: int) -> SimpleNamespace:
    Row: Any = wp.types.vector(width, Real)

    @wp.kernel(module="unique", enable_backward=False)
    def add_share(
        first: int,
        points: wp.array[Vec3],
        levels: wp.array[Level],
        sorting: Sorting,
        d_values: wp.array2d[Row],
        d_slopes: wp.array3d[Row],
        d_table_out: wp.array[Row],
    ) -> None:
        """As `hash_grid`'s `table_adjoint`; one thread per share and level."""
        share = (first + wp.tid()) // levels.shape[0]
        level = (first + wp.tid()) % levels.shape[0]
        order, mask = sorting.order[level], sorting.ends.shape[2] - 1
        for run in range((points.shape[0] + RUN - 1) // RUN):
            place = 8 * RUN * run
            if share > 0:
                place = sorting.ends[level, run, share - 1]
            end = sorting.ends[level, run, share]
            while place < end:
                edge = order[place & 0x7FFFFFFF] & 0x7FFFFFFF
                place += 1
                i = edge >> 3
                f = sorting.fractions[level, i]
                for side in range(2):
                    c = (edge & 6) + side
                    row = sorting.rows[level, i][c] & 0x7FFFFFFF
                    if share_of(row, mask) == share:
                        if d_values.shape[0] > 0:
                            wp.atomic_add(d_table_out, row, d_values[i, level] * corner_weight(c, f))
                        if d_slopes.shape[0] > 0:
                            owed = from_slopes(d_slopes[i, level], c, f, levels[level], points[i])
                            wp.atomic_add(d_table_out, row, owed)

    return SimpleNamespace(add_share=add_share)
