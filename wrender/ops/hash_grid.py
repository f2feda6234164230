"""The multiresolution hash grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from wrender.ops._bridge import first_order, kernels, launch
from wrender.ops._checks import check
from wrender.ops._tracing import cached_or_traced, compiling, possibly

MAX_CELLS = 2**20  # Along one axis; float32 positions resolve no finer.
MAX_ROWS = 2**31 - 1
_CACHE_BYTES, _FEW_LEVELS = 2**22, 5
_SORTING_COST, _SORTED_POINTS = 4, 2**17  # Sorting pays with so many threads a level; it takes these at a time.


@dataclass(frozen=True, init=False)
class HashLayout:
    """Where the levels of a grid over the unit cube lie in its table.

    Args:
        resolutions: Cells of each level: one number, or one for each of x, y and z.
        max_rows: The most rows that a level may have, a power of two. A level with more corners is hashed; the
            others are stored densely, with z varying fastest. `None` stores all of them densely.
    """

    resolutions: tuple[tuple[int, ...], ...]
    max_rows: int | None
    offsets: tuple[int, ...] = field(compare=False, repr=False)  # Each level's first row, and last the number of rows

    def __init__(self, resolutions: Sequence[int | Sequence[int]], max_rows: int | None = 2**19) -> None:
        cells = tuple(tuple(map(int, r)) if isinstance(r, Sequence) else (int(r),) * 3 for r in resolutions)
        if not cells or any(len(r) != 3 or not 1 <= min(r) <= max(r) <= MAX_CELLS for r in cells):
            raise ValueError(f"resolutions must give each level one or three sizes from 1 to {MAX_CELLS}: {cells}")
        if max_rows is not None and (max_rows < 2 or max_rows & (max_rows - 1)):
            raise ValueError(f"max_rows must be a power of two, but is {max_rows}")
        offsets = [0]
        for level in cells:
            offsets.append(offsets[-1] + min(_corners(level), max_rows or _corners(level)))
        object.__setattr__(self, "offsets", tuple(offsets))
        object.__setattr__(self, "resolutions", cells)
        object.__setattr__(self, "max_rows", max_rows)
        if self.rows > MAX_ROWS:
            raise ValueError(f"resolutions need {self.rows} rows, and the limit is {MAX_ROWS}")

    @property
    def rows(self) -> int:
        return self.offsets[-1]

    def is_hashed(self, level: int) -> bool:
        return self.max_rows is not None and _corners(self.resolutions[level]) > self.max_rows

    def __len__(self) -> int:
        return len(self.resolutions)


def _corners(cells: Sequence[int]) -> int:
    return math.prod([n + 1 for n in cells])


@cached_or_traced
def level_records(layout: HashLayout, device: torch.device) -> Tensor:
    """The layout as the kernels' `Level` records."""
    records = [
        (*cells, begin, layout.offsets[level + 1] - begin - 1 if layout.is_hashed(level) else 0)
        for level, (cells, begin) in enumerate(zip(layout.resolutions, layout.offsets, strict=False))
    ]
    return torch.tensor(records, dtype=torch.int32, device=device)


