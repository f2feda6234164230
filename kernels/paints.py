"""A fitted material that a kernel decodes by itself, so that paths need not wait for torch. It has no gradient."""

from typing import TypeAlias

import warp as wp

from .fast import exp, least
from .hash_grid import Level, interpolate
from .precision import ONE, Real, Vec3

wp.set_module_options({"enable_backward": False})

Five: TypeAlias = wp.types.vector(5, Real)  # type: ignore[valid-type]
BIAS, SCALE, OFFSET, MOST = 0, 1, 2, 3  # Rows of `Paint.numbers`


@wp.struct
class Paint:
    """See `wrender.model.surface_fields.MaterialField`. Without levels there is none."""

    table: wp.array[Five]
    levels: wp.array[Level]
    gains: wp.array[Five]
    numbers: wp.array[Five]
    low: Vec3
    inverse_size: Vec3


@wp.func
def paint_at(paint: Paint, position: Vec3) -> Five:
    """Albedo, roughness and metalness."""
    point = wp.cw_mul(position - paint.low, paint.inverse_size)
    values = paint.numbers[BIAS]
    for level in range(paint.levels.shape[0]):
        values += wp.cw_mul(paint.gains[level], interpolate(paint.table, paint.levels[level], point))
    for i in range(5):
        scaled = paint.numbers[SCALE][i] / (ONE + exp(-values[i]))
        values[i] = least(paint.numbers[MOST][i], paint.numbers[OFFSET][i] + scaled)
    return values
