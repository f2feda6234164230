"""Every pixel of every photo, for a fit that assumes no silhouettes."""

import zlib
from typing import NamedTuple

import torch
from torch import Tensor

from wrender.datasets.dataset import Dataset
from wrender.fitting.pixels import as_stored, checked_photo
from wrender.model.camera import rays_through, towards
from wrender.nerf import cone_radii


class RayBatch(NamedTuple):
    origins: Tensor  # (B, 3)
    directions: Tensor  # (B, 3), through the pixels' centres
    times: Tensor  # (B,)
    radii: Tensor  # (B,), of the pixels' cones at unit distance
    photo: Tensor  # (B, 4): sRGB values and their straight alpha


class AllPixels:
    """The photos, in 8 bytes a pixel. They may differ in size."""

    def __init__(self, data: Dataset, device: torch.device) -> None:
        cameras = [camera.to("cpu", torch.float32) for camera in data.cameras]
        starts = torch.tensor([0] + [camera.width * camera.height for camera in cameras]).cumsum(0)
        self._values = torch.empty(int(starts[-1]), 4, dtype=torch.float16, device=device)
        for view in range(len(data)):
            self._values[starts[view] : starts[view + 1]] = as_stored(checked_photo(data, view).reshape(-1, 4))
        self._values.clamp_(0, 1)  # A sigmoid reaches no further.
        poses = torch.stack([camera.to_world.detach() for camera in cameras])
        times = torch.tensor([camera.time for camera in cameras], dtype=torch.float32)
        self.poses, self.times, self._starts = poses.to(device), times.to(device), starts.to(device)
        self._intrinsics = torch.stack([camera.intrinsics.detach() for camera in cameras]).to(device)
        self._widths = torch.tensor([camera.width for camera in cameras], device=device)
        self._steps = torch.eye(2, device=device)[:, None]  # To the next pixel across, and down
        crc = zlib.crc32(times.numpy().data, zlib.crc32(poses.numpy().data))
        self.fingerprint = f"{len(self._values)} pixels, poses and times {crc:08x}"

    def draw(self, count: int) -> RayBatch:
        """Pixels drawn evenly from all the photos, with torch's generator."""
        chosen = torch.randint(len(self._values), (count,), device=self._values.device)
        views = torch.searchsorted(self._starts, chosen, right=True) - 1
        numbers, widths = chosen - self._starts[views], self._widths[views]
        centres = torch.stack([numbers % widths, numbers // widths], dim=1).float() + 0.5
        cameras = self.poses[views], self._intrinsics[views]
        ahead = towards(*cameras, centres)
        radii = cone_radii(ahead, *(towards(*cameras, centres + self._steps) - ahead))
        return RayBatch(*rays_through(*cameras, centres), self.times[views], radii, self._values[chosen].float())
