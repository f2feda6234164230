"""A pixel's cone, cut into frustums, each of which is summed up as a Gaussian (Barron et al. 2021)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from wrender.ops._checks import broadcast, check


class Gaussians(NamedTuple):
    means: Tensor  # (..., 3)
    covariances: Tensor  # (..., 3, 3)

    @property
    def variances(self) -> Tensor:
        """Along the axes, shape (..., 3): all that `FrequencyEncoding` needs."""
        return self.covariances.diagonal(dim1=-2, dim2=-1)


def cone_radii(centres: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """The radii (...), at unit distance, of the cones that have the solid angles of pixels.

    A pixel is given by three (..., 3) vectors: from the camera to its centre, and along its two sides.
    """
    across, down = torch.broadcast_tensors(across, down)
    solid_angle = (torch.linalg.cross(across, down) * centres).sum(-1).abs() / centres.norm(dim=-1) ** 3
    return (solid_angle / math.pi).sqrt()


def cone_gaussians(origins: Tensor, directions: Tensor, edges: Tensor, radii: Tensor) -> Gaussians:
    """The exact mean and covariance of each frustum, with shapes (..., N, 3) and (..., N, 3, 3).

    Args:
        origins, directions: The cones' tips and unit axes, shape (..., 3).
        edges: Shape (..., N + 1).
        radii: Of the cones at unit distance, shape (...).
    """
    check("origins", origins, (..., 3))
    check("directions", directions, (..., 3), like=origins)
    check("edges", edges, (..., "intervals + 1"), like=origins)
    check("radii", radii, (...,), like=origins)
    broadcast(origins=origins.shape[:-1], directions=directions.shape[:-1], edges=edges.shape[:-1], radii=radii.shape)
    m, h = (edges[..., 1:] + edges[..., :-1]) / 2, edges.diff() / 2
    total = 3 * m**2 + h**2
    k = h**2 / torch.where(total > 0, total, 1)  # An empty interval at the tip is a point.
    axial = h**2 / 3 - 4 / 15 * k**2 * (12 * m**2 - h**2)
    radial = radii[..., None] ** 2 * (m**2 / 4 + h**2 * (5 / 12 - 4 / 15 * k))

    axes = directions[..., None, :]
    along = axes[..., :, None] * axes[..., None, :]
    aside = torch.eye(3, dtype=axes.dtype, device=axes.device) - along
    means = origins[..., None, :] + (m + 2 * m * k)[..., None] * axes
    return Gaussians(means, axial[..., None, None] * along + radial[..., None, None] * aside)
