"""How a soft rendering is compared with the photos, whose exposure and white balance may vary."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender.fitting.pixels import Batch, TrainingPixels
from wrender.io.color import to_linear, to_srgb


class Exposure(nn.Module):
    """A gain for each photo and channel, if the photos may differ in that. Their geometric mean is one."""

    def __init__(self, pixels: TrainingPixels) -> None:
        super().__init__()
        self.varies = pixels.uneven_exposure
        self.logs = nn.Parameter(torch.zeros(len(pixels.cameras.poses), 3), requires_grad=self.varies)

    def forward(self, linear: Tensor, batch: Batch) -> Tensor:
        """(..., B, 3) radiance as the batch's photos would record it."""
        return linear * (self.logs - self.logs.mean(0)).exp().index_select(0, batch.views) if self.varies else linear

    def srgb(self, srgb: Tensor, batch: Batch) -> Tensor:
        return to_srgb(self(to_linear(srgb), batch)) if self.varies else srgb


def photo_loss(
    batch: Batch, srgb: Tensor, alpha: Tensor, mask_weight: float, outlier: float = 0.025
) -> tuple[Tensor, Tensor]:
    """The colour and mask losses of straight (B, 3) colours and (B,) alphas; and each pixel's squared error.

    An error beyond `outlier` pulls no harder than that.
    """
    shown = torch.where(batch.srgb == 1, srgb.clamp_max(1), srgb)  # A clipped pixel is only a lower bound.
    behind = torch.rand_like(srgb)  # Against a fixed background, a hole could stand in for that colour.
    error = (shown - behind) * alpha[:, None] - (batch.srgb - behind) * batch.alpha[:, None]
    loss = 0.1 * (outlier / 0.025) ** 0.6 * F.smooth_l1_loss(error, torch.zeros_like(error), beta=outlier)
    return loss + mask_weight * F.smooth_l1_loss(alpha, batch.alpha, beta=0.2), error.detach().square().mean(1)
