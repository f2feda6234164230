"""Cameras without photos: a `transforms.json`, or nerfstudio's `camera_path.json`."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from wrender.datasets.layouts import _blaming, _field_of_view, _pose, _read_json, _time
from wrender.model.camera import Camera


class CameraPath(NamedTuple):
    cameras: list[Camera]
    fps: float | None = None


def _side(value: Any) -> int:
    if not math.isfinite(value):
        raise ValueError(f"the width and the height must be finite, but one is {value}")
    return round(value)


def _of_path(entry: dict[str, Any], content: dict[str, Any]) -> Camera:
    width, height = _side(content["render_width"]), _side(content["render_height"])
    # Its field of view is vertical.
    on_its_side = Camera.from_fov(_pose(entry["camera_to_world"]), float(entry["fov"]), height, width)
    camera = Camera(on_its_side.to_world, on_its_side.intrinsics[[1, 0, 3, 2]], width, height)
    return camera.at(_time(entry.get("render_time", 0)))


def _of_transforms(entry: dict[str, Any], size: int) -> Camera:
    pose, width, height = _pose(entry["transform_matrix"]), _side(entry.get("w", size)), _side(entry.get("h", size))
    if "fl_x" in entry and {"w", "h"} <= entry.keys():
        focal = entry["fl_x"]
        intrinsics = focal, entry.get("fl_y", focal), entry.get("cx", width / 2), entry.get("cy", height / 2)
        camera = Camera(pose, pose.new_tensor([float(x) for x in intrinsics]), width, height)
    elif "camera_angle_x" in entry:
        camera = Camera.from_fov(pose, _field_of_view(entry["camera_angle_x"]), width, height)
    else:
        raise ValueError("needs either 'camera_angle_x', or 'fl_x' with 'w' and 'h'")
    return camera.at(_time(entry.get("time", 0)))


def read_cameras(path: Path, size: int, most: int) -> CameraPath:
    """Up to `most` pinhole cameras, in the file's order. They are `size` pixels a side if the file gives no size."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such camera file")
    content, cameras = _read_json(path), []
    with _blaming(path):
        entries = content.get("camera_path", content.get("frames"))
        if not isinstance(entries, list) or not 1 <= len(entries) <= most:
            raise ValueError(f"must have a list of 1 to {most} cameras, named 'frames' or 'camera_path'")
        if (kind := content.get("camera_type", "perspective")) != "perspective":
            raise ValueError(f"'camera_type' must be perspective, but is {kind!r}")
        fps = float(content["fps"]) if "fps" in content else None
    for index, entry in enumerate(entries):
        with _blaming(f"{path}, frame {index}"):
            is_path = "camera_path" in content
            cameras.append(_of_path(entry, content) if is_path else _of_transforms(content | entry, size))
    return CameraPath(cameras, fps)
