"""The Disney-GGX BRDF of docs/conventions.md.

All three ops share their arguments. Directions are unit vectors of shape (..., 3) that point away from the surface:
`wo` to the viewer and `wi` to the light. `albedo` has shape (..., 3); `roughness`, `metallic` and `specular` are
numbers or have shape (...). Leading dimensions broadcast.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from wrender.ops._bridge import first_order, kernels, launch
from wrender.ops._checks import broadcast, check
from wrender.ops._tracing import constant, surely

_MEMBERS = ("normal", "wo", "albedo", "roughness", "metallic", "specular")  # Of the kernels' `Surfaces`


@constant
def _coat_table(dtype: torch.dtype, device: torch.device) -> Tensor:
    module = kernels("disney", dtype)
    table = torch.empty(module.TABLE_CELLS + 1, module.TABLE_CELLS + 2, dtype=dtype, device=device)
    launch(module.tabulate_coat, len(table), device, table)
    return table


def _gather(name: str, given: Tensor, width: int, *surface: Tensor | float) -> tuple[torch.Size, Tensor, list[Tensor]]:
    """Arrange the arguments as P surface points, with a (P, M, width) tensor of what is `given` at each.

    A surface that is constant along the last leading dimension is not copied for each of its directions.
    """
    check(name, given, (..., width))
    tensors = [x if isinstance(x, Tensor) else given.new_full((), x) for x in surface]
    tails = [(3,)] * 3 + [()] * 3
    leading = {}
    for member, tensor, tail in zip(_MEMBERS, tensors, tails, strict=True):
        check(member, tensor, (..., *tail), like=given)
        leading[member] = tensor.shape[: tensor.ndim - len(tail)]
    shape = broadcast(**leading, **{name: given.shape[:-1]})
    shared = len(shape) > 0 and all(surely(size == 1) for size in broadcast(**leading)[-1:])
    points = torch.Size((*shape[:-1], 1)) if shared else shape
    flat = [x.expand(points + tail).reshape(-1, *tail).contiguous() for x, tail in zip(tensors, tails, strict=True)]
    given = given.expand(*shape, width).reshape(points.numel(), shape[-1] if shared else 1, width)
    return shape, given.contiguous(), flat


def _run(module: str, kernel: str, given: Tensor, surface: Any, *outputs: Any) -> None:
    table, struct = _coat_table(given.dtype, given.device), dict(zip(_MEMBERS, surface, strict=True))
    launch(getattr(kernels(module, given.dtype), kernel), len(given), given.device, table, struct, given, *outputs)


class _Disney(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: str, wi: Tensor, *surface: Tensor) -> Tensor:
        ctx.kernel = kernel
        out = wi.new_empty(wi.shape if kernel == "evaluate" else wi.shape[:2])
        coats = [wi.new_empty(wi.shape[:2])] if kernel == "evaluate" else []
        _run("disney_ops", kernel, wi, surface, out, *coats)
        ctx.save_for_backward(wi, *surface, *coats)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        wi, *saved = ctx.saved_tensors
        surface, coats = saved[: len(_MEMBERS)], saved[len(_MEMBERS) :]
        d_surface = {name: torch.empty_like(x) for name, x in zip(_MEMBERS, surface, strict=True)}
        d_wi = torch.empty_like(wi)
        _run("disney_adjoint", ctx.kernel, wi, surface, d_out, d_surface, d_wi, *coats, *map(torch.empty_like, coats))
        return None, d_wi, *d_surface.values()


def disney_eval(
    normal: Tensor,
    wo: Tensor,
    wi: Tensor,
    albedo: Tensor,
    roughness: Tensor | float,
    metallic: Tensor | float = 0.0,
    specular: Tensor | float = 1.0,
) -> Tensor:
    """The BRDF, without the cosine, shape (..., 3). Zero below the horizon. Differentiable once in every argument."""
    shape, wi, surface = _gather("wi", wi, 3, normal, wo, albedo, roughness, metallic, specular)
    return _Disney.apply("evaluate", wi, *surface).view(*shape, 3)


def disney_pdf(
    normal: Tensor,
    wo: Tensor,
    wi: Tensor,
    albedo: Tensor,
    roughness: Tensor | float,
    metallic: Tensor | float = 0.0,
    specular: Tensor | float = 1.0,
) -> Tensor:
    """The density of `disney_sample` per steradian, shape (...). Differentiable once in every argument."""
    shape, wi, surface = _gather("wi", wi, 3, normal, wo, albedo, roughness, metallic, specular)
    return _Disney.apply("density", wi, *surface).view(shape)


class Directions(NamedTuple):
    """Drawn directions. Both members are constants, so `f(wi) / pdf` has an unbiased gradient through f alone."""

    wi: Tensor  # (..., 3)
    pdf: Tensor  # (...), per steradian


@torch.no_grad()
def disney_sample(
    normal: Tensor,
    wo: Tensor,
    u: Tensor,
    albedo: Tensor,
    roughness: Tensor | float,
    metallic: Tensor | float = 0.0,
    specular: Tensor | float = 1.0,
) -> Directions:
    """Draw directions from a mixture of the cosine lobe and GGX's visible normals, given uniform `u` of shape (..., 2).

    A direction below the horizon has density zero. Count it as a sample of value zero; do not draw again.
    """
    shape, u, surface = _gather("u", u, 2, normal, wo, albedo, roughness, metallic, specular)
    wi, pdf = u.new_empty(*u.shape[:2], 3), u.new_empty(u.shape[:2])
    _run("disney_ops", "sample", u, surface, wi, pdf)
    return Directions(wi.view(*shape, 3), pdf.view(shape))
