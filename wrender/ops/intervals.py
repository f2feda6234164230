"""Samplers that cut each ray into the same number of intervals, which are given by their edges' distances."""

import math

import torch
from torch import Tensor

from wrender.ops._bridge import kernels, launch
from wrender.ops._checks import broadcast, check, refuse_gradient, require

SPACINGS = ("uniform", "disparity", "sqrt", "log", "piecewise")  # In the order of the kernels' numbers
_CONSTANT = "the edges of intervals are constants"


def _checked_spacing(spacing: str, count: int, edges: Tensor, name: str) -> int:
    """The spacing's number, if these (..., N + 1) edges can be cut into `count` intervals by it."""
    if spacing not in SPACINGS:
        raise ValueError(f"spacing must be one of {', '.join(SPACINGS)}, but is {spacing!r}")
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"count must be a positive whole number, but is {count!r}")
    positive = spacing in ("disparity", "log")
    start = edges[..., 0] > 0 if positive else edges[..., 0] >= 0
    valid = start.all() & (edges[..., 1:] >= edges[..., :-1]).all() & (edges[..., -1] < math.inf).all()
    problem = (
        f"{name} must be finite, in rising order and {'above' if positive else 'at least'} 0 for {spacing} spacing"
    )
    if edges.is_cuda:
        torch._assert_async(valid, problem)  # Reading the flag would stall the device.
    else:
        require(valid, problem)
    return SPACINGS.index(spacing)


def _quantiles(u: Tensor | None, count: int, rays: torch.Size, like: Tensor) -> Tensor:
    if u is None:
        return like.new_full((count + 1,), 0.5)
    check("u", u, (..., "edges"), like=like)
    leading = zip(reversed(rays), reversed(u.shape[:-1]), strict=False)
    if u.shape[-1] not in (1, count + 1) or any(a != b and a != 1 and b != 1 for a, b in leading):
        expected = f"shape (..., {count + 1}) or (..., 1) for rays of shape {tuple(rays)}"
        raise ValueError(f"u must have {expected}, but has shape {tuple(u.shape)}")
    refuse_gradient(_CONSTANT, u=u)
    return u.expand(*u.shape[:-1], count + 1).contiguous()


def _rows(values: Tensor, shape: torch.Size) -> Tensor:
    return values.expand(*shape, values.shape[-1]).reshape(-1, values.shape[-1])


def sample_spaced(
    near: Tensor, far: Tensor, count: int, u: Tensor | None = None, *, spacing: str = "uniform"
) -> Tensor:
    """Cut rays into `count` intervals that are equally long in a function g of the distance t.

    Has no gradient. Leading dimensions broadcast.

    Args:
        near, far: Shape (...).
        count: Of intervals.
        u: For training, uniform numbers that move each edge between the midpoints to its neighbours; shape
            (..., count + 1), or (..., 1) for one number a ray. `None` leaves the edges where they are.
        spacing: g is t for "uniform", 1/t for "disparity", √t for "sqrt" and ln t for "log". For "piecewise" it is t/2
            below 1 and 1 - 1/(2t) above.

    Returns:
        The edges' distances, in rising order; shape (..., count + 1).
    """
    check("near", near, (...,))
    check("far", far, (...,), like=near)
    refuse_gradient(_CONSTANT, near=near, far=far)
    shape = broadcast(near=near.shape, far=far.shape)
    ends = torch.stack([near.expand(shape), far.expand(shape)], dim=-1)
    number = _checked_spacing(spacing, count, ends, "near and far")
    numbers = _quantiles(u, count, shape, near)
    shape = broadcast(rays=shape, u=numbers.shape[:-1])
    ends = _rows(ends, shape)
    edges = near.new_empty(len(ends), count + 1)
    arguments = ends[:, 0], ends[:, 1], number, int(u is not None), _rows(numbers, shape), edges
    launch(kernels("intervals", near.dtype).spaced, len(ends), near.device, *arguments)
    return edges.view(*shape, count + 1)


def sample_pdf(
    edges: Tensor,
    weights: Tensor,
    count: int,
    u: Tensor | None = None,
    *,
    spacing: str = "uniform",
    padding: float = 0.01,
    include_original: bool = True,
) -> Tensor:
    """Draw `count + 1` stratified edges from the distribution that weights give to intervals.

    Has no gradient, so pass `weights.detach()`. Leading dimensions broadcast.

    Args:
        edges: Of the N weighted intervals, shape (..., N + 1).
        weights: Shape (..., N). They need not add up to one, and a negative one counts as zero.
        count: Of the intervals between the new edges.
        u: For training, each quantile's place in its stratum, from 0 to 1; shape (..., count + 1), or (..., 1) for one
            number a ray. `None` means the middle.
        spacing: In which the distribution is even within an interval, as for `sample_spaced`.
        padding: Added to every weight, so that no interval is left out.
        include_original: Keep `edges` among the result, which then has N + count + 1 intervals.

    Returns:
        Distances in rising order; shape (..., N + count + 2), or (..., count + 1) without the original edges.
    """
    check("edges", edges, (..., "intervals + 1"))
    if edges.shape[-1] < 2:
        raise ValueError(f"edges must have shape (..., 2 or more), but has shape {tuple(edges.shape)}")
    check("weights", weights, (..., edges.shape[-1] - 1), like=edges)
    if not 0 <= padding < math.inf:
        raise ValueError(f"padding must be finite and not negative, but is {padding}")
    refuse_gradient(_CONSTANT, edges=edges, weights=weights)
    shape = broadcast(edges=edges.shape[:-1], weights=weights.shape[:-1])
    number, numbers = _checked_spacing(spacing, count, edges, "edges"), _quantiles(u, count, shape, edges)
    shape = broadcast(rays=shape, u=numbers.shape[:-1])
    edges, weights, numbers = (_rows(x, shape) for x in (edges, weights, numbers))
    drawn = edges.new_empty(len(edges), count + 1 + (edges.shape[1] if include_original else 0))
    arguments = edges, weights, number, float(padding), int(bool(include_original)), numbers, drawn
    launch(kernels("intervals", edges.dtype).resample, len(edges), edges.device, *arguments)
    return drawn.view(*shape, drawn.shape[1])


def median_depth(weights: Tensor, distances: Tensor) -> Tensor:
    """The distance of the first sample at which a ray's weights add up to a half, or else of its last sample.

    Differentiable in `distances`. It is a step function of `weights`, whose gradient is therefore zero.

    Args:
        weights, distances: Shape (..., N). Leading dimensions broadcast.

    Returns:
        Shape (...).
    """
    check("weights", weights, (..., "samples"))
    check("distances", distances, (..., "samples"), like=weights)
    if not 0 < weights.shape[-1] == distances.shape[-1]:
        found = f"{tuple(weights.shape)} and {tuple(distances.shape)}"
        raise ValueError(f"weights and distances must both have shape (..., N > 0), but have shapes {found}")
    shape = broadcast(weights=weights.shape[:-1], distances=distances.shape[:-1])
    weights, distances = _rows(weights, shape), _rows(distances, shape)
    indices = weights.new_empty(len(weights), dtype=torch.int64)
    launch(kernels("intervals", weights.dtype).median, len(weights), weights.device, weights.detach(), indices)
    flat = weights[:, :0].sum(1)  # Zero, and gives `weights` that gradient.
    return (distances.gather(1, indices[:, None])[:, 0] + flat).view(shape)
