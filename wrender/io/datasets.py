"""Posed photos, from the Blender-Synthetic and TensoIR-Synthetic layouts."""

import json
import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.io.images import decode, read_stored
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


class _Photos(Sequence[Tensor]):
    """Photos kept as they were stored, in a quarter of the memory, and decoded when they are asked for."""

    def __init__(self, stored: Sequence[np.ndarray], cameras: Sequence[Camera]) -> None:
        self._stored, self._cameras = stored, cameras

    def __len__(self) -> int:
        return len(self._stored)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> "_Photos": ...
    def __getitem__(self, index: int | slice) -> "Tensor | _Photos":
        if isinstance(index, slice):
            return _Photos(self._stored[index], self._cameras[index])
        return as_photo(self._stored[index], self._cameras[index])


class _Frame(NamedTuple):
    path: Path
    to_world: Tensor
    fov_deg: float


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


def _blender_frames(file: Path) -> list[_Frame]:
    content = _read_json(file)
    with _blaming(file):
        fov_deg, entries = _field_of_view(content["camera_angle_x"]), content["frames"]
        if not isinstance(entries, list) or not entries:
            raise ValueError("'frames' must be a list with at least one frame")
    frames = []
    for index, entry in enumerate(entries):
        with _blaming(f"{file}, frame {index}"):
            path = file.parent / entry["file_path"].replace("\\", "/")
            if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".exr"):
                path = path.with_name(path.name + ".png")
            frames.append(_Frame(path, _pose(entry["transform_matrix"]), fov_deg))
    return frames


def _view_folders(root: Path, split: str) -> list[Path]:
    folders = [path for path in root.iterdir() if re.fullmatch(rf"{re.escape(split)}_\d+", path.name)]
    return sorted(folders, key=lambda path: int(path.name.rpartition("_")[2]))


def _tensoir_frames(root: Path, split: str) -> list[_Frame]:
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
        frames.append(_Frame(folder / choices[0], pose, fov_deg))
    return frames


def _frames(root: Path, split: str) -> list[_Frame]:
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


def load_dataset(path: str | os.PathLike[str], split: str = "train", downscale: int = 1) -> Dataset:
    """Read one split of a Blender-Synthetic or TensoIR-Synthetic folder, keeping the order of its frames.

    Args:
        path: The folder.
        split: "train", "val" or "test".
        downscale: Divide the photos' width and height by this.
    """
    start = time.monotonic()
    if not 1 <= downscale < math.inf:
        raise ValueError(f"downscale must be at least 1, but is {downscale}")
    frames = _frames(Path(path), split)
    paths = [frame.path for frame in frames]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        stored = list(pool.map(read_stored, paths))
    cameras = []
    for frame, (height, width, _) in zip(frames, (pixels.shape for pixels in stored), strict=True):
        if downscale > min(height, width):
            raise ValueError(f"{frame.path}: downscale {downscale} leaves nothing of its {width}×{height} pixels")
        camera = Camera.from_fov(frame.to_world, frame.fov_deg, width, height)
        cameras.append(camera.resized(int(width / downscale), int(height / downscale)))
    return Dataset(cameras, _Photos(stored, cameras), paths, time.monotonic() - start)
