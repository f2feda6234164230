"""The LLFF layout: `poses_bounds.npy`, with a row for each photo in the order of their names."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from wrender.datasets.finding import copies_of, photos_in
from wrender.datasets.frames import Calibration, Capture, Focal, Frame
from wrender.datasets.parsing import blaming, check_count, number, picture_size, pose


def _read_rows(file: Path) -> np.ndarray:
    try:  # Mapped, so that a header cannot ask for more memory than the file has bytes
        rows = np.load(file, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OverflowError, TokenError):
        raise ValueError("is not a complete NumPy array of numbers") from None
    if not isinstance(rows, np.ndarray) or rows.dtype.kind != "f" or rows.shape[1:] != (17,):
        raise ValueError("must hold one array of floats, of shape (N, 17)")
    check_count(len(rows))
    return np.array(rows, dtype=np.float64)


def read_llff(file: Path) -> Capture:
    with blaming(file):
        rows = _read_rows(file)
    folder = file.with_name("images")
    listings = [photos for _, copy in sorted(copies_of(folder).items()) if (photos := photos_in(copy))]
    if not listings:
        raise FileNotFoundError(f"{folder}: holds no photos, and neither does a reduced copy such as images_4")
    if len(photos := listings[0]) != len(rows):
        counts = f"has {len(rows)} poses, but {photos[0].parent} has {len(photos)} photos"
        raise ValueError(f"{file}: {counts}, so they cannot be paired; remove the photos that got no pose")
    frames = []
    for index, (photo, row) in enumerate(zip(photos, rows, strict=True)):
        down, right, back, position, (height, width, focal) = row[:15].reshape(3, 5).T
        with blaming(f"{file}, row {index}"):
            calibration = Calibration((Focal(number("focal", focal)), None), size=picture_size(width, height))
            frames.append(Frame(folder / photo.name, pose(np.stack([right, -down, back, position], 1)), calibration))
    return Capture("LLFF", file.parent, frames, False)
