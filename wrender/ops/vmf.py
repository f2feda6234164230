"""Mixtures of K von Mises-Fisher lobes, each with the density κ exp(κ μ·ω) / (4π sinh κ).

Both ops share the mixture's arguments: unit `means` of shape (..., K, 3), and `kappas` and `weights` of shape (..., K).
Neither may be negative, and κ may go from 0 to 10⁴ and beyond. Each mixture has M directions. Leading dimensions
broadcast.
"""

from typing import Any

import torch
from torch import Tensor

from wrender.ops._bridge import first_order, kernels, launch
from wrender.ops._checks import broadcast, check, require
from wrender.ops.disney import Directions

_MEMBERS = "means", "kappas", "weights"  # Of the kernels' `Mixtures`


def _gather(name: str, given: Tensor, width: int, *mixture: Tensor) -> tuple[torch.Size, list[Tensor]]:
    """The leading shape; and what is given, the means, kappas and weights, each with one leading dimension."""
    means, kappas, weights = mixture
    check(name, given, (..., "M", width))
    check("means", means, (..., "K", 3), like=given)
    check("kappas", kappas, (..., means.shape[-2]), like=given)
    check("weights", weights, (..., means.shape[-2]), like=given)
    if given.is_cpu:  # A GPU would have to be waited for.
        require((kappas >= 0).all() & (weights >= 0).all(), "kappas and weights must not be negative or NaN")
    leading = {name: given.shape[:-2], "means": means.shape[:-2], "kappas": kappas.shape[:-1]}
    shape = broadcast(**leading, weights=weights.shape[:-1])
    tails = given.shape[-2:], means.shape[-2:], kappas.shape[-1:], weights.shape[-1:]
    pairs = zip((given, *mixture), tails, strict=True)
    return shape, [x.expand(shape + tail).reshape(shape.numel(), *tail).contiguous() for x, tail in pairs]


def _run(kernel: str, given: Tensor, mixture: Any, *more: Any) -> None:
    struct = dict(zip(_MEMBERS, mixture, strict=True))
    launch(getattr(kernels("vmf", given.dtype), kernel), len(given), given.device, struct, given, *more)


class _Evaluate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, directions: Tensor, *mixture: Tensor) -> Tensor:
        ctx.save_for_backward(directions, *mixture)
        values = directions.new_empty(directions.shape[:2])
        _run("evaluate", directions, mixture, values)
        return values

    @staticmethod
    @first_order
    def backward(ctx: Any, d_values: Tensor) -> tuple[Tensor, ...]:
        directions, *mixture = ctx.saved_tensors
        d_directions = torch.empty_like(directions)
        d_mixture = {name: torch.empty_like(x) for name, x in zip(_MEMBERS, mixture, strict=True)}
        _run("evaluate_adjoint", directions, mixture, d_values, d_mixture, d_directions)
        return d_directions, *d_mixture.values()


def _normalised(weights: Tensor) -> Tensor:
    total = weights.sum(1, keepdim=True)
    if weights.is_cpu:
        require((total > 0).all(), "the weights of each mixture must have a positive sum")
    return weights / total


def vmf_mixture_pdf(directions: Tensor, means: Tensor, kappas: Tensor, weights: Tensor) -> Tensor:
    """The density per steradian at (..., M, 3) unit directions, shape (..., M). The weights are divided by their sum.

    Differentiable once in every argument.
    """
    shape, (flat, means, kappas, weights) = _gather("directions", directions, 3, means, kappas, weights)
    return _Evaluate.apply(flat, means, kappas, _normalised(weights)).view(*shape, flat.shape[1])


@torch.no_grad()
def vmf_mixture_sample(u: Tensor, means: Tensor, kappas: Tensor, weights: Tensor) -> Directions:
    """Draw (..., M, 3) directions, given uniform `u` of shape (..., M, 2). Their density is the whole mixture's."""
    shape, (u, means, kappas, weights) = _gather("u", u, 2, means, kappas, weights)
    mixture = means, kappas, _normalised(weights)
    chosen, draws = (u.new_empty(*u.shape[:2], 3) for _ in range(2))
    _run("choose_lobes", u, mixture, chosen, draws)
    wi, pdf = u.new_empty(u.shape[:2].numel(), 3), u.new_empty(u.shape[:2])
    launch(kernels("vmf", u.dtype).sample, len(wi), u.device, chosen.view(-1, 3), draws.view(-1, 3), wi)
    wi = wi.view(*u.shape[:2], 3)
    _run("evaluate", wi, mixture, pdf)
    return Directions(wi.view(*shape, u.shape[1], 3), pdf.view(*shape, u.shape[1]))
