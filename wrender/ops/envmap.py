"""Latitude-longitude environment maps. `rotation` turns a map anticlockwise about +z, in radians."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.ops._bridge import first_order, kernels, launch
from wrender.ops._checks import check, refuse_gradient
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
        module = kernels("lights", texels.dtype)
        d_texels = d_directions = None
        if ctx.needs_input_grad[0]:
            planes = texels.new_zeros(3, *texels.shape[:2])
            launch(module.texel_adjoint, (3, len(uv)), uv.device, uv, d_radiance, planes)
            d_texels = planes.permute(1, 2, 0)
        if ctx.needs_input_grad[1]:
            d_directions = torch.empty_like(directions)
            launch(module.direction_adjoint, len(uv), uv.device, texels, directions, uv, d_radiance, d_directions)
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


@torch.no_grad()
def envmap_distribution(texels: Tensor, *, above: float = 0.0) -> EnvDistribution:
    """Tabulate a distribution that follows the interpolated brightness of an (H, W, 3) map and is nowhere zero.

    It follows only what exceeds `above` times the mean brightness. Where the BRDF is sampled too, that leaves the
    broad light to it (Karlík et al. 2019).
    """
    _check_texels(texels)
    brightness = texels.abs().sum(-1).double()
    bands = ((torch.arange(len(texels)).to(brightness) + 0.5) * math.pi / len(texels)).sin()
    mean = brightness.mean(1) @ bands / bands.sum()
    weights = (brightness - above * mean).clamp_min(0) + _UNIFORM_SHARE * mean + 1e-100
    columns = F.pad(weights.cumsum(1), (1, 0))
    rows = F.pad((columns[:, -1] * bands).cumsum(0), (1, 0))
    return EnvDistribution((rows / rows[-1]).to(texels.dtype), (columns / columns[:, -1:]).to(texels.dtype))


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
