"""What a fit assumes about shape and materials where the photos leave them open. Each gives a loss for every point."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.fitting.glow import Glow
from wrender.fitting.shape import Shape
from wrender.model.materials import Material

_EIKONAL, _FLATNESS, _EVENNESS, _CALM = 3e-4, 8e-3, 8e-3, 1.5e-3  # Weights
_CREASE = 0.1  # Radians
_COLOR_EDGE = 0.035  # A distance in sRGB. It grows, since at first things must part, and at last be smooth.
_ACROSS_EDGES = 0.05  # What is left of the smoothness there
_SPREAD = 2.7
_ALBEDO, _GLOSS = 0.12, 0.03  # Weights
_ALBEDO_EDGE = 0.04  # A contrast


def _soft_abs(squared: Tensor, least: float = 0.01) -> Tensor:
    return (squared + least**2).sqrt()


def _forgiving(squared: Tensor, edge: float) -> Tensor:
    """Beyond `edge`, more costs less and less, so that one sharp change is cheaper than a gradual one."""
    return edge * (_soft_abs(squared) / edge).log1p()


def _sideways(normals: Tensor, least: float, spread: float, flatness: float = 1.0) -> Tensor:
    """Random steps along the surface, whose lengths are about `least` to exp(spread) times that."""
    step = least * (spread * torch.rand_like(normals[:, :1])).exp() * torch.randn_like(normals)
    return step - flatness * normals * torch.linalg.vecdot(step, normals)[:, None]


def sketch_prior(glow: Glow, here: Tensor, normals: Tensor, reach: float, smoothness: float) -> tuple[Tensor, Tensor]:
    """h is a depth, and its level sets bend little except at creases. Also gives their normals."""
    points = torch.stack([here, here + _sideways(normals, reach, 2.0, flatness=0.8)])
    slopes = ops.density_slope(glow.field(), points) * -glow.density.width
    steepness = slopes.norm(dim=-1, keepdim=True)
    derived, nearby = slopes / (steepness + 1e-2)
    bend = _forgiving((derived - nearby).square().sum(-1), _CREASE)
    return 1e-3 * (steepness[..., 0] - 1).square().mean(0) + 1.5e-2 * smoothness * bend, derived


def shape_prior(
    shape: Shape,
    color: Callable[[Tensor], Tensor],
    trust: Tensor,
    here: Tensor,
    normals: Tensor,
    reach: float,
    smoothness: float,
    progress: float,
) -> Tensor:
    """h is a depth, and the surface bends little and evenly, except at creases and where its colour changes.

    `color` gives the sRGB values at points, and `trust` says for each point, from 0 to 1, how much they mean.
    """
    step = _sideways(normals, reach, _SPREAD, flatness=0.8)
    close, deep = 1.2 * shape.unit * torch.randn_like(here), 4 * shape.unit * torch.randn_like(here[:, :1]) * normals
    points = here + torch.stack([0 * step, step, -step, close, deep])
    slopes = shape.slope(points)
    steepness = slopes.norm(dim=-1, keepdim=True)
    centre, ahead, behind, beside = directions = slopes[:4] / (steepness[:4] + 1e-2)
    with torch.no_grad():
        landed = torch.addcmul(points[:4], directions, shape.solid.depth(points[:4])[..., None], value=-1)
        colors = color(landed.flatten(0, 1)).view_as(landed)
        change = (colors[1:] - colors[0]).square().sum(-1)
        alike = _ACROSS_EDGES + 1 / (1 + trust.square() * change / (_COLOR_EDGE * 2.5**progress) ** 2)
    bends = (centre - torch.stack([ahead, F.normalize(ahead + behind, dim=-1), beside])).square().sum(-1)
    flat, even = _forgiving(bends[:2], _CREASE)
    smooth = smoothness * 0.4**progress * (_FLATNESS * flat * alike[0] + _EVENNESS * even * alike[0].minimum(alike[1]))
    eikonal = (steepness[..., 0] - 1).square()
    return _EIKONAL * (eikonal[:3].mean(0) + eikonal[4]) + smooth + _CALM * alike[2] * _soft_abs(bends[2], 0.1)


def material_prior(material: Material, here: Tensor, normals: Tensor, unit: float, smoothness: float) -> Tensor:
    """Materials vary little over two to nine units and, failing evidence, are fairly glossy dielectrics."""
    both = material(torch.cat([here, here + _sideways(normals, 2 * unit, 1.5)]))
    albedo, roughness, metallic = (x.unflatten(0, (2, -1)) for x in both[:3])
    # A ratio, or the prior would darken the albedo to shrink its differences
    logs = (albedo + 0.05 * (albedo.mean() + 1e-3)).log()
    contrast = _soft_abs((logs[0] - logs[1]).square()).mean(1)
    gloss = _soft_abs((roughness[0] - roughness[1]).square()) + _soft_abs((metallic[0] - metallic[1]).square())
    smooth = _ALBEDO * _ALBEDO_EDGE * (contrast / _ALBEDO_EDGE).log1p() + _GLOSS * gloss
    return smoothness * smooth + 5e-3 * (roughness[0] - 0.4).square() + 2e-3 * metallic[0] * (1.3 - metallic[0])
