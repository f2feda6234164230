"""Photos with their cameras."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import overload

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from wrender.io.images import decode
from wrender.model.camera import Camera


@dataclass(frozen=True)
class Dataset:
    """Photos and their cameras.

    Attributes:
        cameras: One for each photo.
        images: Linear, premultiplied RGBA, each of shape (H, W, 4). Alpha is the object's silhouette.
        paths: The photos' files, if they came from files.
        load_seconds: How long reading them took. `fit` counts this against its budget.
    """

    cameras: Sequence[Camera]
    images: Sequence[Tensor]
    paths: Sequence[Path] = ()
    load_seconds: float = field(default=0.0, repr=False)

    def __post_init__(self) -> None:
        if len(self.cameras) != len(self.images) or len(self.cameras) == 0:
            counts = f"{len(self.cameras)} cameras and {len(self.images)} images"
            raise ValueError(f"a dataset needs one camera for each image, and at least one, but has {counts}")

    def __len__(self) -> int:
        return len(self.cameras)

    def name(self, index: int) -> str:
        """What messages call a photo."""
        return str(self.paths[index]) if self.paths else f"images[{index}]"


def reduce(image: Tensor, camera: Camera) -> Tensor:
    """Average an (H, W, C) image down to a camera's size."""
    size = camera.height, camera.width
    return image if image.shape[:2] == size else F.adaptive_avg_pool2d(image.permute(2, 0, 1), size).permute(1, 2, 0)


def as_photo(stored: np.ndarray, camera: Camera) -> Tensor:
    """The result of `read_stored` as an RGBA photo of a camera's size."""
    image = decode(stored)
    return reduce(image if image.shape[2] == 4 else F.pad(image, (0, 1), value=1.0), camera)


class StoredPhotos(Sequence[Tensor]):
    """Photos kept as they were stored, in a quarter of the memory, and decoded when they are asked for."""

    def __init__(self, stored: Sequence[np.ndarray], cameras: Sequence[Camera]) -> None:
        self._stored, self._cameras = stored, cameras

    def __len__(self) -> int:
        return len(self._stored)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> "StoredPhotos": ...
    def __getitem__(self, index: int | slice) -> "Tensor | StoredPhotos":
        if isinstance(index, slice):
            return StoredPhotos(self._stored[index], self._cameras[index])
        return as_photo(self._stored[index], self._cameras[index])
