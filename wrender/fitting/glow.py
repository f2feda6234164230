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
OCCUPANCY_STEPS = 100  # Between two prunings


class Glow(nn.Module):
    """A density and its radiance, with what it takes to train them.

    Args:
        density, features: Arguments of a `HashGrid` for each.
        allowed: The cells that may ever have density.
        widths: Of the shell, at first and at last.
    """

    allowed: Tensor
    clearance: Tensor

    def __init__(
        self, density: dict[str, Any], features: dict[str, Any], allowed: Tensor, widths: tuple[float, float]
    ) -> None:
        super().__init__()
        self.radiance, self.widths = RadianceField(features), widths
        self.density = ShellDensity(density, allowed.shape, widths[0], _STRIDE * widths[0])
        finest = torch.tensor([max(resolution) for resolution in density["resolutions"]])
        self.density.amplitudes = extent(self.density.bounds) / 32 * (64 / finest).sqrt()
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
        """Each ray's straight colour."""
        features = self.radiance.mean_features(samples, weights)
        return self.radiance.srgb(features, self.radiance.normals(features).detach(), directions)

    def volume(self) -> Volume:
        return Volume(self.density, color=self.radiance)


def glow_groups(glows: Sequence[Glow], exposure: nn.Module) -> list[dict[str, Any]]:
    """For Adam."""
    tables = [grid.table for glow in glows for grid in (glow.density.grid, glow.radiance.grid)]
    networks = [x for glow in glows for x in glow.radiance.parameters() if x is not glow.radiance.grid.table]
    return [
        {"params": tables, "lr": 1e-2},
        {"params": networks, "lr": 5e-3},
        {"params": list(exposure.parameters()), "lr": 3e-3},
    ]
