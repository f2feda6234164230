"""The physical rendering of a fit: where it shades, the surface there, and how it is compared with the photos."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.fitting.pixels import Batch
from wrender.fitting.surface_stage import SurfaceStage
from wrender.fitting.world import Surface, World, facing
from wrender.io.color import to_linear
from wrender.model.camera import Rays
from wrender.ops.marching import solid_slope

_SHADING_PULL = 0.5  # The share of the normals' gradient that reaches the shape


def _without_outliers(vectors: Tensor) -> Tensor:
    """Shorten (N, 3) vectors to at most twice their mean length."""
    lengths = vectors.norm(dim=1, keepdim=True)
    return vectors * (2 * lengths.mean() / (lengths + 1e-30)).clamp_max(1)


class Phase(NamedTuple):
    """What the schedule says for one step."""

    width: float  # Of the shell
    credit: float  # From 0 to 1, how far the physical rendering may teach the shape and the cache
    blur: float  # Added to the roughness, so that reflections lead the normals from afar


class Points(NamedTuple):
    """Where R rays are shaded."""

    rays: Tensor  # (N,)
    positions: Tensor  # (N, 3)
    weights: Tensor  # (N,); they add up to one on a ray that has any


@torch.no_grad()
def shading_points(geometry: SurfaceStage, world: World, rays: Rays, width: float) -> Points:
    numbers = torch.arange(len(rays.origins), device=rays.origins.device)
    if geometry.options.shading == "crossing":
        distance = world.intersect(*rays, torch.rand_like(rays.origins[:, :2]))[0]
        positions = torch.addcmul(*rays, distance.nan_to_num(posinf=0)[:, None])
        return Points(numbers, positions, distance.isfinite().to(positions))
    soft = geometry.soft_rays(rays, width)[0]
    total = ops.accumulate(soft.weights, None, soft.offsets)
    if geometry.options.shading == "all" or len(soft.weights) == 0:
        return Points(soft.rays, soft.positions, soft.weights / total[soft.rays])
    draws = ops.draw_samples(soft.weights, soft.offsets, torch.rand_like(total[:, None]), uniform_share=0)
    return Points(numbers, soft.positions[draws.indices[:, 0]], (total > 0).to(total))


def surface_at(geometry: SurfaceStage, world: World, positions: Tensor, directions: Tensor, phase: Phase) -> Surface:
    shape, material = geometry.shape, world.volumes[0].material
    assert material is not None
    with torch.no_grad():
        slope = solid_slope(world.fields[0], positions) * shape.solid.width
        normals, above = -F.normalize(slope, dim=-1), positions
        if geometry.options.shading != "crossing":
            above = torch.addcmul(positions, normals, shape.solid.depth(positions)[:, None])
        origins = ops.leave_shell(world.fields[0], above, normals)
    pull = geometry.options.joint * _SHADING_PULL * phase.credit
    if pull and torch.is_grad_enabled():
        # Monte Carlo noise would roughen the surface. So the shading moves it only over several units at once,
        # and a glint counts for no more than twice the usual. This alters the gradient on purpose.
        broad = shape.broad_slope(positions)
        normals = -F.normalize(slope + (broad - broad.detach()), dim=-1)
        normals.register_hook(lambda gradient: pull * _without_outliers(gradient))
    finish = material(positions)
    finish = finish._replace(roughness=(finish.roughness.square() + phase.blur**2).sqrt().clamp_max(1))
    return Surface(origins, facing(normals, -directions), -directions, finish)


def compare(batch: Batch, renders: Tensor, cached: Tensor, tie: float) -> tuple[Tensor, Tensor]:
    """Each pixel's loss and squared sRGB error, from two independent renders and the cache's colour.

    `tie` is the weight of the consistency loss.
    """
    target, clipped = to_linear(batch.srgb), batch.srgb == 1
    brightness, residuals = (cached.detach() + target) / 2 + 0.02, renders.detach() - target
    # A clipped pixel is only a lower bound. A noisy render falls below it even if its mean does not, so the cache
    # learns that mean, and decides.
    consistency = tie * (cached - renders.detach().mean(0)).square() * clipped
    bounded = residuals.clamp_max(0.3) * (cached < 1) if tie else residuals.clamp_max(0)
    residuals = torch.where(clipped, bounded, residuals)
    # Each render is weighed by the other's residual: the square of one would also count its variance, and so
    # favour dark, rough materials.
    loss = (((renders - target) * residuals.flip(0)).sum(0) + consistency) / brightness
    return loss.mean(1), (residuals.prod(0) * (0.44 * brightness**-0.583).square()).mean(1)
