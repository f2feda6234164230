"""Rays through density fields: samples, transmittance and free flights."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from wrender.ops._bridge import first_order, kernels, launch
from wrender.ops._checks import broadcast, check, needs_gradient, refuse_gradient
from wrender.ops._tracing import compiling
from wrender.ops.compositing import accumulate
from wrender.ops.density import DensityField, to_unit_cube, unit_scale
from wrender.ops.hash_grid import point_gradient, table_gradient

OPAQUE_DEPTH = 12.0  # Six millionths of the light get further.
_ROOM = 24  # Samples a ray that the first pass keeps
_MAX_ITEMS = 2**31 - 1
_PARALLEL = 1e-20  # Stands in for a zero component of a direction, as in the kernels.


class Samples(NamedTuple):
    """The N samples of R rays, laid end to end. Ray r owns those from `offsets[r]` to `offsets[r + 1]`."""

    offsets: Tensor  # (R + 1,)
    rays: Tensor  # (N,), the ray of each sample
    positions: Tensor  # (N, 3)
    distances: Tensor  # (N,), from the ray's origin
    lengths: Tensor  # (N,), of the interval that the sample stands for
    density: Tensor  # (N,)


def _rays(
    field: DensityField, origins: Tensor, directions: Tensor, jitter: Tensor | float
) -> tuple[torch.Size, dict[str, Tensor]]:
    """The rays' leading shape, and the members of the kernels' `Rays`."""
    check("origins", origins, (..., 3), like=field.table)
    check("directions", directions, (..., 3), like=field.table)
    jitter = jitter if isinstance(jitter, Tensor) else origins.new_full((), jitter)
    check("jitter", jitter, (...,), like=field.table)
    refuse_gradient("it is a constant", jitter=jitter)
    shape = broadcast(origins=origins.shape[:-1], directions=directions.shape[:-1], jitter=jitter.shape)
    return shape, {
        "origins": origins.expand(*shape, 3).reshape(-1, 3).contiguous(),
        "directions": directions.expand(*shape, 3).reshape(-1, 3).contiguous(),
        "jitter": jitter.expand(shape).reshape(-1),
    }


class _Attach(torch.autograd.Function):
    """Give densities that marching has already read their gradient, without reading them again."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, points: Tensor, density: Tensor, gains: Tensor, levels: Tensor, exponential: bool
    ) -> Tensor:
        ctx.save_for_backward(table, points, density, gains, levels)
        ctx.exponential = exponential
        return density.clone()

    @staticmethod
    @first_order
    def backward(ctx: Any, d_sum: Tensor) -> tuple[Tensor | None, ...]:
        table, points, density, gains, levels = ctx.saved_tensors
        if ctx.exponential:
            d_sum = d_sum * density * (density.log() < kernels("density", table.dtype).MAX_EXPONENT - 1e-4)
        d_levels = (gains[:, None] * d_sum).T[..., None]
        d_table = table_gradient(points, table, levels, d_levels, None) if ctx.needs_input_grad[0] else None
        d_points = point_gradient(points, table, levels, d_levels, None) if ctx.needs_input_grad[1] else None
        return d_table, d_points, None, None, None, None


def _chords(field: DensityField, origins: Tensor, directions: Tensor, hits: Tensor) -> tuple[Tensor, Tensor]:
    """The distances at which the rays that `hits` marks enter and leave the box, each of shape (R,).

    The walls are chosen first and only those are intersected, since a wall that is parallel to the ray has an
    infinite derivative, which turns even a zero gradient into NaN.
    """
    start = to_unit_cube(origins.where(hits[:, None], 0.0), field.bounds)
    speed = directions.where(hits[:, None], 1.0) * unit_scale(field.bounds, directions)
    speed = speed.where(speed.abs() >= _PARALLEL, _PARALLEL)
    to_entry, to_exit = (speed < 0).to(start) - start, (speed > 0).to(start) - start
    near, first = (to_entry.detach() / speed.detach()).max(1, keepdim=True)
    last = (to_exit.detach() / speed.detach()).argmin(1, keepdim=True)
    near = to_entry.gather(1, first).where(near > 0, 0.0) / speed.gather(1, first).where(near > 0, 1.0)
    return near[:, 0], (to_exit.gather(1, last) / speed.gather(1, last))[:, 0]


def _follow_rays(field: DensityField, rays: dict[str, Tensor], samples: Samples, intervals: Tensor) -> Samples:
    """Let the samples move with their rays. The kernel's values stay, and take the derivatives of its formulae."""

    def with_derivative(value: Tensor, formula: Tensor) -> Tensor:
        return value + (formula - formula.detach())

    near, far = _chords(field, rays["origins"], rays["directions"], samples.offsets.diff() > 0)
    near, span, origins, directions, jitter = (
        x.index_select(0, samples.rays) for x in (near, far - near, rays["origins"], rays["directions"], rays["jitter"])
    )
    # Only a lone interval is shorter than half a step, and its span may be lost in rounding.
    count = (span.detach() / samples.lengths.clamp_min(field.step / 2)).round().clamp_min(1)
    lengths = with_derivative(samples.lengths, span / count)
    distances = with_derivative(samples.distances, near + (intervals + jitter) * lengths)
    positions = with_derivative(samples.positions, origins + directions * distances[:, None])
    return samples._replace(positions=positions, distances=distances, lengths=lengths)


