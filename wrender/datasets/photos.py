"""Photos and masks, read from their files when they are asked for."""

import functools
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
    if image.shape[:2] == (height, width):
        return image
    if image.shape[0] % height or image.shape[1] % width:
        return F.adaptive_avg_pool2d(image.permute(2, 0, 1), (height, width)).permute(1, 2, 0)
    return image.unflatten(0, (height, -1)).mean(1).unflatten(1, (width, -1)).mean(2)  # The same, but faster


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
        rows = 1 if height % camera.height else height // camera.height  # That a strip can average by itself
        smaller = torch.empty(height // rows, camera.width, 4, dtype=torch.float32)
        step = max(1, _STRIP // (width * rows))
        for index, part in enumerate(smaller.split(step)):
            part[:] = _pooled(self.at(slice(index * step * rows, (index + 1) * step * rows)), *part.shape[:2])
        return reduce(smaller, camera)


def as_photo(stored: np.ndarray, camera: Camera) -> Tensor:
    """The result of `read_stored` as an RGBA photo of a camera's size."""
    return Photo(stored).image(camera)


class ImageFile(NamedTuple):
    path: Path
    orientation: int = 1  # To apply, in EXIF's numbering


def _read_mask(file: ImageFile) -> np.ndarray:
    """(H, W) values as they are stored: the file's alpha if that varies, and else its brightest channel."""
    stored = read_channels(file.path)
    channels = [stored[..., channel] for channel in range(stored.shape[2])]
    if len(channels) % 2 == 0 and np.ptp(alpha := channels.pop()) > 0:
        channels = [alpha]
    values = np.ascontiguousarray(upright(functools.reduce(np.maximum, channels), file.orientation))
    return values > 127 if file.path.suffix.lower() in (".jpg", ".jpeg") else values  # A JPEG's edges ring.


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
        mask = _read_mask(self.silhouette)
        # A mask of labels holds only zeros and ones, whatever its type could hold.
        matte = torch.from_numpy(mask.astype(np.float32)) if mask.max() == 1 else decode(mask, raw=True)
        return Photo(stored, _pooled(matte.clamp_(0, 1)[..., None], *stored.shape[:2])[..., 0])

    def image(self) -> Tensor:
        return self._read().image(self.camera)

    def open(self) -> Photo:
        """At the camera's size."""
        return self._read() if self.size == (self.camera.width, self.camera.height) else Photo(self.image().numpy())

    def valid(self) -> Tensor:
        """A reduced pixel is ignored if any part of it is."""

        def touched(marked: np.ndarray) -> Tensor:
            mask = torch.from_numpy(marked)
            return mask if mask.shape == ignored.shape else reduce(mask[..., None].float(), self.camera)[..., 0] > 0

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
