"""Read a dataset from its folder."""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from wrender.datasets.dataset import Dataset, StoredPhotos
from wrender.datasets.layouts import find_frames
from wrender.io.images import read_stored
from wrender.model.camera import Camera


def load_dataset(path: str | os.PathLike[str], split: str = "train", downscale: int = 1) -> Dataset:
    """Read one split of a Blender-Synthetic or TensoIR-Synthetic folder, keeping the order of its frames.

    Args:
        path: The folder.
        split: "train", "val" or "test".
        downscale: Divide the photos' width and height by this.
    """
    start = time.monotonic()
    if not 1 <= downscale < math.inf:
        raise ValueError(f"downscale must be at least 1, but is {downscale}")
    frames = find_frames(Path(path), split)
    paths = [frame.path for frame in frames]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        stored = list(pool.map(read_stored, paths))
    cameras = []
    for frame, (height, width, _) in zip(frames, (pixels.shape for pixels in stored), strict=True):
        if downscale > min(height, width):
            raise ValueError(f"{frame.path}: downscale {downscale} leaves nothing of its {width}×{height} pixels")
        camera = Camera.from_fov(frame.to_world, frame.fov_deg, width, height).at(frame.time)
        cameras.append(camera.resized(int(width / downscale), int(height / downscale)))
    return Dataset(cameras, StoredPhotos(stored, cameras), paths, time.monotonic() - start)