def march(
    field: DensityField,
    origins: Tensor,
    directions: Tensor,
    *,
    jitter: Tensor | float = 0.5,
    max_depth: float = OPAQUE_DEPTH,
) -> Samples:
    """Sample a density field along rays, skipping empty space and stopping where a ray is opaque.

    The samples are differentiable once in the field's table, `origins` and `directions`. A ray's chord through the
    box is cut into equal intervals; they move and stretch with the chord, and their number is held constant.

    Args:
        field: The density.
        origins: Shape (..., 3). Rays are numbered in flattened order.
        directions: Unit directions, shape (..., 3).
        jitter: Where in its interval each sample lies, from 0 to 1; shape (...).
        max_depth: A ray ends with the sample that takes its optical depth to this.
    """
    shape, rays = _rays(field, origins, directions, jitter)
    count, device = shape.numel(), origins.device
    if count * _ROOM > _MAX_ITEMS:
        raise ValueError(f"origins holds {count} rays, and one call takes at most {_MAX_ITEMS // _ROOM}")
    module, struct = kernels("marching", origins.dtype), field.as_struct()
    notes = {
        "room": _ROOM,
        "intervals": origins.new_empty(count * _ROOM, dtype=torch.int32),
        "density": origins.new_empty(count * _ROOM),
    }
    offsets = origins.new_zeros(count + 1, dtype=torch.int64)
    launch(module.count_samples, count, device, struct, rays, max_depth, notes, offsets[1:])
    total = int(offsets.cumsum_(0)[-1])
    if compiling():
        torch._check(total >= 0)
        torch._check(total <= _MAX_ITEMS)
    elif total > _MAX_ITEMS:
        raise ValueError(f"the rays have {total} samples, and one call gives at most {_MAX_ITEMS}")

    out = {name: origins.new_empty(total) for name in ("distances", "lengths", "density")}
    out.update(rays=offsets.new_empty(total), positions=origins.new_empty(total, 3))
    scratch = {"intervals": origins.new_empty(total, dtype=torch.int32)}
    launch(module.pack_samples, count, device, struct, rays, max_depth, notes, offsets, out | scratch)
    samples = Samples(offsets, **out)
    if needs_gradient(origins) or needs_gradient(directions):
        samples = _follow_rays(field, rays, samples, scratch["intervals"])
    if needs_gradient(field.table) or needs_gradient(samples.positions):
        points = to_unit_cube(samples.positions, field.bounds)
        density = _Attach.apply(field.table, points, samples.density, field.gains, struct["levels"], field.exponential)
        samples = samples._replace(density=density)
    return samples


def _traverse(
    field: DensityField, shape: torch.Size, rays: dict[str, Tensor], max_depth: Tensor
) -> tuple[Tensor, Tensor]:
    limit = max_depth.expand(shape).reshape(-1)
    depth, distance = limit.new_empty(len(limit)), limit.new_empty(len(limit))
    kernel = kernels("marching", limit.dtype).traverse
    launch(kernel, len(limit), limit.device, field.as_struct(), rays, limit, depth, distance)
    return depth.view(shape), distance.view(shape)


def transmittance(field: DensityField, origins: Tensor, directions: Tensor, *, jitter: Tensor | float = 0.5) -> Tensor:
    """The share of light that passes along each ray, shape (...). The arguments are those of `march`.

    Differentiable once in the field's table, `origins` and `directions`.
    """
    shape, rays = _rays(field, origins, directions, jitter)
    if not any(needs_gradient(x) for x in (field.table, origins, directions)):
        return _traverse(field, shape, rays, field.table.new_full((), OPAQUE_DEPTH))[0].neg().exp()
    if field.relief:
        refuse_gradient("a solid's shadow is a step", table=field.table, origins=origins, directions=directions)
    samples = march(field, rays["origins"], rays["directions"], jitter=rays["jitter"])
    return accumulate(samples.lengths, samples.density, samples.offsets).neg().exp().view(shape)


def free_flight(
    field: DensityField, origins: Tensor, directions: Tensor, u: Tensor, *, jitter: Tensor | float = 0.5
) -> Tensor:
    """Draw how far each ray gets: to a sample of `march` with the probability of its weight, else to infinity.

    This is the categorical draw of one point, made while marching, so it stores nothing and stops at the point.
    It has no gradient: where one is needed, use `march`, `volume_weights` and `draw_samples`.

    Args:
        u: Uniform numbers in [0, 1), shape (...). The other arguments are those of `march`.
    """
    check("u", u, (...,), like=field.table)
    shape, rays = _rays(field, origins, directions, jitter)
    if broadcast(rays=shape, u=u.shape) != shape:
        raise ValueError(f"u must have the rays' shape {tuple(shape)}, but has shape {tuple(u.shape)}")
    reason = "free_flight has none (draw_samples has)"
    refuse_gradient(reason, table=field.table, origins=origins, directions=directions, u=u)
    return _traverse(field, shape, rays, -torch.log1p(-u))[1]


def leave_shell(field: DensityField, positions: Tensor, normals: Tensor) -> Tensor:
    """Move points of a soft surface along their unit normals to where that surface no longer shadows them.

    Both have shape (..., 3). The result is a constant: it moves in whole steps and carries no gradient.
    """
    check("positions", positions, (..., 3), like=field.table)
    check("normals", normals, tuple(positions.shape), like=field.table)
    flat = [x.reshape(-1, 3).contiguous() for x in (positions, normals)]
    out = torch.empty_like(flat[0])
    launch(kernels("marching", out.dtype).leave_shell, len(out), out.device, field.as_struct(), *flat, out)
    return out.view(positions.shape)


def solid_slope(field: DensityField, positions: Tensor) -> Tensor:
    """The slope that shades a solid: `density_slope` from differences over a step each way. It has no gradient."""
    check("positions", positions, (..., 3), like=field.table)
    refuse_gradient("a solid's normals have none", table=field.table, positions=positions)
    flat = positions.reshape(-1, 3).contiguous()
    out = torch.empty_like(flat)
    launch(kernels("marching", out.dtype).solid_slopes, len(out), out.device, field.as_struct(), flat, out)
    return out.view(positions.shape)