def _add_by_shares(
    points: Tensor, levels: Tensor, d_values: Tensor | None, d_slopes: Tensor | None, d_table: Tensor
) -> None:
    """For more CPU threads than levels. The sums are the same, bit for bit."""
    module, count = kernels("hash_shares", d_table.dtype), len(levels)
    add = kernels("hash_shares", d_table.dtype, d_table.shape[1]).add_share
    shares, most = 1 << (torch.get_num_threads() // count).bit_length(), min(len(points), _SORTED_POINTS)
    sorting = {
        "rows": levels.new_empty(count, most, 8),
        "fractions": points.new_empty(count, most, 3),
        "order": levels.new_empty(count, 8 * most),
        "ends": levels.new_empty(count, -(-most // module.RUN), shares),
    }
    for begin in range(0, len(points), _SORTED_POINTS):
        some, device = points[begin : begin + most], points.device
        incoming = (x if x is None else x[begin : begin + most] for x in (d_values, d_slopes))
        launch(module.sort_run, -(-len(some) // module.RUN) * count, device, some, levels, sorting, cost=module.RUN)
        launch(add, shares * count, device, some, levels, sorting, *incoming, d_table, cost=len(some))


def table_gradient(
    points: Tensor, table: Tensor, levels: Tensor, d_values: Tensor | None, d_slopes: Tensor | None
) -> Tensor | None:
    """The gradient of a table, or `None` after adding it to a table that `accumulate_in_place` has marked."""
    kept = table.grad if not compiling() and getattr(table, "_wrender_in_place", False) else None
    d_table = torch.zeros_like(table, memory_format=torch.contiguous_format) if kept is None else kept
    if not compiling() and table.is_cpu and torch.get_num_threads() >= _SORTING_COST * len(levels):
        _add_by_shares(points, levels, d_values, d_slopes, d_table)
    else:
        kernel = kernels("hash_grid", table.dtype, table.shape[1]).table_adjoint
        launch(kernel, (len(levels), len(points)), table.device, points, levels, d_values, d_slopes, d_table)
    return d_table if kept is None else None


def point_gradient(
    points: Tensor, table: Tensor, levels: Tensor, d_values: Tensor | None, d_slopes: Tensor | None
) -> Tensor:
    d_points = torch.empty_like(points)
    kernel = kernels("hash_grid", table.dtype, table.shape[1]).point_adjoint
    launch(kernel, len(points), table.device, points, levels, table, d_values, d_slopes, d_points)
    return d_points


def accumulate_in_place(table: Tensor, enabled: bool = True) -> None:
    """Let `backward()` add straight into a leaf table's `.grad`, instead of into a fresh tensor of its size.

    For a large table, fresh memory costs more than the rest of a training step. Keep `.grad` alive with
    `zero_grad(set_to_none=False)`. While this is enabled, `torch.autograd.grad` and hooks do not see the gradient.
    Compiled code ignores it.
    """
    table.grad = torch.zeros_like(table, memory_format=torch.contiguous_format) if enabled else None
    table._wrender_in_place = enabled  # type: ignore[attr-defined]


def _stored_by_level(like: Tensor) -> Tensor:
    """Room for (N, L, F) values, one level after another.

    With many points and levels, a CPU is bound by memory unless it goes through one level at a time: then that
    level's table stays in its caches. The padding keeps the levels from competing for the same cache sets.
    """
    count, levels, width = like.shape
    return like.new_empty_strided((count, levels, width), (width, (count + 40) * width, 1))


def _is_large(values: Tensor) -> bool:
    return possibly(values.numel() * values.element_size() > _CACHE_BYTES)


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor, table: Tensor, levels: Tensor, slopes: bool) -> Tensor:
        ctx.save_for_backward(points, table, levels)
        ctx.slopes = slopes
        module = kernels("hash_grid", table.dtype, table.shape[1])
        out = table.new_empty(len(points), len(levels), *[3] * slopes, table.shape[1])
        kernel = module.differentiate if slopes else module.encode
        ctx.by_level = not slopes and out.is_cpu and len(levels) > _FEW_LEVELS and _is_large(out)
        if ctx.by_level:
            staged = _stored_by_level(out)
            # A graph would copy each view that a kernel writes to.
            parts = [out.new_empty(len(out), 1, out.shape[2]) for _ in levels] if compiling() else staged.split(1, 1)
            for level, part in zip(levels.split(1), parts, strict=True):
                launch(kernel, len(points), table.device, points, level, table, part)
            if compiling():
                return torch.cat(parts, dim=1)
            launch(module.copy, len(points), table.device, staged, out)
        else:
            launch(kernel, len(points), table.device, points, levels, table, out)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        points, table, levels = ctx.saved_tensors
        incoming = (None, d_out) if ctx.slopes else (d_out, None)
        d_points = point_gradient(points, table, levels, *incoming) if ctx.needs_input_grad[0] else None
        if ctx.by_level and ctx.needs_input_grad[1]:
            incoming = _stored_by_level(d_out), None
            copy = kernels("hash_grid", table.dtype, table.shape[1]).copy
            launch(copy, len(points), table.device, d_out, incoming[0])
        d_table = table_gradient(points, table, levels, *incoming) if ctx.needs_input_grad[1] else None
        return d_points, d_table, None, None


def _encode(points: Tensor, table: Tensor, layout: HashLayout, slopes: bool) -> Tensor:
    check("table", table, (layout.rows, "features"))
    check("points", points, (..., 3), like=table)
    levels = level_records(layout, table.device)
    out = _Encode.apply(points.reshape(-1, 3).contiguous(), table.contiguous(), levels, slopes)
    return out.view(*points.shape[:-1], *out.shape[1:])


def hash_encode(points: Tensor, table: Tensor, layout: HashLayout) -> Tensor:
    """Interpolate every level of a hash grid. Differentiable once in `points` and `table`.

    Args:
        points: Positions in the unit cube, shape (..., 3). Others are moved to its border.
        table: Features, shape (layout.rows, F).
        layout: The levels.

    Returns:
        Features, shape (..., levels, F).
    """
    return _encode(points, table, layout, slopes=False)


def hash_encode_gradient(points: Tensor, table: Tensor, layout: HashLayout) -> Tensor:
    """The derivative of `hash_encode` with respect to `points`, shape (..., levels, 3, F).

    It is a forward output, so a loss on normals reaches `points` and `table` with one backward pass.
    """
    return _encode(points, table, layout, slopes=True)
