"""COLMAP's sparse models, binary and text, which pycolmap reads."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from wrender.datasets.finding import listed_path, natural_order
from wrender.datasets.frames import Calibration, Capture, Focal, Frame
from wrender.datasets.parsing import as_points, blaming, check_count, lens_of, number, picture_size, pose

_PINHOLES = "SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV"
_FISHEYES = "SIMPLE_FISHEYE", "FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "OPENCV_FISHEYE"
_REQUIRED = "cameras", "images", "points3D"
# Of a binary record: the bytes of its fixed start and, if a counted list follows, of each entry in that
_RECORDS = {"cameras": (40, 0), "images": (64, 24), "points3D": (43, 8), "rigs": (16, 0), "frames": (68, 0)}


@contextmanager
def quiet_pycolmap(needed_by: Path) -> Iterator[Any]:
    """The module, with its log silenced."""
    try:
        import pycolmap
    except ImportError as error:
        raise OSError(f"{needed_by}: needs pycolmap; install the extra wrender[colmap] ({error})") from None
    level, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, int(pycolmap.logging.FATAL)
    try:
        yield pycolmap
    finally:
        pycolmap.logging.minloglevel = level


def holds_model(folder: Path) -> bool:
    return (folder / "cameras.bin").is_file() or (folder / "cameras.txt").is_file()


def _check_counts(file: Path) -> None:
    """COLMAP trusts the counts in a binary file: it would allocate for them, and read on past the end."""
    start, entry = _RECORDS[file.stem]
    end, size = 8, file.stat().st_size
    if size >= end:
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
            (count,) = struct.unpack_from("<Q", data)
            if not entry or count * start > size:
                end += count * start
            else:
                for _ in range(count):
                    end = min(end + start, size)
                    end = (data.find(b"\0", end) + 1 or size) if file.stem == "images" else end  # Past its name
                    end += 8 + entry * int.from_bytes(data[end : end + 8], "little")
    _check_length(file, end)


def _check_length(file: Path, needed: int) -> None:
    if needed > (size := file.stat().st_size):
        raise ValueError(f"{file}: is truncated or damaged, since it counts more records than its {size} bytes hold")


def _plain_lines(file: Path) -> Iterator[str]:
    """The lines of a text file as COLMAP can read them: with whole sizes, and with names that hold no space."""
    names_next = True  # Each image has a line with its name, and then one with its observations.
    with file.open(encoding="utf-8-sig") as lines:
        for line in map(str.strip, lines):
            if line.startswith("#") or (not line and names_next):
                continue
            fields = line.split(maxsplit=9) if file.stem == "images" and names_next else line.split()
            if file.stem == "cameras" and len(fields) >= 4:
                fields[2:4] = map(str, picture_size(number("width", fields[2]), number("height", fields[3])))
            if file.stem == "images":
                fields[-1:] = map(quote, fields[-1:]) if names_next else fields[-1:]
                names_next = not names_next
            yield " ".join(fields) + "\n"
    yield "\n"  # An editor may have trimmed the last image's empty line.


def _read_model(folder: Path) -> tuple[Any, bool]:
    """The reconstruction, and whether it was text."""
    suffix = ".bin" if (folder / "cameras.bin").is_file() else ".txt"
    files = [file for name in _RECORDS if (file := folder / (name + suffix)).is_file()]
    if missing := [name + suffix for name in _REQUIRED if folder / (name + suffix) not in files]:
        raise FileNotFoundError(f"{folder}: the COLMAP model has no {missing[0]}")
    with quiet_pycolmap(folder) as pycolmap, TemporaryDirectory() as plain:
        for file in files:
            if suffix == ".bin":
                _check_counts(file)
            else:
                with blaming(file), (Path(plain) / file.name).open("w", encoding="utf-8") as copy:
                    copy.writelines(_plain_lines(file))
        model = pycolmap.Reconstruction()
        try:
            model.read_binary(folder) if suffix == ".bin" else model.read_text(plain)
        except (ValueError, LookupError, RuntimeError, MemoryError) as error:
            raise ValueError(f"{folder}: not a readable COLMAP model ({' '.join(str(error).split())})") from None
    if suffix == ".bin":  # Only now is it known how many parameters each camera has.
        _check_length(folder / "cameras.bin", 8 + sum(24 + 8 * len(x.params) for x in model.cameras.values()))
    return model, suffix == ".txt"


def _calibration(camera: Any) -> Calibration:
    if (model := camera.model.name) not in _PINHOLES + _FISHEYES:
        raise ValueError(f"the model {model} is not supported; those that are: {', '.join(_PINHOLES + _FISHEYES)}")
    names = ["k1" if name == "k" else name for name in camera.params_info.split(", ")]
    terms = {name: number(name, value) for name, value in zip(names, camera.params, strict=True)}
    focal = Focal(camera.focal_length_x), Focal(camera.focal_length_y)
    lens = lens_of(terms, fisheye=model in _FISHEYES, rational=model == "FULL_OPENCV")
    return Calibration(focal, (terms["cx"], terms["cy"]), picture_size(camera.width, camera.height), lens)


def read_colmap(folder: Path, root: Path, photos: Path) -> Capture:
    """The model in `folder`, whose names start from `photos`. Its frames come in the natural order of their names."""
    model, is_text = _read_model(folder)
    with blaming(folder):
        images = {(unquote(x.name) if is_text else x.name): x for x in model.images.values() if x.has_pose}
        check_count(len(images))
        if len(images) != model.num_reg_images():
            raise ValueError("gives one photo several poses, so they cannot be paired")
    frames = []
    for name in sorted(images, key=natural_order):
        with blaming(f"{folder}, image {name}"):
            to_world = pose(images[name].cam_from_world().inverse().matrix(), opencv_axes=True)
            frames.append(Frame(listed_path(photos, name), to_world, _calibration(images[name].camera)))
    points = as_points(np.array([point.xyz for _, point in sorted(model.points3D.items())]))
    return Capture(f"COLMAP {'text' if is_text else 'binary'}", root, frames, False, points)
