"""The Blender-Synthetic and TensoIR-Synthetic folder layouts."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class Frame(NamedTuple):
    path: Path
    to_world: Tensor
    fov_deg: float
    time: float = 0.0


@contextmanager
def _blaming(place: object) -> Iterator[None]:
    """Report a malformed entry under the name of its file."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{place}: {error} is missing") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{place}: {error}") from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON ({error})") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path}: must hold a JSON object")
    return content


def _pose(entry: Any) -> Tensor:
    try:
        numbers = np.array(entry.split(",") if isinstance(entry, str) else entry, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError("the pose must be a 4×4 matrix of numbers") from None
    if numbers.shape not in ((4, 4), (3, 4), (16,), (12,)):
        raise ValueError(f"the pose must be a 4×4 matrix, but has shape {numbers.shape}")
    if not np.isfinite(numbers).all():
        raise ValueError("the pose holds a NaN or an infinity")
    pose = np.vstack([numbers.reshape(-1, 4), [0, 0, 0, 1]])[:4]
    if not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-4):
        raise ValueError(f"the pose's last row must be 0, 0, 0, 1, but is {pose[3].tolist()}; is it transposed?")
    scale = np.cbrt(np.linalg.det(pose[:3, :3]))
    if scale <= 0 or not np.allclose(pose[:3, :3] @ pose[:3, :3].T / scale**2, np.eye(3), atol=0.02):
        raise ValueError("the pose's upper 3×3 block is not a rotation")
    pose[:3, :3] /= scale
    return torch.from_numpy(pose).float()


def _field_of_view(radians: Any) -> float:
    if not 0 < float(radians) < math.pi:
        raise ValueError(f"the camera angle must be in radians, between 0 and π, but is {radians}")
    return math.degrees(float(radians))


def _time(entry: Any) -> float:
    if isinstance(entry, bool) or not isinstance(entry, int | float) or not abs(entry) < 1e30:
        raise ValueError(f"'time' must be a finite number, but is {entry!r}")
    return float(entry)


def _blender_frames(file: Path) -> list[Frame]:
    content = _read_json(file)
    with _blaming(file):
        fov_deg, entries = _field_of_view(content["camera_angle_x"]), content["frames"]
        if not isinstance(entries, list) or not entries:
            raise ValueError("'frames' must be a list with at least one frame")
    frames, timed = [], any(isinstance(entry, dict) and "time" in entry for entry in entries)
    for index, entry in enumerate(entries):
        with _blaming(f"{file}, frame {index}"):
            path = file.parent / entry["file_path"].replace("\\", "/")
            if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".exr"):
                path = path.with_name(path.name + ".png")
            frames.append(Frame(path, _pose(entry["transform_matrix"]), fov_deg, _time(entry["time"]) if timed else 0))
    return frames


def _view_folders(root: Path, split: str) -> list[Path]:
    folders = [path for path in root.iterdir() if re.fullmatch(rf"{re.escape(split)}_\d+", path.name)]
    return sorted(folders, key=lambda path: int(path.name.rpartition("_")[2]))


def _tensoir_frames(root: Path, split: str) -> list[Frame]:
    """Every split takes the photo that has the name of the training photos."""
    example = (_view_folders(root, "train") or _view_folders(root, split))[0]
    names = [path.name for path in sorted(example.glob("rgba*.png"))]
    unrotated = [name for name in names if name.endswith("_000.png")] or names
    choices = [name for name in unrotated if name in ("rgba.png", "rgba_sunset_000.png")] or unrotated
    if not choices:
        raise FileNotFoundError(f"{example}: has no photo named rgba_<light>_000.png")
    if len(choices) > 1:
        raise ValueError(f"{example}: cannot tell which of {', '.join(choices)} is the training photo")
    frames = []
    for folder in _view_folders(root, split):
        metadata = _read_json(folder / "metadata.json")
        with _blaming(folder / "metadata.json"):
            pose, fov_deg = _pose(metadata["cam_transform_mat"]), _field_of_view(metadata["cam_angle_x"])
        frames.append(Frame(folder / choices[0], pose, fov_deg))
    return frames


def find_frames(root: Path, split: str) -> list[Frame]:
    """The photos of one split, in the order that the folder gives them."""
    if not root.is_dir():
        raise FileNotFoundError(f"{root}: no such dataset folder")
    if _view_folders(root, split):
        return _tensoir_frames(root, split)
    if (root / f"transforms_{split}.json").is_file():
        return _blender_frames(root / f"transforms_{split}.json")
    raise FileNotFoundError(
        f"{root}: has no {split} split; expected transforms_{split}.json (Blender-Synthetic) "
        f"or folders {split}_000, {split}_001, … (TensoIR-Synthetic)"
    )
