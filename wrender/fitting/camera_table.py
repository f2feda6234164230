"""A dataset's cameras as tensors, so that the rays of one batch can come from all of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from wrender.model.camera import Camera, normalised
from wrender.model.lens import Lens, Lenses


class CameraTable:
    def __init__(self, cameras: Sequence[Camera], device: torch.device) -> None:
        self.poses = torch.stack([camera.to_world.detach() for camera in cameras]).to(device)
        self.intrinsics = torch.stack([camera.intrinsics.detach() for camera in cameras]).to(device)
        self.sizes = torch.tensor([(camera.width, camera.height) for camera in cameras], device=device)
        self._lenses = None
        if any(camera.lens for camera in cameras):
            # Counting the steps that the lenses need now saves every batch from waiting for the device to say so.
            lenses, line = Lenses.of([x.lens or Lens() for x in cameras], self.poses), torch.linspace(0, 1, 17)
            pixels = torch.cartesian_prod(line, line).to(device)[:, None] * self.sizes
            self._lenses = lenses._replace(steps=lenses.undistort(*normalised(self.intrinsics, pixels))[2])

    def aim(self, views: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Lenses | None]:
        """The arguments of `towards` and `rays_through`, for (..., B, 2) image positions in (B,) views."""
        lenses = None if self._lenses is None else self._lenses.take(views)
        return self.poses.index_select(0, views), self.intrinsics.index_select(0, views), pixels, lenses
