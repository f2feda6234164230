"""The TensoIR-Synthetic layout: a folder for each view."""

import re
from collections.abc import Sequence
from pathlib import Path

from wrender.datasets.frames import Calibration, Capture, Focal, Frame
from wrender.datasets.parsing import blaming, chosen_lights, number, pose, read_json


def view_folders(root: Path, split: str) -> list[Path]:
    folders = [path for path in root.iterdir() if re.fullmatch(rf"{re.escape(split)}_\d+", path.name)]
    return sorted(folders, key=lambda path: int(path.name.rpartition("_")[2]))


def _photo_names(folders: Sequence[Path]) -> list[str]:
    return sorted({path.name for folder in folders for path in folder.glob("rgba*.png")})


def _training_photo(folders: Sequence[Path]) -> str:
    names = _photo_names(folders)
    unrotated = [name for name in names if name.endswith("_000.png")] or names
    choices = [name for name in unrotated if name in ("rgba.png", "rgba_sunset_000.png")] or unrotated
    if not choices:
        raise FileNotFoundError(f"{folders[0]}: has no photo named rgba_<light>_000.png")
    if len(choices) > 1:
        raise ValueError(f"{folders[0]}: cannot tell which of {', '.join(choices)} is the training photo; name a light")
    return choices[0]


def read_tensoir(root: Path, split: str, lights: Sequence[str]) -> Capture:
    """Without `lights`, every split takes the photo that has the name of the training photos."""
    folders = view_folders(root, split)
    training = view_folders(root, "train") or folders
    if lights:
        # "all" means the training lights in every split, so that a light has one index.
        names = _photo_names(training if "all" in lights else folders)
        known = {re.sub(r"^rgba_|(_000)?\.png$", "", name): name for name in names}
        lights = chosen_lights(root, [name.removesuffix("_000") for name in lights], list(known))
    photos = [known[name] for name in lights] or [_training_photo(training)]
    views = []
    for folder in folders:
        metadata = read_json(folder / "metadata.json")
        with blaming(folder / "metadata.json"):
            focal = Focal.of_angle(number("cam_angle_x", metadata["cam_angle_x"]))
            views.append((folder, pose(metadata["cam_transform_mat"]), Calibration((focal, None))))
    frames = [
        Frame(folder / name, to_world, calibration, light=light)
        for light, name in enumerate(photos)
        for folder, to_world, calibration in views
    ]
    return Capture("TensoIR-Synthetic", root, frames, True, light_names=lights)
