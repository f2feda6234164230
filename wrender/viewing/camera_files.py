"""Cameras without photos: a `transforms.json`, or nerfstudio's `camera_path.json`."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from wrender.datasets.frames import Calibration, Focal
from wrender.datasets.parsing import blaming, number, picture_size, pose, read_json
from wrender.datasets.transforms import _NERFSTUDIO_KEYS, _calibration
from wrender.model.camera import Camera


class CameraPath(NamedTuple):
    cameras: list[Camera]
    fps: float | None = None


def _of_path(entry: dict[str, Any], content: dict[str, Any]) -> Camera:
    width, height = picture_size(*(number(key, content[key]) for key in ("render_width", "render_height")))
    vertical = Focal.of_angle(math.radians(number("fov", entry["fov"])))
    time = number("render_time", entry.get("render_time", 0))
    return Calibration((None, vertical)).camera(pose(entry["camera_to_world"]), (width, height), time)


def _of_transforms(entry: dict[str, Any], content: dict[str, Any], size: int) -> Camera:
    levels = [entry, content] if _NERFSTUDIO_KEYS.isdisjoint(content) else [content, entry]
    calibration = _calibration(levels)
    if calibration.size is None and not all(focal is None or focal.relative for focal in calibration.focal):
        raise ValueError("a focal length in pixels needs 'w' and 'h'")
    return calibration.camera(pose(entry["transform_matrix"]), (size, size), number("time", entry.get("time", 0)))


def read_cameras(path: Path, size: int, most: int) -> CameraPath:
    """Up to `most` cameras, in the file's order. They are `size` pixels a side if the file gives no size."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such camera file")
    content, cameras = read_json(path), []
    with blaming(path):
        entries = content.get("camera_path", content.get("frames"))
        if not isinstance(entries, list) or not 1 <= len(entries) <= most:
            raise ValueError(f"must have a list of 1 to {most} cameras, named 'frames' or 'camera_path'")
        if (kind := content.get("camera_type", "perspective")) != "perspective":
            raise ValueError(f"'camera_type' must be perspective, but is {kind!r}")
        fps = float(content["fps"]) if "fps" in content else None
    for index, entry in enumerate(entries):
        with blaming(f"{path}, frame {index}"):
            is_path = "camera_path" in content
            cameras.append(_of_path(entry, content) if is_path else _of_transforms(entry, content, size))
    return CameraPath(cameras, fps)
