"""What a render returns, and the weighted sums that the integrators build it from."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.io.color import unpremultiply

# An integrator returns, for each pixel, one row of premultiplied values in these columns.
RGB, ALPHA, DEPTH, NORMAL, ALBEDO, ROUGHNESS, METALLIC = slice(0, 3), 3, 4, slice(5, 8), slice(8, 11), 11, 12
COLUMNS = 13


class Layers(NamedTuple):
    """A rendered picture. The last five describe the visible surface, and are zero where there is none."""

    rgb: Tensor  # (H, W, 3): the objects' linear radiance, plus (1 - alpha) times the background
    alpha: Tensor  # (H, W)
    depth: Tensor  # (H, W), the mean distance along the ray
    normal: Tensor  # (H, W, 3), of unit length, in the world's frame
    albedo: Tensor  # (H, W, 3)
    roughness: Tensor  # (H, W)
    metallic: Tensor  # (H, W)

    @staticmethod
    def of(sums: Tensor) -> "Layers":
        means = unpremultiply(sums, sums[..., ALPHA])
        normal = F.normalize(sums[..., NORMAL], dim=-1, eps=torch.finfo(sums.dtype).tiny ** 0.5)
        surface = means[..., DEPTH], normal, means[..., ALBEDO], means[..., ROUGHNESS], means[..., METALLIC]
        return Layers(*(x.contiguous() for x in (sums[..., RGB], sums[..., ALPHA], *surface)))
