"""Clearance grids for a solid that depend on the way a ray goes, so that one that leaves a surface can leap."""

from itertools import pairwise, product

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.model.memory import remembered

_SIDES = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48  # Of the cubes that are tried. None is over twice the one before.


def empty_cubes(occupied: Tensor) -> Tensor:
    """For each cell of an (X, Y, Z) grid, the side of an empty cube that has it in a corner; shape (8, X, Y, Z).

    Along axis a, the cube of grid g extends backwards if g has the bit 4 >> a.
    """
    sides = occupied.new_zeros(8, *occupied.shape, dtype=torch.uint8)
    empty = (~occupied).to(torch.uint8)  # For every cube of the present side that overlaps the grid
    for smaller, side in pairwise((0, *_SIDES)):
        growth = side - smaller
        for axis in range(3) if smaller else ():
            padded, length = F.pad(empty, (0, 0) * (2 - axis) + (growth, growth), value=1), empty.shape[axis] + growth
            empty = padded.narrow(axis, 0, length) & padded.narrow(axis, growth, length)
        for grid, starts in enumerate(product((side - 1, 0), repeat=3)):
            window = tuple(slice(start, start + n) for start, n in zip(starts, occupied.shape, strict=True))
            sides[grid].add_(empty[window], alpha=growth)
    return sides


_headroom = remembered(lambda clearance: empty_cubes(clearance == 0))


def describe_headroom(field: ops.DensityField) -> dict[str, Tensor]:
    """The member of the kernels' `Volume`, which only a solid has."""
    return {"headroom": _headroom(field.as_struct()["clearance"])} if field.relief else {}
