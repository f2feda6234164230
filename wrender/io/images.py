"""Image files. Tensors are linear with premultiplied alpha; PNG and JPEG files are sRGB with straight alpha."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import OpenImageIO as oiio
import torch
from torch import Tensor

from wrender.io.atomic import replacing
from wrender.io.color import to_linear, to_srgb, unpremultiply

MAX_PIXELS = 2**28
LINEAR_SUFFIXES = (".exr", ".hdr")
_ENCODED_SUFFIXES = (".png", ".jpg", ".jpeg")
_STRAIGHT_ALPHA = "oiio:UnassociatedAlpha"


class Header(NamedTuple):
    size: tuple[int, int]  # The width and height, as stored
    has_alpha: bool
    orientation: int  # EXIF's, from 1 to 8; see `upright`
    focal_35mm: int  # EXIF's focal length for a 35 mm film, or 0


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such image")
    with path.open("rb") as opened:
        if opened.read(4) == b"\x89PNG":
            with mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if data.rfind(b"IEND") < 0:
                    raise ValueError(f"{path}: the image is truncated")  # Before libpng prints a complaint of its own
    hints = oiio.ImageSpec()
    hints.attribute(_STRAIGHT_ALPHA, 1)
    file = oiio.ImageInput.open(str(path), hints)
    if file is None:
        raise ValueError(f"{path}: not a readable image ({' '.join(oiio.geterror().split())})")
    try:
        spec = file.spec()
        if spec.width * spec.height * spec.depth > MAX_PIXELS:
            raise ValueError(f"{path}: has {spec.width}×{spec.height} pixels, and the limit is {MAX_PIXELS}")
        yield file
    finally:
        file.close()


def read_header(path: Path) -> Header:
    """What a file says about its pixels, without reading them."""
    with _opened(path) as file:
        spec = file.spec()
        turn, focal = spec.get_int_attribute("Orientation", 1), spec.get_int_attribute("Exif:FocalLengthIn35mmFilm", 0)
        return Header((spec.width, spec.height), spec.nchannels not in (1, 3), turn if 1 <= turn <= 8 else 1, focal)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view of (H, W, ...) stored pixels as an EXIF orientation shows them. From 5 on, it swaps H and W."""
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def read_channels(path: Path) -> np.ndarray:
    """A file's values as they are stored, shape (H, W, 1 to 4): uint8, uint16 or float32."""
    with _opened(path) as file:
        spec = file.spec()
        stored = str(spec.format) if str(spec.format) in ("uint8", "uint16") else "float"
        pixels = file.read_image(0, 0, 0, min(spec.nchannels, 4), stored)
        if pixels is None or file.has_error:
            raise ValueError(f"{path}: the image is truncated or damaged ({' '.join(file.geterror().split())})")
    if stored == "float" and not np.isfinite(pixels).all():
        raise ValueError(f"{path}: the image holds a NaN or an infinity")
    return pixels


def read_stored(path: str | os.PathLike[str]) -> np.ndarray:
    """`read_channels`, with grey as three channels: shape (H, W, 3 or 4)."""
    pixels = read_channels(Path(path))
    return pixels if pixels.shape[2] > 2 else pixels[..., [0, 0, 0, 1][: pixels.shape[2] + 2]]


@cache
def _srgb_table(top: int) -> np.ndarray:
    return to_linear(torch.arange(top + 1, dtype=torch.float64) / top).float().numpy()


def decode(stored: np.ndarray, *, raw: bool = False) -> Tensor:
    """Turn the result of `read_stored` into linear, premultiplied values or, if `raw`, only scale it to [0, 1]."""
    if stored.dtype == np.float32:
        return torch.from_numpy(stored)
    top = np.iinfo(stored.dtype).max
    if raw:
        return torch.from_numpy(stored / np.float32(top))
    image = torch.from_numpy(_srgb_table(top).take(stored))
    if stored.shape[2] == 4:
        alpha = torch.from_numpy(stored[..., 3] / np.float32(top))
        image *= alpha[..., None]
        image[..., 3] = alpha
    return image


def read_image(path: str | os.PathLike[str], *, raw: bool = False) -> Tensor:
    """Read a PNG, JPEG, EXR or Radiance file as linear, premultiplied float32, shape (H, W, 3 or 4).

    With `raw`, the file holds data, such as normals: no transfer curve is undone and alpha is not applied.
    """
    return decode(read_stored(path), raw=raw)


def write_image(path: str | os.PathLike[str], image: Tensor, *, raw: bool = False) -> None:
    """Write a linear, premultiplied image of shape (H, W), (H, W, 3) or (H, W, 4), in the format its suffix names.

    EXR and Radiance files keep the values. PNG and JPEG files are clamped and encoded as 8-bit sRGB with straight
    alpha or, with `raw`, only clamped and rounded.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in LINEAR_SUFFIXES + _ENCODED_SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(LINEAR_SUFFIXES + _ENCODED_SUFFIXES)}")
    image = torch.as_tensor(image).detach().cpu().float()
    image = image[..., None] if image.ndim == 2 else image
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or image.numel() == 0:
        raise ValueError(f"image must have shape (H, W), (H, W, 3) or (H, W, 4), but has shape {tuple(image.shape)}")
    if image.shape[2] == 4 and suffix not in (".png", ".exr"):
        raise ValueError(f"{path}: this format has no alpha; write a PNG or an EXR, or pass three channels")
    if suffix == ".hdr":
        image = image.expand(-1, -1, 3)
    elif suffix in _ENCODED_SUFFIXES:
        if image.isnan().any():
            raise ValueError(f"{path}: the image holds a NaN, which this format cannot store")
        color, alpha = image[..., :3], image[..., 3:]
        if not raw:
            color = to_srgb(unpremultiply(color, alpha[..., 0]) if alpha.numel() else color)
        image = (torch.cat([color, alpha], dim=-1).clamp(0, 1) * 255).round().byte()

    pixels = image.contiguous().numpy()
    spec = oiio.ImageSpec(
        pixels.shape[1], pixels.shape[0], pixels.shape[2], "float" if suffix in LINEAR_SUFFIXES else "uint8"
    )
    if suffix == ".png":
        spec.attribute(_STRAIGHT_ALPHA, 1)
    with replacing(path) as temporary:
        file = oiio.ImageOutput.create(str(temporary))
        if not (file.open(str(temporary), spec) and file.write_image(pixels) and file.close()):
            raise OSError(f"{path}: could not be written ({file.geterror()})")
