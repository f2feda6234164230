"""Find the files that a capture lists, however their names were spelled on the machine that made it."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".exr", ".tif", ".tiff", ".webp", ".bmp", ".hdr")  # By preference
DYNAMIC_MASK = "dynamic_mask_"  # What the names of instant-ngp's masks start with


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def natural_order(name: str) -> list[str | int]:
    """A key that sorts 2.jpg before 10.jpg."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def photos_in(folder: Path) -> list[Path]:
    """Sorted by name, and without hidden files or masks."""
    paths = (path for path in folder.iterdir() if not path.name.startswith((".", DYNAMIC_MASK)))
    return sorted((path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES), key=lambda path: path.name)


def copies_of(folder: Path) -> dict[int, Path]:
    """Those of a folder and its reduced copies, such as `images_4`, that exist, by how much they are reduced."""
    pattern = re.compile(rf"{re.escape(folder.name)}(?:_([1-9]\d*))?", re.IGNORECASE)
    paths = sorted(folder.parent.iterdir()) if folder.parent.is_dir() else []
    return {int(found[1] or 1): path for path in paths if (found := pattern.fullmatch(path.name)) and path.is_dir()}


def listed_path(root: Path, name: str) -> Path:
    """The path that a name in a file stands for. An absolute one that leads nowhere is looked for under `root`."""
    if not isinstance(name, str) or not name.strip("./\\") or "\0" in name:
        raise ValueError(f"a path must name a file, but is {name!r}")
    path, written = root / name.replace("\\", "/"), PureWindowsPath(name)
    if not written.anchor or path.parent.is_dir():
        return path
    tails = (root.joinpath(*written.parts[start:]) for start in range(1, len(written.parts)))
    return next((tail for tail in tails if tail.parent == root or copies_of(tail.parent)), path)


class Finder:
    """Looks images up whatever their case, accents and suffix. It lists each folder once."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, Path]] = {}

    def _entries(self, folder: Path) -> dict[str, Path]:
        if folder not in self._folders:
            real = folder if folder.is_dir() else self._entries(folder.parent).get(_key(folder.name))
            paths = sorted(real.iterdir()) if real and real.is_dir() else []
            self._folders[folder] = {_key(path.name): path for path in paths}
        return self._folders[folder]

    def find(self, path: Path) -> Path | None:
        if path.is_file():
            return path
        entries, stems = self._entries(path.parent), [path.name] + [path.stem] * (path.suffix.lower() in PHOTO_SUFFIXES)
        names = [path.name, *(stem + suffix for stem in stems for suffix in PHOTO_SUFFIXES)]
        return next((found for name in names if (found := entries.get(_key(name))) and found.is_file()), None)

    def _in_copy(self, paths: Sequence[Path], folder: Path, copy: Path, may_be_renamed: bool) -> list[Path | None]:
        found = [self.find(copy / x.relative_to(folder) if x.is_relative_to(folder) else x) for x in paths]
        if may_be_renamed and not any(found):  # LLFF numbers its reduced copies in the order of their names.
            renamed = [path for path in photos_in(copy) if re.fullmatch(r"image\d+", path.stem)]
            if len(renamed) == len(set(paths)):
                pairs = dict(zip(sorted(set(paths), key=str), renamed, strict=True))
                return [pairs[path] for path in paths]
        return found

    def find_all(self, paths: Sequence[Path], root: Path, downscale: float) -> tuple[list[Path | None], int]:
        """The files, from their folder or from a reduced copy of it, and by how much they are reduced.

        Of the folders that have the most of them, it takes the smallest that is large enough, or else the largest.
        """
        below_root = (parent for parent in paths[0].parents if root in parent.parents)
        folder = next((parent for parent in below_root if parent.name.lower() in ("images", "masks")), None)
        if folder is None or not (copies := copies_of(folder)):
            return [self.find(path) for path in paths], 1
        found = {factor: self._in_copy(paths, folder, copy, factor > 1) for factor, copy in copies.items()}
        best = min(found, key=lambda k: (found[k].count(None), k > downscale, abs(k - downscale)))
        return found[best], best
