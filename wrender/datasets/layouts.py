"""Tell which layout a folder has, and read it."""

from collections.abc import Sequence
from pathlib import Path

from wrender.datasets.colmap import holds_model, read_colmap
from wrender.datasets.finding import copies_of, photos_in
from wrender.datasets.frames import Capture
from wrender.datasets.llff import read_llff
from wrender.datasets.open_illumination import read_open_illumination
from wrender.datasets.structure_from_motion import read_bare
from wrender.datasets.tensoir import read_tensoir, view_folders
from wrender.datasets.transforms import read_transforms

_COLMAP_FOLDERS = "sparse/0", "sparse", "colmap/sparse/0", "."


class MissingSplitError(FileNotFoundError):
    def __init__(self, root: Path, split: str, detail: str) -> None:
        super().__init__(f"{root}: has no {split} split; {detail}")


def _with_masks(capture: Capture, photos: Path) -> Capture:
    """Pair each photo with its namesake in a `masks` folder, if the capture has one."""
    folder = capture.root / "masks"
    if not (copies := copies_of(folder)):
        return capture
    # COLMAP's own masks, as in a.jpg.png, hide pixels from it and say nothing about an object.
    hides = any(
        Path(mask.stem).suffix == capture.frames[0].path.suffix != "" for mask in copies[min(copies)].rglob("*")
    )
    frames = []
    for frame in capture.frames:
        mask = folder / (frame.path.relative_to(photos) if frame.path.is_relative_to(photos) else frame.path.name)
        frames.append(frame._replace(keep=mask) if hides else frame._replace(silhouette=mask))
    return capture._replace(frames=frames)


def _read_split(root: Path, split: str, lights: Sequence[str]) -> Capture | None:
    """The layouts that have a file or folders for each split."""
    name, above = f"transforms_{split}.json", root.resolve().parent
    if view_folders(root, split):
        return read_tensoir(root, split, lights)
    if (root / "output" / name).is_file() and (root / "Lights").is_dir():
        return read_open_illumination(root, split, lights)
    if (root / name).is_file():
        if root.resolve().name == "output" and (above / "Lights").is_dir():
            return read_open_illumination(above, split, lights)
        return read_transforms(root / name, split, is_split=True)
    if view_folders(root, "train") or any((root / x / "transforms_train.json").is_file() for x in (".", "output")):
        expected = f"expected {name}, or folders {split}_000, {split}_001, … (TensoIR-Synthetic)"
        raise MissingSplitError(root, split, expected + "; OpenIllumination needs Lights beside output")
    return None


def _read_whole(root: Path, split: str, poses: Path | None) -> Capture:
    photos = root / "images" if copies_of(root / "images") else root
    if (root / "transforms.json").is_file():
        return read_transforms(root / "transforms.json", split, is_split=False)
    if model := next(filter(holds_model, (root / name for name in _COLMAP_FOLDERS)), None):
        return _with_masks(read_colmap(model, root, photos), photos)
    if (root / "poses_bounds.npy").is_file():
        return _with_masks(read_llff(root / "poses_bounds.npy"), photos)
    if photos.is_dir() and (bare := photos_in(photos)):
        return _with_masks(read_bare(root, bare, split, poses), photos)
    if any(path.suffix.lower() in (".heic", ".heif") for path in root.iterdir()):
        raise ValueError(f"{root}: its photos are HEIC, which cannot be read; export them as JPEG")
    expected = f"transforms_{split}.json, transforms.json, sparse/0, poses_bounds.npy, folders {split}_NNN, or photos"
    raise MissingSplitError(root, split, f"expected {expected}")


def read_capture(path: Path, split: str, lights: Sequence[str], poses: Path | None) -> Capture:
    """A folder's capture or, where it holds several, the one whose file is named."""
    if path.is_file() and path.suffix.lower() == ".json":
        capture = read_transforms(path, split, is_split=path.stem.endswith(("_train", "_val", "_test")))
    elif path.is_file() and path.suffix.lower() == ".npy":
        capture = _with_masks(read_llff(path), path.with_name("images"))
    elif path.is_dir():
        capture = _read_split(path, split, lights) or _read_whole(path, split, poses)
    else:
        raise FileNotFoundError(f"{path}: no such dataset folder")
    if lights and not capture.light_names:
        raise ValueError(f"{path}: light chooses among TensoIR's or OpenIllumination's, but this is {capture.layout}")
    return capture
