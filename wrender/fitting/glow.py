"""One box of a radiance field: a density that narrows from a fog to a shell, and the colour that it gives off."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import ops
from wrender.model.grids import ShellDensity, extent
from wrender.model.radiance import SHELL_DEPTH, RadianceField
from wrender.model.volume import Volume

_STRIDE = 1.5  # The marching step, in widths of the shell
_FAINT = 0.04  # A weight
_FEATURE_RATE = 2e-2
OCCUPANCY_STEPS = 100  # Between two prunings


class Glow(nn.Module):
    """A density and its radiance, with what it takes to train them.

    Args:
        density, features: Arguments of a `HashGrid` for each.
        allowed: The cells that may ever have density.
        widths: Of the shell, at first and at last.
        coarseness: A level moves the surface in proportion to this power of its cell. Coarse levels that move fast
            make a smooth shape, but their jitter blurs detail.
        gloss: See `RadianceField`. Unless masks hold the shape, a high one lets colours stand in for it.
    """

    allowed: Tensor
    clearance: Tensor

    def __init__(
        self,
        density: dict[str, Any],
        features: dict[str, Any],
        allowed: Tensor,
        widths: tuple[float, float],
        coarseness: float = 0.5,
        gloss: float = 1.0,
    ) -> None:
        super().__init__()
        self.radiance, self.widths = RadianceField(features, gloss=gloss), widths
        self.radiance.pass_colors()
        self.density = ShellDensity(density, allowed.shape, widths[0], _STRIDE * widths[0])
        finest = torch.tensor([max(resolution) for resolution in density["resolutions"]])
        self.density.amplitudes = extent(self.density.bounds) / 48 * (144 / finest) ** coarseness
        self.density.occupied = allowed.clone()
        self.register_buffer("allowed", allowed)
        self.register_buffer("clearance", ops.clearance(allowed), persistent=False)
        self.register_load_state_dict_post_hook(Glow._clear)

    def resampled(self, values: Tensor, level: int) -> Tensor:
        """An (X, Y, Z) grid over the box, at the corners of one of the density's levels."""
        corners = [n + 1 for n in self.density.grid.layout.resolutions[level]]
        return F.interpolate(values[None, None], corners, mode="trilinear", align_corners=True)

    def fill(self, depth: Tensor, level: int) -> None:
        """Start from this h, which is given at the corners of a dense level."""
        self.density.grid.level(level).copy_(depth.view(-1, 1) / self.density.amplitudes[level])

    def narrow(self, sharpness: float) -> None:
        first, last = self.widths
        self.density.width = last * (first / last) ** (1 - sharpness) ** 2
        self.density.step = _STRIDE * self.density.width

    def fade(self, share: float) -> None:
        """Shrink the density's finest level, so that what the photos do not ask for goes away."""
        if share:
            self.density.grid.level(len(self.density.amplitudes) - 1).mul_(1 - share)

    def field(self) -> ops.DensityField:
        return self.density.field(self.clearance)

    def prune(self) -> None:
        self.density.occupied = ops.occupancy(self.field(), self.allowed.shape) & self.allowed
        self._clear()

    def _clear(self, *_: Any) -> None:
        self.clearance = ops.clearance(self.density.occupied)

    def march(self, origins: Tensor, directions: Tensor) -> tuple[ops.Samples, Tensor]:
        """Samples at random places along the rays, and their weights."""
        jitter = torch.rand_like(origins[:, 0])
        samples = ops.march(self.field(), origins, directions, jitter=jitter, max_depth=SHELL_DEPTH)
        return samples, ops.volume_weights(samples.density, samples.lengths, samples.offsets)

    def srgb(self, samples: ops.Samples, weights: Tensor, directions: Tensor) -> Tensor:
        """Each ray's straight colour. Faint samples are played Russian roulette with."""
        chance = (weights.detach() / _FAINT).clamp_max(1)
        kept = (torch.rand_like(chance) < chance).nonzero()[:, 0]
        positions, weights, chance = (x.index_select(0, kept) for x in (samples.positions, weights, chance))
        features = self.radiance.mean_features(positions, weights / chance, torch.searchsorted(kept, samples.offsets))
        return self.radiance.srgb(features, self.radiance.normals(features).detach(), directions)

    def volume(self) -> Volume:
        return Volume(self.density, color=self.radiance)


def glow_groups(glows: Sequence[Glow], exposure: nn.Module, fading: float = 0.0) -> list[dict[str, Any]]:
    """For Adam. The features shrink by `fading` each step at the highest rate."""
    features = [glow.radiance.grid.table for glow in glows]
    others = [x for glow in glows for x in glow.parameters() if x is not glow.radiance.grid.table]
    return [
        {"params": features, "lr": _FEATURE_RATE, "weight_decay": fading / _FEATURE_RATE},
        {"params": others, "lr": 1e-2},
        {"params": list(exposure.parameters()), "lr": 3e-3},
    ]
