"""What a render returns, and the weighted sums that the integrators build it from."""

from typing import NamedTuple

import torch
from torch import Tensor

from wrender.io.color import over_white, to_srgb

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

    def encoded(self, name: str) -> Tensor:
        """The normal or a material layer as (H, W, 3) values from 0 to 1: albedo as sRGB, normals as (n + 1) / 2."""
        layer = getattr(self, name)
        if name == "normal":
            return (layer + 1) / 2
        return to_srgb(layer) if name == "albedo" else layer[..., None].expand_as(self.rgb)

    def shown(self, name: str) -> Tensor:
        """An encoded layer over white, or for "color" the picture itself, if it was rendered with `background=0`."""
        if name == "color":
            return over_white(self.rgb, self.alpha)
        return 1 + (self.encoded(name) - 1) * self.alpha[..., None]

    @staticmethod
    def of(sums: Tensor) -> "Layers":
        alpha = sums[..., ALPHA].contiguous()
        # Where the picture shows nothing, the gradient's paths may still find something, which must not count.
        share, length = (alpha > 0) / torch.where(alpha > 0, alpha, 1), sums[..., NORMAL].norm(dim=-1, keepdim=True)
        seen = length > torch.finfo(sums.dtype).tiny ** 0.5
        normal = sums[..., NORMAL] * (seen / torch.where(seen, length, 1))
        depth, roughness, metallic = (sums[..., column] * share for column in (DEPTH, ROUGHNESS, METALLIC))
        albedo = sums[..., ALBEDO] * share[..., None]
        return Layers(sums[..., RGB].contiguous(), alpha, depth, normal, albedo, roughness, metallic)
