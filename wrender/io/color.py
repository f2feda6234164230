"""The sRGB transfer curve, continued above one, and straight against premultiplied alpha."""

import torch
from torch import Tensor


def to_srgb(linear: Tensor) -> Tensor:
    return torch.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear.clamp_min(0.0031308) ** (1 / 2.4) - 0.055)


def to_linear(srgb: Tensor) -> Tensor:
    return torch.where(srgb <= 0.04045, srgb / 12.92, ((srgb.clamp_min(0.04045) + 0.055) / 1.055) ** 2.4)


def unpremultiply(values: Tensor, alpha: Tensor) -> Tensor:
    """Divide (..., C) values by their (...) alpha, where it is not zero."""
    return values / torch.where(alpha > 0, alpha, 1)[..., None]


def over_white(rgb: Tensor, alpha: Tensor) -> Tensor:
    """Premultiplied linear colour as it is scored and shown: clamped, encoded as sRGB, then blended with white."""
    return torch.lerp(torch.ones_like(rgb), to_srgb(unpremultiply(rgb, alpha).clamp(0, 1)), alpha[..., None])
