"""Choose each step's pixels."""

from functools import cache

import torch
from torch import Tensor, nn

from wrender.fitting.pixels import Batch, TrainingPixels

_REFRESH_STEPS = 32
_PROCESSORS_A_BATCH, _MOST_BATCHES = 16, 8


@cache
def _batch_factor(device: torch.device) -> int:
    """A GPU spends a small batch on launching kernels, and the more so the more multiprocessors it has."""
    if device.type == "cpu":
        return 1
    processors = torch.cuda.get_device_properties(device).multi_processor_count
    return min(max(processors // _PROCESSORS_A_BATCH, 2), _MOST_BATCHES)


class PixelSampler(nn.Module):
    """Draws pixels from tiles in proportion to their recent root-mean-square error, raised to the power `focus`."""

    share: Tensor
    errors: Tensor
    news: Tensor  # Sums and counts of the errors reported since the last refresh
    cumulative: Tensor

    def __init__(self, pixels: TrainingPixels, focus: float, share: Tensor | None = None) -> None:
        """`share` weighs each tile besides."""
        super().__init__()
        self.pixels, self.focus = pixels, focus
        share = torch.ones_like(pixels.tile_views(), dtype=torch.float32) if share is None else share
        self.register_buffer("share", share, persistent=False)
        self.register_buffer("errors", torch.full_like(share, 0.01))
        self.register_buffer("news", share.new_zeros(2, len(share)))
        self.register_buffer("cumulative", torch.zeros_like(share, dtype=torch.float64))

    def _emphasis(self, errors: Tensor) -> Tensor:
        return (errors.clamp_min(0) + 1e-5) ** (self.focus / 2)

    def draw(self, step: int, count: int) -> Batch:
        """Stratified over the tiles, and so in the order they are stored in, which is kind to the caches."""
        if step % _REFRESH_STEPS == 0:
            self.errors = (2 * self.errors + self.news[0]) / (2 + self.news[1])
            self.news.zero_()
            self.cumulative = (self.share * self._emphasis(self.errors)).double().cumsum(0)
        device = self.cumulative.device
        count *= _batch_factor(device)
        u = (torch.arange(count, device=device) + torch.rand(count, device=device, dtype=torch.float64)) / count
        tiles = torch.searchsorted(self.cumulative, u * self.cumulative[-1], right=True)
        return self.pixels.pick(tiles.clamp_max(len(self.cumulative) - 1))

    def report(self, batch: Batch, squared_errors: Tensor) -> Tensor:
        """Note the batch's errors, and return an estimate of their mean without the emphasis."""
        self.news[0].index_add_(0, batch.tiles, squared_errors)
        self.news[1].index_add_(0, batch.tiles, torch.ones_like(squared_errors))
        weights = 1 / self._emphasis(self.errors[batch.tiles])
        return weights @ squared_errors / weights.sum()
