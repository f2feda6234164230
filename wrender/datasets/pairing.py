"""Pair a capture's frames with the photos and masks on the disk, and fit their cameras to them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from wrender.datasets.finding import DYNAMIC_MASK, Finder
from wrender.datasets.frames import Capture, Frame
from wrender.datasets.parsing import blaming, picture_size
from wrender.datasets.photos import ImageFile, PhotoFile
from wrender.io.images import Header, read_header

Size = tuple[int, int]
_MASKS = "silhouette", "keep", "drop"
_UNDOING = {6: 8, 8: 6}  # Each of EXIF's other orientations undoes itself.


def present_frames(capture: Capture, downscale: float) -> tuple[list[Frame], int]:
    """The frames whose photos exist, with the true paths of their files, and by how much those photos are reduced."""
    finder, frames = Finder(), capture.frames
    paths, factor = finder.find_all([frame.path for frame in frames], capture.root, downscale)
    if not any(paths):
        raise FileNotFoundError(f"{frames[0].path}: no such image, so none of the {len(frames)} poses has its photo")
    masks: dict[str, dict[Path, Path | None]] = {}
    for kind in _MASKS:
        listed = [path for frame in frames if (path := getattr(frame, kind))]
        masks[kind] = dict(zip(listed, finder.find_all(listed, capture.root, factor)[0], strict=True)) if listed else {}
    present = []
    for frame, path in zip(frames, paths, strict=True):
        if path is None:
            continue
        found = {kind: masks[kind][mask] for kind in _MASKS if (mask := getattr(frame, kind))}
        if absent := [getattr(frame, kind) for kind, mask in found.items() if mask is None]:
            raise FileNotFoundError(f"{absent[0]}: no such mask, for the photo {path}")
        dynamic = (finder.find(x.with_name(f"{DYNAMIC_MASK}{path.stem}.png")) for x in (path, frame.path))
        drop = found.get("drop") or next(filter(None, dynamic), None)
        present.append(frame._replace(path=path, silhouette=found.get("silhouette"), keep=found.get("keep"), drop=drop))
    return present, factor


def _turned(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation > 4 else size


def _alike(a: Size, b: Size) -> bool:
    """Whether one size is the other scaled, give or take the rounding of the smaller."""
    return abs(a[0] * b[1] - a[1] * b[0]) < max(*a, *b)


def _fitting(path: Path, header: Header, orientations: Sequence[int], size: Size | None, of: str) -> ImageFile:
    """With the first of these orientations that gives it the shape of `size`."""
    for orientation in orientations:
        if size is None or _alike(_turned(header.size, orientation), size):
            return ImageFile(path.absolute(), orientation)
    raise ValueError(
        "{}: has {}×{} pixels, but {} has {}×{}, another shape".format(path, *header.size, of, *size or ())
    )


def _follows_exif(frames: Sequence[Frame], headers: Sequence[Header]) -> bool:
    """Whether the poses are for upright photos. COLMAP's, and so most that state a size, are for the stored pixels."""
    sizes = [(frame.calibration.size, header) for frame, header in zip(frames, headers, strict=True)]
    return any(size is None or (header.orientation > 4 and not _alike(header.size, size)) for size, header in sizes)


def _photo_file(frame: Frame, header: Header, exif: bool, factor: int, downscale: float) -> PhotoFile:
    orientations = [header.orientation, 1] if exif else [1]
    file = _fitting(frame.path, header, orientations, frame.calibration.size, "its camera")
    with blaming(frame.path):
        width, height = size = picture_size(*_turned(header.size, file.orientation))
        if (rest := max(1, downscale / factor)) > min(size):
            raise ValueError(f"downscale {downscale} leaves nothing of its {width}×{height} pixels")
        camera = frame.calibration.camera(frame.to_world, (width * factor, height * factor), frame.time)

    def mask(path: Path | None) -> ImageFile | None:
        if path is None:
            return None
        own = read_header(path)  # One without a tag may be stored as its photo is, or as a viewer shows that.
        turns = [own.orientation if exif else 1, file.orientation, _UNDOING.get(header.orientation, header.orientation)]
        return _fitting(path, own, turns, size, "its photo")

    masks = mask(frame.silhouette), mask(frame.keep), mask(frame.drop)
    return PhotoFile(camera.resized(int(width / rest), int(height / rest)), file, size, header.has_alpha, *masks)


def photo_files(frames: Sequence[Frame], upright: bool, factor: int, downscale: float) -> tuple[list[PhotoFile], int]:
    """From the files' headers alone. Also counts the photos whose EXIF tag asks for a turn."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        headers = list(pool.map(read_header, [frame.path for frame in frames]))
    exif = upright or _follows_exif(frames, headers)
    files = [_photo_file(frame, header, exif, factor, downscale) for frame, header in zip(frames, headers, strict=True)]
    return files, sum(header.orientation > 1 for header in headers)
