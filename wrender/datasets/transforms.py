"""Captures that are listed in JSON: Blender-Synthetic, nerfstudio and instant-ngp."""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from wrender.datasets.finding import listed_path
from wrender.datasets.frames import Calibration, Capture, Focal, Frame
from wrender.datasets.parsing import as_points, blaming, check_count, lens_of, number, picture_size, pose, read_json
from wrender.io.mesh_ply import read_ply_points
from wrender.model.lens import Lens

_SPLITS = "train", "val", "test"
_NERFSTUDIO_KEYS = {"camera_model", "applied_transform", "ply_file_path", "distortion_params", "train_filenames"}
_MODELS = "SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV", "OPENCV_FISHEYE"
_OTHER_LENSES = "latlong", "equirectangular", "orthographic", "ftheta_p0"  # instant-ngp's keys
_TERMS = "k1", "k2", "k3", "k4", "p1", "p2", "k5", "k6"  # The first six in the order of `distortion_params`


def _focal(level: Mapping[str, Any], axis: str) -> Focal | None:
    if (key := f"{axis}_fov") in level:
        if not 0 < number(key, level[key]) < 180:
            raise ValueError(f"{key!r} must be in degrees, between 0 and 180, but is {level[key]}")
        return Focal.of_angle(math.radians(float(level[key])))
    if (key := f"fl_{axis}") in level:
        if number(key, level[key]) <= 0:
            raise ValueError(f"{key!r} must be positive, but is {level[key]}")
        return Focal(float(level[key]))
    return Focal.of_angle(number(key, level[key])) if (key := f"camera_angle_{axis}") in level else None


def _lens(values: Mapping[str, Any]) -> Lens | None:
    model = next((key for key in _OTHER_LENSES if values.get(key)), values.get("camera_model", "OPENCV"))
    if model not in _MODELS:
        raise ValueError(f"the camera model {model!r} is not supported; those that are: {', '.join(_MODELS)}")
    if values.get("is_fisheye", False) not in (True, False):
        raise ValueError(f"'is_fisheye' must be true or false, but is {values['is_fisheye']!r}")
    packed = values.get("distortion_params", [])
    if not isinstance(packed, list) or len(packed) not in (0, 6):
        raise ValueError(f"'distortion_params' must be k1, k2, k3, k4, p1 and p2, but is {packed!r}")
    given = {key: values[key] for key in _TERMS if key in values} | dict(zip(_TERMS, packed, strict=False))
    terms = {key: number(key, entry) for key, entry in given.items()}
    fisheye = model == "OPENCV_FISHEYE" or bool(values.get("is_fisheye"))
    return lens_of(terms, fisheye=fisheye, rational=model == "FULL_OPENCV" or any(map(terms.get, ("k5", "k6"))))


def _calibration(levels: Sequence[dict[str, Any]]) -> Calibration:
    """Of a frame and its file's top level, the first that gives a value wins."""
    values = ChainMap(*levels)
    focals = [(_focal(level, "x"), _focal(level, "y")) for level in levels]
    focal = next((pair for pair in focals if any(pair)), None)
    if focal is None:
        raise ValueError("'camera_angle_x' or 'fl_x' is missing")
    width, height, cx, cy = (number(key, values[key]) if key in values else None for key in ("w", "h", "cx", "cy"))
    size = None if width is None or height is None else picture_size(width, height)
    return Calibration(focal, (cx, cy), size, _lens(values))


def _time(entry: Any) -> float:
    if isinstance(entry, str):
        raise ValueError(f"'time' must be a finite number, but is {entry!r}")
    return number("time", entry)


def _frames(file: Path, content: dict[str, Any], top_wins: bool) -> list[Frame]:
    with blaming(file):
        if not isinstance(entries := content["frames"], list):
            raise ValueError("'frames' must be a list with at least one frame")
        check_count(len(entries))
    frames, timed = [], any(isinstance(entry, dict) and "time" in entry for entry in entries)
    for index, entry in enumerate(entries):
        with blaming(f"{file}, frame {index}"):
            if not isinstance(entry, dict):
                raise ValueError(f"must be a JSON object, but is {entry!r}")
            path, to_world = listed_path(file.parent, entry["file_path"]), pose(entry["transform_matrix"])
            calibration = _calibration([content, entry] if top_wins else [entry, content])
            keep = listed_path(file.parent, entry["mask_path"]) if entry.get("mask_path") else None
            frames.append(Frame(path, to_world, calibration, _time(entry["time"]) if timed else 0.0, keep=keep))
    return frames


def _named_split(file: Path, content: dict[str, Any], frames: list[Frame], split: str) -> list[Frame]:
    """By nerfstudio's lists. Testing falls back on the validation list, and a split without a list gets the rest."""
    lists, known = {}, {frame.path for frame in frames}
    for name in _SPLITS:
        with blaming(f"{file}, '{name}_filenames'"):
            lists[name] = {listed_path(file.parent, entry) for entry in content.get(f"{name}_filenames") or []}
            if unposed := lists[name] - known:
                raise ValueError(f"{min(unposed)} is not among the frames")
    rest = known.difference(*lists.values())
    chosen = {"train": lists["train"] or rest, "val": lists["val"], "test": lists["test"] or lists["val"] or rest}
    return [frame for frame in frames if frame.path in chosen.get(split, ())]


def _points(file: Path, content: dict[str, Any]) -> Tensor | None:
    """nerfstudio's sparse points. They are only a help, so a capture that was copied without them still opens."""
    with blaming(f"{file}, 'ply_file_path'"):
        if (
            not content.get("ply_file_path")
            or not (path := listed_path(file.parent, content["ply_file_path"])).is_file()
        ):
            return None
    with blaming(path):
        return as_points(read_ply_points(path))


def read_transforms(file: Path, split: str, *, is_split: bool) -> Capture:
    """A `transforms.json` or, if it `is_split`, a `transforms_<split>.json`."""
    content = read_json(file)
    nerfstudio = not _NERFSTUDIO_KEYS.isdisjoint(content)
    layout = "nerfstudio" if nerfstudio else "Blender-Synthetic" if is_split else "instant-ngp"
    frames = _frames(file, content, top_wins=nerfstudio)
    if not is_split and any(content.get(f"{name}_filenames") for name in _SPLITS):
        frames, is_split = _named_split(file, content, frames, split), True
    return Capture(layout, file.parent, frames, is_split, _points(file, content))
