"""Rays through the shell around a surface, weighted as in NeuS (Wang et al. 2021).

A ray gets past a point with the chance 1 / (1 + exp(h / width)). Unlike a plain density, that puts the outline and the
mean depth at h = 0 from every angle, and it is exact however far apart the samples lie.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.fitting.shape import Shape
from wrender.model.camera import Rays

_LAST_DEPTH = 400.0  # Optical, of the marched density; it is reached about six widths below the surface.
_SLIGHT = 2e-3  # A sample with less weight is not worth a colour.


class SoftRays(NamedTuple):
    """The N samples that matter on R rays, laid end to end."""

    offsets: Tensor  # (R + 1,)
    rays: Tensor  # (N,)
    distances: Tensor  # (N,)
    positions: Tensor  # (N, 3)
    weights: Tensor  # (N,)
    alpha: Tensor  # (R,), with the slight samples too

    def mean(self, values: Tensor) -> Tensor:
        """Of (N, C) values, on each ray."""
        total = ops.accumulate(self.weights, None, self.offsets)
        return ops.accumulate(self.weights, values, self.offsets) / (total[:, None] + 1e-6)

    def distortion(self, size: float) -> Tensor:
        """Mip-NeRF 360's loss, the mean over rays of Σ w_i w_j |t_i - t_j|, with distances as shares of `size`."""

        def before(values: Tensor) -> Tensor:
            sums = F.pad(values.double().cumsum(0), (1, 0))
            return (sums[:-1] - sums[self.offsets[self.rays]]).to(values)

        t, w = self.distances / size, self.weights
        return 2 * (w * (t * before(w) - before(w * t))).sum() / len(self.alpha)


def weigh(rays: Rays, offsets: Tensor, owners: Tensor, distances: Tensor, lengths: Tensor, z: Tensor) -> SoftRays:
    """From samples with z = h / width. Each closes an interval, and moves to the median of that interval's weight."""
    follows = F.pad(owners[1:] == owners[:-1], (1, 0))[: len(z)]
    stopped = F.softplus(z)
    weights = ops.volume_weights((stopped - stopped.roll(1) * follows).clamp_min(0), torch.ones_like(z), offsets)
    with torch.no_grad():
        kept = (weights > _SLIGHT).nonzero()[:, 0]
        first, last = torch.where(follows, z.roll(1), z - 2.5)[kept], z[kept]
        median = ((first.sigmoid() + last.sigmoid()) / 2).logit(1e-6)
        distances = distances[kept] - lengths[kept] * ((last - median) / (last - first).clamp_min(1e-3)).clamp(0, 1)
        owners = owners[kept]
        positions = torch.addcmul(rays.origins[owners], rays.directions[owners], distances[:, None])
    alpha = ops.accumulate(weights, None, offsets)
    return SoftRays(torch.searchsorted(kept, offsets), owners, distances, positions, weights[kept], alpha)


def march_shell(shape: Shape, width: float, rays: Rays) -> SoftRays:
    """Place the samples by the occupancy grid."""
    samples = ops.march(shape.shell(width), *rays, jitter=torch.rand_like(rays.origins[:, 0]), max_depth=_LAST_DEPTH)
    z = (samples.density * width).log()
    return weigh(rays, samples.offsets, samples.rays, samples.distances, samples.lengths, z)
