"""Volume rendering over packed samples: ray r owns samples `offsets[r]` to `offsets[r + 1]`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from wrender.ops._bridge import first_order, kernels, launch
from wrender.ops._checks import check, refuse_gradient, require
from wrender.ops._tracing import compiling

_MAX_WIDTH = 64  # Channels that a thread sums in its registers


def _checked_offsets(offsets: Tensor, per_sample: Tensor) -> Tensor:
    check("offsets", offsets, ("rays + 1",), like=per_sample, integer=True)
    problem = "offsets must rise from 0 to the number of samples" + ("" if compiling() else f", {len(per_sample)}")
    if len(offsets) == 0:
        raise ValueError(problem)
    valid = (offsets[0] == 0) & (offsets[-1] == len(per_sample)) & (offsets[1:] >= offsets[:-1]).all()
    if offsets.is_cuda:
        torch._assert_async(valid, problem)  # Reading the flag would stall the device.
    else:
        require(valid, problem)
    return offsets * valid if compiling() else offsets  # The compiler may run a kernel before the assertion.


def _per_ray(name: str, offsets: Tensor, per_sample: Tensor, *arguments: Any, width: int | None = None) -> None:
    kernel = getattr(kernels("compositing", per_sample.dtype, width), name)
    launch(kernel, len(offsets) - 1, offsets.device, offsets, per_sample, *arguments)


class _Weights(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, depths: Tensor, offsets: Tensor) -> Tensor:
        before, weights = depths.new_empty(depths.shape), depths.new_empty(depths.shape)
        _per_ray("depths_before", offsets, depths, before)
        launch(kernels("compositing", depths.dtype).weights, len(depths), depths.device, depths, before, weights)
        ctx.save_for_backward(depths, before, offsets, weights)
        return weights

    @staticmethod
    @first_order
    def backward(ctx: Any, d_weights: Tensor) -> tuple[Tensor, None]:
        depths, before, offsets, weights = ctx.saved_tensors
        d_depths, kernel = depths.new_empty(depths.shape), kernels("compositing", depths.dtype).weights_adjoint
        _per_ray("dimming", offsets, weights, d_weights, d_depths)
        launch(kernel, len(depths), depths.device, depths, before, d_weights, d_depths)
        return d_depths, None


def volume_weights(density: Tensor, lengths: Tensor, offsets: Tensor) -> Tensor:
    """The chance that a ray ends at each sample: w_i = (1 - exp(-σ_i δ_i)) exp(-Σ_{j<i} σ_j δ_j).

    Differentiable once in `density` and `lengths`, also where the density is zero or opaque.

    Args:
        density: σ, shape (N,).
        lengths: δ, shape (N,).
        offsets: Shape (R + 1,).
    """
    check("density", density, ("samples",))
    check("lengths", lengths, tuple(density.shape), like=density)
    offsets = _checked_offsets(offsets, density)
    return _Weights.apply((density * lengths).contiguous(), offsets)


class _Accumulate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, values: Tensor, offsets: Tensor) -> Tensor:
        ctx.save_for_backward(weights, values, offsets)
        sums = values.new_empty(len(offsets) - 1, values.shape[1])
        _per_ray("accumulate", offsets, weights, values, sums, width=values.shape[1])
        return sums

    @staticmethod
    @first_order
    def backward(ctx: Any, d_sums: Tensor) -> tuple[Tensor, Tensor, None]:
        weights, values, offsets = ctx.saved_tensors
        d_weights, d_values = weights.new_empty(weights.shape), values.new_empty(values.shape)
        _per_ray("accumulate_adjoint", offsets, weights, values, d_sums, d_weights, d_values, width=values.shape[1])
        return d_weights, d_values, None


def accumulate(weights: Tensor, values: Tensor | None, offsets: Tensor) -> Tensor:
    """Sum weighted values along each ray. Differentiable once in `weights` and `values`.

    Args:
        weights: Shape (N,).
        values: Shape (N, ...). `None` sums the weights alone, which gives each ray's alpha.
        offsets: Shape (R + 1,).

    Returns:
        Shape (R, ...).
    """
    check("weights", weights, ("samples",))
    values = weights.new_ones(()).expand(len(weights)) if values is None else values
    check("values", values, (len(weights), *getattr(values, "shape", ())[1:]), like=weights)
    offsets = _checked_offsets(offsets, weights)
    channels = values.reshape(len(weights), values.shape[1:].numel())
    if channels.shape[1] == 0:
        return values.new_zeros(len(offsets) - 1, *values.shape[1:])
    if channels.shape[1] <= _MAX_WIDTH:
        sums = _Accumulate.apply(weights, channels.contiguous(), offsets)
    else:
        sums = torch.cat(
            [_Accumulate.apply(weights, x.contiguous(), offsets) for x in channels.split(_MAX_WIDTH, 1)], 1
        )
    return sums.view(len(offsets) - 1, *values.shape[1:])


class Draws(NamedTuple):
    """K samples drawn from each of R rays."""

    indices: Tensor  # (R, K), into the packed samples; -1 where the ray has nothing to draw
    weights: Tensor  # (R, K); zero where the index is -1


def draw_samples(weights: Tensor, offsets: Tensor, u: Tensor, *, uniform_share: float = 0.01) -> Draws:
    """Draw K shading points on each ray, in proportion to their weights.

    `(draws.weights * values[draws.indices]).sum(1)` is an unbiased estimate of `accumulate(weights, values,
    offsets)`, and so is its gradient: a draw weighs w / (K p), with its probability p held constant.

    Args:
        weights: From `volume_weights`, shape (N,).
        offsets: Shape (R + 1,).
        u: Uniform numbers in [0, 1), shape (R, K).
        uniform_share: The share of draws spread evenly over a ray's samples. Without it, a sample of zero weight
            would never be drawn and never get its gradient, so it may be zero only for constant weights.
    """
    check("weights", weights, ("samples",))
    offsets = _checked_offsets(offsets, weights)
    check("u", u, (len(offsets) - 1, "K"), like=weights)
    if not 0 <= uniform_share <= 1:
        raise ValueError(f"uniform_share must be from 0 to 1, but is {uniform_share}")
    if uniform_share == 0:
        refuse_gradient("uniform_share=0 would leave it out where a weight is zero", weights=weights)
    indices, probabilities = offsets.new_empty(u.shape), u.new_empty(u.shape)
    _per_ray("draw", offsets, weights, uniform_share, u, indices, probabilities)
    then_zero = torch.cat([weights, weights.new_zeros(1)])
    return Draws(indices, then_zero[indices] / (probabilities * u.shape[1]))
