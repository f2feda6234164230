"""The OpenIllumination layout: fixed cameras, and a folder of photos for each pattern of lamps."""

from collections.abc import Sequence
from pathlib import Path

from wrender.datasets.finding import listed_path
from wrender.datasets.frames import Calibration, Capture, Focal, Frame
from wrender.datasets.parsing import blaming, check_count, chosen_lights, number, pose, read_json

_ALL_LAMPS = "013"  # The pattern that is usually trained on


def _patterns(folder: Path, asked: Sequence[str]) -> list[str]:
    known = sorted(path.parent.name for path in folder.glob("[!.]*/raw_undistorted"))
    usual = known if len(known) == 1 else [_ALL_LAMPS]
    return chosen_lights(folder, [name.zfill(3) if name.isdigit() else name for name in asked] or usual, known)


def read_open_illumination(root: Path, split: str, lights: Sequence[str]) -> Capture:
    """Training photos show the object with its support. The other splits show the object, and ignore the support."""
    file, patterns = root / "output" / f"transforms_{split}.json", _patterns(root / "Lights", lights)
    content = read_json(file)
    with blaming(file):
        if not isinstance(entries := content["frames"], dict):
            raise ValueError("'frames' must be an object with an entry for each camera")
        check_count(len(entries) * len(patterns))
    masks = [folder for name in ("com_masks", "obj_masks") if (folder := file.with_name(name)).is_dir()]
    masks = masks[:1] if split == "train" else masks[::-1]
    frames = []
    for light, pattern in enumerate(patterns):
        for key, entry in entries.items():
            with blaming(f"{file}, frame {key}"):
                name = listed_path(root, entry["file_path"]).name
                focal = Focal.of_angle(number("camera_angle_x", entry["camera_angle_x"]))
                to_world = pose(entry["transform_matrix"], opencv_axes=True)
            silhouette, support, *_ = [*(folder / name for folder in masks), None, None]
            path = root / "Lights" / pattern / "raw_undistorted" / name
            frames.append(Frame(path, to_world, Calibration((focal, None)), 0.0, light, silhouette, drop=support))
    return Capture("OpenIllumination", root, frames, True, light_names=patterns)
