"""Every pixel of every photo, for a fit that assumes no silhouettes."""

import zlib
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.datasets.dataset import Dataset
from wrender.fitting.camera_table import CameraTable
from wrender.fitting.pixels import stored_pixels
from wrender.fitting.streaming import PhotoStream, thinned
from wrender.model.camera import towards
from wrender.nerf import cone_radii


class RayBatch(NamedTuple):
    origins: Tensor  # (B, 3)
    directions: Tensor  # (B, 3), through the pixels' centres
    times: Tensor  # (B,)
    radii: Tensor  # (B,), of the pixels' cones at unit distance
    photo: Tensor  # (B, 4): sRGB values and their straight alpha


class AllPixels:
    """The pixels that are not ignored, in 12 bytes each; beyond `MAX_KEPT`, a random share of each photo's."""

    def __init__(self, data: Dataset, device: torch.device) -> None:
        cameras, stream = [camera.to("cpu", torch.float32) for camera in data.cameras], PhotoStream(data, 12)

        def read(view: int) -> tuple[Tensor, Tensor]:
            width, height, valid = cameras[view].width, cameras[view].height, data.mask(view)
            numbers = thinned(width * height, stream.most[view], seed=view)
            numbers = numbers if valid is None else numbers[valid.flatten()[numbers]]
            values = stored_pixels(data.photo(view), numbers % width, numbers // width)
            return numbers, values.clamp_(0, 1)  # A sigmoid reaches no further.

        numbers = torch.empty(sum(stream.most), dtype=torch.int32, device=device)  # Row by row, within each photo
        values, starts = torch.empty(len(numbers), 4, dtype=torch.float16, device=device), [0]
        for parts in stream.map(read):
            starts.append(starts[-1] + len(parts[0]))
            numbers[starts[-2] : starts[-1]], values[starts[-2] : starts[-1]] = parts
        if starts[-1] == 0:
            raise ValueError(f"{data.name(0)} and the other photos: their masks leave no pixel to train on")
        self._numbers, self._values = numbers[: starts[-1]], values[: starts[-1]]
        self._cameras, self._starts = CameraTable(cameras, device), torch.tensor(starts, device=device)
        times = torch.tensor([camera.time for camera in cameras], dtype=torch.float32)
        self.poses, self.times = self._cameras.poses, times.to(device)
        self._steps = torch.eye(3, 2, device=device).roll(1, 0)[:, None]  # Nowhere, to the next pixel across, and down
        crc = zlib.crc32(times.numpy().data, zlib.crc32(self.poses.cpu().numpy().data))
        self.fingerprint = f"{len(self._values)} pixels, poses and times {crc:08x}"

    def draw(self, count: int) -> RayBatch:
        """Pixels drawn evenly from all the photos, with torch's generator."""
        chosen = torch.randint(len(self._values), (count,), device=self._values.device)
        views = torch.searchsorted(self._starts, chosen, right=True) - 1
        numbers, widths = self._numbers[chosen], self._cameras.sizes[views, 0]
        centres = torch.stack([numbers % widths, numbers // widths], dim=1).float() + 0.5
        ahead, across, down = towards(*self._cameras.aim(views, centres + self._steps))
        origins, radii = self.poses[views, :3, 3], cone_radii(ahead, across - ahead, down - ahead)
        return RayBatch(origins, F.normalize(ahead, dim=-1), self.times[views], radii, self._values[chosen].float())
