"""Latitude-longitude environment maps. `rotation` turns a map anticlockwise about +z, in radians."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.ops._bridge import first_order, kernels, launch
from wrender.ops._checks import check, refuse_gradient
from wrender.ops._tracing import cached_or_traced
from wrender.ops.disney import Directions

_UNIFORM_SHARE = 0.02  # A black texel gives no light, but it is still owed a gradient.


def _check_texels(texels: Tensor) -> None:
    check("texels", texels, ("height", "width", 3))
    if texels.numel() == 0:
        raise ValueError(f"texels must not be empty, but has shape {tuple(texels.shape)}")


def _angle(rotation: float) -> float:
    if isinstance(rotation, Tensor):
        refuse_gradient("it is a constant (rotate the directions instead)", rotation=rotation)
    return float(rotation)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, texels: Tensor, directions: Tensor, rotation: float) -> Tensor:
        uv, radiance = directions.new_empty(len(directions), 2), torch.empty_like(directions)
        kernel = kernels("lights", texels.dtype).lookup
        launch(kernel, len(uv), uv.device, texels, rotation, directions, uv, radiance)
        ctx.save_for_backward(texels, directions, uv)
        return radiance

    @staticmethod
    @first_order
    def backward(ctx: Any, d_radiance: Tensor) -> tuple[Tensor | None, ...]:
        texels, directions, uv = ctx.saved_tensors
        d_texels = d_directions = None
        if ctx.needs_input_grad[0]:
            d_texels = texels.new_zeros(texels.shape)
            launch(kernels("envmap", uv.dtype).texel_adjoint, (1, len(uv)), uv.device, uv, d_radiance, d_texels)
        if ctx.needs_input_grad[1]:
            d_directions, kernel = torch.empty_like(directions), kernels("lights", uv.dtype).direction_adjoint
            launch(kernel, len(uv), uv.device, texels, directions, uv, d_radiance, d_directions)
        return d_texels, d_directions, None


def envmap_lookup(texels: Tensor, directions: Tensor, *, rotation: float = 0.0) -> Tensor:
    """Interpolate an (H, W, 3) map towards `directions` of shape (..., 3). Differentiable once in both."""
    _check_texels(texels)
    check("directions", directions, (..., 3), like=texels)
    flat = directions.reshape(-1, 3).contiguous()
    return _Lookup.apply(texels.contiguous(), flat, _angle(rotation)).view(directions.shape)


class EnvDistribution(NamedTuple):
    """The chance of drawing each texel of a map."""

    rows: Tensor  # (H + 1,), cumulative
    columns: Tensor  # (H, W + 1), cumulative within each row


@cached_or_traced
def _bands(height: int, device: torch.device) -> Tensor:
    """Each row's share of the sphere."""
    bands = ((torch.arange(height, dtype=torch.float64, device=device) + 0.5) * math.pi / height).sin()
    return bands / bands.sum()


@torch.no_grad()
def envmap_distribution(texels: Tensor, *, above: float = 0.0) -> EnvDistribution:
    """Tabulate a distribution that follows the interpolated brightness of an (H, W, 3) map and is nowhere zero.

    It follows only what exceeds `above` times the mean brightness. Where the BRDF is sampled too, that leaves the
    broad light to it (Karlík et al. 2019).
    """
    _check_texels(texels)
    (height, width), texels, module = texels.shape[:2], texels.contiguous(), kernels("envmap", texels.dtype)
    bands, sums = _bands(height, texels.device), texels.new_empty(height, dtype=torch.float64)
    launch(module.sum_rows, height, texels.device, texels, sums)
    mean = sums @ bands / width
    levels, columns = torch.stack([above * mean, _UNIFORM_SHARE * mean + 1e-100]), texels.new_empty(height, width + 1)
    launch(module.tabulate_rows, height, texels.device, texels, levels, columns, sums)
    rows = F.pad((sums * bands).cumsum(0), (1, 0))
    return EnvDistribution((rows / rows[-1]).to(texels.dtype), columns)


def _run(kernel: str, distribution: EnvDistribution, rotation: float, given: Tensor, *tail: int) -> Tensor:
    edges = len(distribution.rows)
    check("distribution.columns", distribution.columns, (edges - 1, "width + 1"), like=distribution.rows)
    flat = given.reshape(-1, given.shape[-1]).contiguous()
    out = flat.new_empty(len(flat), *tail)
    found = getattr(kernels("lights", flat.dtype), kernel)
    launch(found, len(flat), flat.device, distribution._asdict(), _angle(rotation), flat, out)
    return out.view(given.shape[:-1] + tail)


def envmap_pdf(distribution: EnvDistribution, directions: Tensor, *, rotation: float = 0.0) -> Tensor:
    """The density of `envmap_sample` per steradian, shape (...)."""
    check("directions", directions, (..., 3), like=distribution.rows)
    return _run("density", distribution, rotation, directions)


def envmap_sample(distribution: EnvDistribution, u: Tensor, *, rotation: float = 0.0) -> Directions:
    """Draw directions towards the light, given uniform `u` of shape (..., 2)."""
    check("u", u, (..., 2), like=distribution.rows)
    wi = _run("sample", distribution, rotation, u, 3)
    return Directions(wi, envmap_pdf(distribution, wi, rotation=rotation))
