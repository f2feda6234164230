"""MP4 and GIF files, written a frame at a time."""

import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image
from torch import Tensor

from wrender.io.atomic import replacing
from wrender.io.extras import import_extra
from wrender.io.sheets import to_bytes

MAX_SIDE = 2**14  # H.264's limit
_MAX_FPS = {".mp4": 240, ".gif": 50}  # Browsers slow a faster GIF down.
_BT709, _SRGB, _LIMITED = 1, 13, 1  # Colour tags of ITU-T H.273, and FFmpeg's for the range


def is_video(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _MAX_FPS


def _write_gif(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    """Pillow's `save` would hold all frames in memory."""
    with path.open("wb") as file:
        for index, pixels in enumerate(frames):
            image = Image.fromarray(pixels).quantize()
            if index == 0:
                file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
            hundredths = round(100 * (index + 1) / fps) - round(100 * index / fps)
            file.writelines(GifImagePlugin.getdata(image, duration=10 * hundredths, include_color_table=True))
        file.write(b";")


def _write_mp4(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    av = import_extra("av", "video")
    # Players need 4:2:0 chroma, and so even sizes: the last row or column is repeated.
    even = (np.pad(x, [(0, x.shape[0] % 2), (0, x.shape[1] % 2), (0, 0)], mode="edge") for x in frames)
    first = next(even)
    with av.open(str(path.resolve()), "w", "mp4", {"movflags": "+faststart"}) as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), {"crf": "17"})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *first.shape[:2], "yuv420p"
        codec.colorspace, codec.color_primaries, codec.color_trc = _BT709, _BT709, _SRGB
        for pixels in chain([first], even):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            container.mux(
                stream.encode(frame.reformat(format="yuv420p", dst_colorspace=_BT709, dst_color_range=_LIMITED))
            )
        container.mux(stream.encode())


def _of_one_size(path: Path, frames: Iterable[Tensor]) -> Iterator[np.ndarray]:
    size = None
    for index, frame in enumerate(frames):
        size = size or tuple(frame.shape[:2])
        if frame.shape[:2] != size or max(size) > MAX_SIDE:
            found = f"{frame.shape[1]}×{frame.shape[0]}"
            raise ValueError(
                f"{path}: frames must have one size, up to {MAX_SIDE} a side, but frame {index} is {found}"
            )
        yield to_bytes(frame)
    if size is None:
        raise ValueError(f"{path}: a video needs at least one frame")


def write_video(path: str | os.PathLike[str], frames: Iterable[Tensor], fps: float) -> None:
    """Write (H, W, 3) display values from 0 to 1 as H.264 or as a GIF that loops, completely or not at all."""
    path = Path(path)
    if not is_video(path):
        raise ValueError(f"{path}: the name must end in one of {', '.join(_MAX_FPS)}")
    suffix = path.suffix.lower()
    if not 0.1 <= fps <= _MAX_FPS[suffix]:
        raise ValueError(f"{path}: fps must be from 0.1 to {_MAX_FPS[suffix]} in this format, but is {fps:g}")
    with replacing(path) as temporary:
        (_write_gif if suffix == ".gif" else _write_mp4)(temporary, _of_one_size(path, frames), fps)
