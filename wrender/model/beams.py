"""What the integrators average over: a camera's pixels, or bare rays."""

from functools import cache, lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.model.camera import MAX_SIDE, Camera, Rays, towards

_KEPT_PIXELS = 2**16  # A larger picture's are not worth their memory.


def _pixels(width: int, height: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The (H, W, 2) top left corners, and the (H × W,) places along Morton's curve."""
    with torch.inference_mode(False):
        lines = (torch.arange(n, dtype=dtype, device=device) for n in (width, height))
        spread = _spread_bits(device)
        numbers = spread[:width] + 2 * spread[:height, None]
        return torch.stack(torch.meshgrid(*lines, indexing="xy"), dim=-1), numbers.flatten()


_kept_pixels = lru_cache(maxsize=8)(_pixels)


@cache
def _spread_bits(device: torch.device) -> Tensor:
    """Each number up to `MAX_SIDE`, with a zero put before each of its bits."""
    bits = torch.arange(MAX_SIDE.bit_length(), device=device)
    return ((torch.arange(MAX_SIDE + 1, device=device)[:, None] >> bits & 1) << 2 * bits).sum(1)


def _through_lens(camera: Camera, corners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's corner and sides, taking the lens to be linear within it. Its central ray is exact."""
    pose, intrinsics, lens = camera.to_world, camera.intrinsics, camera.lens_terms
    lines = (torch.arange(n + 1, dtype=pose.dtype, device=pose.device) for n in (camera.width, camera.height))
    mesh = towards(pose, intrinsics, torch.stack(torch.meshgrid(*lines, indexing="xy"), dim=-1), lens)
    falling, rising = mesh[1:, 1:] - mesh[:-1, :-1], mesh[:-1, 1:] - mesh[1:, :-1]
    centre = towards(pose, intrinsics, corners + 0.5, lens)
    return centre - falling / 2, (falling + rising) / 2, (falling - rising) / 2


class Beams(NamedTuple):
    """P bundles of rays. For u and v from 0 to 1, each holds the rays along `corner + u * across + v * down`."""

    frames: Tensor  # (P, 4, 3): origin, corner, across and down
    numbers: Tensor  # (P,), all different. Neighbours have close numbers: a picture's follow Morton's curve.

    @staticmethod
    def of_camera(camera: Camera, index: int = 0, *, edges: int | None = None) -> "Beams":
        """A beam for each pixel of the camera with this `index` in a batch, row by row.

        With `edges`, a flat beam for each line between pixels, or around them, that x (0) or y (1) crosses. Only
        a camera without a lens has those.
        """
        pose, width, height = camera.to_world, camera.width + (edges == 0), camera.height + (edges == 1)
        corners, numbers = (_kept_pixels if width * height <= _KEPT_PIXELS else _pixels)(
            width, height, pose.dtype, pose.device
        )
        if camera.lens is None:
            across, up = (pose[:3, :2] / camera.intrinsics[:2]).unbind(1)
            across, down = 0 * across if edges == 0 else across, 0 * up if edges == 1 else -up
            corner = towards(pose, camera.intrinsics, corners)
        else:
            corner, across, down = _through_lens(camera, corners)
        parts = torch.broadcast_tensors(camera.position, corner, across, down)
        return Beams(torch.stack(parts, dim=2).flatten(0, 1), numbers + (index << 32) if index else numbers)

    @staticmethod
    def of_rays(rays: Rays) -> "Beams":
        """From (P, 3) origins and directions."""
        still = torch.zeros_like(rays.origins)
        return Beams(torch.stack([*rays, still, still], dim=1), torch.arange(len(still), device=still.device))

    def rays(self, chosen: range, u: Tensor) -> Rays:
        """The rays at (len(chosen), S, 2) places in some beams, shape (len(chosen) * S, 3)."""
        origin, corner, across, down = self.frames[chosen.start : chosen.stop, None].unbind(2)
        directions = F.normalize(corner + u[..., :1] * across + u[..., 1:] * down, dim=-1)
        return Rays(origin.expand_as(directions).flatten(0, 1), directions.flatten(0, 1))
