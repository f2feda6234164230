"""Photos and masks, read from their files when they are asked for."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.io.images import decode, read_channels, read_stored, upright
from wrender.model.camera import Camera

_STRIP = 2**17  # Pixels decoded at a time, which stay in the processor's cache


def _pooled(image: Tensor, height: int, width: int) -> Tensor:
    size = height, width
    return image if image.shape[:2] == size else F.adaptive_avg_pool2d(image.permute(2, 0, 1), size).permute(1, 2, 0)


def reduce(image: Tensor, camera: Camera) -> Tensor:
    """Average an (H, W, C) image down to a camera's size."""
    return _pooled(image, camera.height, camera.width)


class Photo(NamedTuple):
    """A photo in the form that its file has, of which only the parts in use are decoded."""

    stored: np.ndarray  # (H, W, 3 or 4), as `read_stored` gives it
    matte: Tensor | None = None  # (H, W), a silhouette from another file

    def at(self, rows: np.ndarray | slice, columns: np.ndarray | slice = slice(None)) -> Tensor:
        """Linear, premultiplied RGBA, for two slices or for two indices of two dimensions."""
        image = decode(np.ascontiguousarray(self.stored[rows, columns]))
        image = image if image.shape[2] == 4 else F.pad(image, (0, 1), value=1.0)
        return image if self.matte is None else image * self.matte[rows, columns][..., None]

    def alpha(self) -> Tensor | None:
        """Shape (H, W), unless the photo has none."""
        if self.stored.shape[2] == 3:
            return self.matte
        alpha = decode(np.ascontiguousarray(self.stored[..., 3]), raw=True)
        return alpha if self.matte is None else alpha * self.matte

    def image(self, camera: Camera) -> Tensor:
        """The whole photo at a camera's size. It is never held in floating point at a larger one."""
        height, width = self.stored.shape[:2]
        step, narrowed = max(1, _STRIP // width), torch.empty(height, camera.width, 4, dtype=torch.float32)
        for row in range(0, height, step):
            strip = self.at(slice(row, row + step))
            narrowed[row : row + step] = _pooled(strip, len(strip), camera.width)
        return reduce(narrowed, camera)


def as_photo(stored: np.ndarray, camera: Camera) -> Tensor:
    """The result of `read_stored` as an RGBA photo of a camera's size."""
    return Photo(stored).image(camera)


class ImageFile(NamedTuple):
    path: Path
    orientation: int = 1  # To apply, in EXIF's numbering


def _read_mask(file: ImageFile) -> Tensor:
    """(H, W) values from 0 to 1: the file's alpha if that varies, and else its brightest channel."""
    stored = read_channels(file.path)
    channels = [stored[..., channel] for channel in range(stored.shape[2])]
    if len(channels) % 2 == 0 and np.ptp(alpha := channels.pop()) > 0:
        channels = [alpha]
    values = np.ascontiguousarray(upright(np.maximum.reduce(channels), file.orientation))
    if file.path.suffix.lower() in (".jpg", ".jpeg"):  # Its edges ring.
        return torch.from_numpy(values > 127).float()
    # A mask of labels holds only zeros and ones, whatever its type could hold.
    return torch.from_numpy(values.astype(np.float32)) if values.max() == 1 else decode(values, raw=True).clamp(0, 1)


class PhotoFile(NamedTuple):
    """Where one photo and its masks are."""

    camera: Camera  # Of the size to give it at
    file: ImageFile
    size: tuple[int, int]  # The file's width and height, once it is turned
    has_alpha: bool
    silhouette: ImageFile | None = None  # White on the object
    keep: ImageFile | None = None  # Black on the pixels to ignore
    drop: ImageFile | None = None  # Not black on the pixels to ignore, unless they lie in `silhouette`

    def _read(self) -> Photo:
        stored = upright(read_stored(self.file.path), self.file.orientation)
        if stored.shape[1::-1] != self.size:
            raise ValueError(f"{self.file.path}: its size has changed since the dataset was loaded")
        if self.silhouette is None:
            return Photo(stored)
        return Photo(stored, _pooled(_read_mask(self.silhouette)[..., None], *stored.shape[:2])[..., 0])

    def image(self) -> Tensor:
        return self._read().image(self.camera)

    def open(self) -> Photo:
        """At the camera's size."""
        return self._read() if self.size == (self.camera.width, self.camera.height) else Photo(self.image().numpy())

    def valid(self) -> Tensor:
        """A reduced pixel is ignored if any part of it is."""

        def touched(marked: Tensor) -> Tensor:
            return reduce(marked[..., None].float(), self.camera)[..., 0] > 0

        ignored = torch.zeros(self.camera.height, self.camera.width, dtype=torch.bool)
        if self.drop is not None:
            ignored |= touched(_read_mask(self.drop) > 0)
            if self.silhouette is not None:
                ignored &= ~touched(_read_mask(self.silhouette) > 0)
        if self.keep is not None:
            ignored |= touched(_read_mask(self.keep) == 0)
        return ~ignored


class FromFiles(Sequence[Tensor]):
    """Something about each photo, which is read anew whenever it is asked for."""

    def __init__(self, files: Sequence[PhotoFile], read: Callable[[PhotoFile], Tensor]) -> None:
        self.files, self._read = files, read

    def __len__(self) -> int:
        return len(self.files)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> "FromFiles": ...
    def __getitem__(self, index: int | slice) -> "Tensor | FromFiles":
        return FromFiles(self.files[index], self._read) if isinstance(index, slice) else self._read(self.files[index])
