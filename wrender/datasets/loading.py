"""Read a dataset from its folder."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from wrender.datasets.dataset import Dataset
from wrender.datasets.frames import Frame
from wrender.datasets.layouts import MissingSplitError, read_capture
from wrender.datasets.pairing import photo_files, present_frames
from wrender.datasets.photos import FromFiles, PhotoFile

Masks = Literal["silhouette", "ignore"]
_HOLD_OUT = 8
_RENDERED = "Blender-Synthetic", "TensoIR-Synthetic"
log = logging.getLogger(__name__)


def _reread(frame: Frame, masks: Masks | None) -> Frame:
    """With its mask in the meaning that the user gives it."""
    mask = frame.silhouette or frame.keep
    if masks == "silhouette":
        return frame._replace(silhouette=mask, keep=None)
    return frame._replace(silhouette=None, keep=mask, drop=None if frame.silhouette else frame.drop) if masks else frame


def _held_out(count: int, split: str) -> list[int]:
    return [view for view in range(count) if split == ("train" if view % _HOLD_OUT else "test")]


def _photo_notes(files: Sequence[PhotoFile], factor: int, tagged: int) -> Iterator[str]:
    if factor > 1:
        yield f"Reduced: the photos are those of {files[0].file.path.parent}, {factor} times smaller than the originals"
    if tagged:
        turned = sum(file.file.orientation > 1 for file in files)
        yield f"EXIF: {turned} photos are turned upright, and {tagged - turned} are posed as they are stored"
    for count, meaning in (
        (sum(x.has_alpha for x in files), "Alpha: {} photos have it; it is read as the object's silhouette"),
        (sum(bool(x.silhouette) for x in files), "Masks: {} are read as silhouettes, white on the object"),
        (sum(bool(x.keep) for x in files), "Masks: {} are read as pixels to ignore, where they are black"),
        (sum(bool(x.drop) for x in files), "Masks: {} are read as pixels to ignore, where they are not black"),
    ):
        if count:
            yield meaning.format(count)


def load_dataset(
    path: str | os.PathLike[str],
    split: str = "train",
    downscale: int = 1,
    *,
    light: str | int | Sequence[str | int] | None = None,
    masks: Masks | None = None,
    poses: str | os.PathLike[str] | None = None,
) -> Dataset:
    """Read one split of a capture, keeping the order of its frames. A photo is read only when it is asked for.

    Args:
        path: A Blender-Synthetic, TensoIR-Synthetic, nerfstudio, instant-ngp, COLMAP, LLFF or OpenIllumination folder,
            or a bare folder of photos.
        split: "train", "val" or "test". Of a capture without splits, every eighth photo is the test set.
        downscale: Divide the photos' width and height by this.
        light: Which of TensoIR's or OpenIllumination's lights to take the photos of: one, several or "all".
        masks: Read mask files as the object's "silhouette", or their black as pixels to "ignore", whatever is usual
            for the layout.
        poses: For a bare folder of photos, the folder to keep their poses in, such as the run's. Loading the training
            split finds them, with pycolmap, if they are not there yet.
    """
    start, root = time.monotonic(), Path(path)
    if not 1 <= downscale < math.inf:
        raise ValueError(f"downscale must be at least 1, but is {downscale}")
    if masks not in (None, "silhouette", "ignore"):
        raise ValueError(f"masks must be 'silhouette', 'ignore' or None, but is {masks!r}")
    lights = [] if light is None else [str(light)] if isinstance(light, str | int) else list(map(str, light))
    capture = read_capture(root, split, lights, None if poses is None else Path(poses))
    if not capture.frames:
        raise MissingSplitError(root, split, "none of its frames is listed for it")
    notes = [f"Layout: {capture.layout}", *capture.notes]

    frames, factor = present_frames(capture, downscale)
    if absent := len(capture.frames) - len(frames):
        notes.append(f"Skipped {absent} of the {len(capture.frames)} listed photos, which are absent from {root}")
        log.warning(notes[-1])
    # The whole capture decides how EXIF tags are read, so that its splits agree.
    files, tagged = photo_files([_reread(frame, masks) for frame in frames], capture.upright, factor, downscale)
    notes += _photo_notes(files, factor, tagged)
    if not capture.is_split:
        if not (views := _held_out(len(frames), split)):
            raise MissingSplitError(root, split, f"of its {len(frames)} photos every eighth is test, the rest train")
        frames, files = [frames[view] for view in views], [files[view] for view in views]
        notes.append("Split: the capture has none, so every eighth photo is the test set")
    return Dataset(
        [file.camera for file in files],
        FromFiles(files, PhotoFile.image),
        [frame.path for frame in frames],
        time.monotonic() - start - capture.search_seconds,
        valid=FromFiles(files, PhotoFile.valid) if any(file.keep or file.drop for file in files) else None,
        lights=[frame.light for frame in frames] if capture.light_names else None,
        light_names=tuple(capture.light_names),
        points=capture.points,
        notes=tuple(notes),
        downscale=max(downscale, factor),
        uneven_exposure=capture.layout not in (*_RENDERED, "OpenIllumination"),
        up=(0.0, 0.0, 1.0) if capture.layout in _RENDERED else None,
    )
