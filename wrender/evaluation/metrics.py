"""TensoIR's metrics."""

import math

import torch
import torch.nn.functional as F
from skimage.metrics import structural_similarity
from torch import Tensor

_SSIM_WINDOW = 11


def psnr(mean_squared_error: Tensor | float) -> float:
    """In decibels, for values from 0 to 1. Equal pictures get 100, since JSON has no infinity."""
    return -10 * math.log10(max(float(mean_squared_error), 1e-10))


def ssim(picture: Tensor, truth: Tensor, valid: Tensor | None = None) -> float:
    """Wang et al.'s index for (H, W, 3) values from 0 to 1, with their Gaussian window; over the `valid` pixels."""
    if min(picture.shape[:2]) < _SSIM_WINDOW:
        raise ValueError(f"SSIM needs {_SSIM_WINDOW} pixels a side, but the pictures have {tuple(picture.shape[:2])}")
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    pair = picture.numpy(), truth.numpy()
    index = torch.from_numpy(structural_similarity(*pair, data_range=1, channel_axis=2, full=True, **window)[1])
    counted = torch.ones(picture.shape[:2], dtype=torch.bool) if valid is None else valid
    inner = (slice(_SSIM_WINDOW // 2, -(_SSIM_WINDOW // 2)),) * 2  # Where the window fits
    return float((index[inner][counted[inner]] if counted[inner].any() else index[counted]).double().mean())


def albedo_scale(predicted: Tensor, truth: Tensor) -> Tensor:
    """The median ratio of (N, 3) true to predicted albedos, for each channel."""
    return (truth / predicted.clamp_min(1e-6)).median(dim=0).values


def scored_albedo(albedo: Tensor, foreground: Tensor) -> Tensor:
    """Clamped, white outside the true foreground, and at gamma 2.2."""
    return torch.where(foreground[..., None], albedo.clamp(0, 1), 1) ** (1 / 2.2)


def scored_normal(normal: Tensor, alpha: Tensor) -> Tensor:
    """Blended towards +z where the picture is transparent."""
    return F.normalize(torch.lerp(normal.new_tensor([0, 0, 1]), normal, alpha[..., None]), dim=-1)


def angle_deg(a: Tensor, b: Tensor) -> Tensor:
    return torch.rad2deg(torch.atan2(torch.linalg.cross(a, b).norm(dim=-1), torch.linalg.vecdot(a, b)))
