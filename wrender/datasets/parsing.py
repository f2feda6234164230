"""Values from the files of a capture, checked, and blamed on their file if they are wrong."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wrender.model.camera import MAX_SIDE
from wrender.model.lens import Lens

MAX_FRAMES, MAX_JSON_BYTES = 100_000, 2**28
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Report a malformed entry under the name of its file."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{place}: {error} is missing") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"{place}: {error}") from None


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object, which may hold comments as instant-ngp's do."""
    if (size := path.stat().st_size) > MAX_JSON_BYTES:
        raise ValueError(f"{path}: has {size} bytes, and the limit is {MAX_JSON_BYTES}")
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
        content = json.loads(_STRING_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON ({error})") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path}: must hold a JSON object")
    return content


def check_count(frames: int) -> None:
    if not 1 <= frames <= MAX_FRAMES:
        raise ValueError(f"must have at least one frame and at most {MAX_FRAMES}, but has {frames}")


def number(name: str, entry: Any) -> float:
    """A finite number, which may be written in quotes."""
    try:
        value = float(entry)
    except (TypeError, ValueError):
        value = np.nan
    if isinstance(entry, bool) or not abs(value) < 1e30:
        raise ValueError(f"{name!r} must be a finite number, but is {entry!r}")
    return value


def picture_size(width: float, height: float) -> tuple[int, int]:
    if not (1 <= width <= MAX_SIDE and 1 <= height <= MAX_SIDE):
        raise ValueError(f"the width and height must be from 1 to {MAX_SIDE}, but are {width:g} and {height:g}")
    return round(width), round(height)


def lens_of(terms: dict[str, float], *, fisheye: bool, rational: bool) -> Lens | None:
    """From OpenCV's names. Only in the `rational` model does k4 divide."""
    k = [terms.get(f"k{index}", 0.0) for index in range(1, 7)]
    tangential = terms.get("p1", 0.0), terms.get("p2", 0.0)
    lens = Lens(k[:3], tangential, k[3:], fisheye) if rational else Lens(k[:4], tangential, (), fisheye)
    return None if lens == Lens() else lens


def pose(entry: Any, *, opencv_axes: bool = False) -> Tensor:
    """A matrix from camera to world. With `opencv_axes`, its columns are right, down and forward."""
    try:
        numbers = np.array(entry.split(",") if isinstance(entry, str) else entry, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError("the pose must be a 4×4 matrix of numbers") from None
    if numbers.shape not in ((4, 4), (3, 4), (16,), (12,)):
        raise ValueError(f"the pose must be a 4×4 matrix, but has shape {numbers.shape}")
    if not np.isfinite(numbers).all():
        raise ValueError("the pose holds a NaN or an infinity")
    matrix = np.vstack([numbers.reshape(-1, 4), [0, 0, 0, 1]])[:4]
    if not np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-4):
        raise ValueError(f"the pose's last row must be 0, 0, 0, 1, but is {matrix[3].tolist()}; is it transposed?")
    scale = np.cbrt(np.linalg.det(matrix[:3, :3]))
    if scale <= 0 or not np.allclose(matrix[:3, :3] @ matrix[:3, :3].T / scale**2, np.eye(3), atol=0.02):
        raise ValueError("the pose's upper 3×3 block is not a rotation")
    matrix[:3, :3] /= [scale, -scale, -scale] if opencv_axes else scale
    return torch.from_numpy(matrix).float()


def as_points(positions: np.ndarray) -> Tensor | None:
    """The finite ones of (N, 3) positions, if there are any."""
    points = torch.from_numpy(positions).float().view(-1, 3)
    points = points[points.isfinite().all(1)]
    return points if len(points) else None


def chosen_lights(place: Path, asked: Sequence[str], known: Sequence[str]) -> list[str]:
    """The lights asked for, of those that a capture has; "all" stands for every one."""
    if unknown := [name for name in asked if name not in (*known, "all")]:
        raise ValueError(f"{place}: has no light {unknown[0]!r}; it has {', '.join(known) or 'none'}")
    return list(known if "all" in asked else dict.fromkeys(asked))
