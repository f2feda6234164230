"""The time and the peak memory with which a capture of many large photos reaches its first training step."""

import json
import os
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import tyro
from PIL import Image, ImageDraw

import wrender as wr


def write_capture(root: Path, photos: int, width: int, height: int, masks: bool) -> None:
    """Every frame is a hard link to one JPEG, and to one mask that shows a ball."""
    noise = np.random.default_rng(0).integers(0, 256, (height // 8, width // 8, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((width, height)).save(root / "photo.jpg", quality=92)
    mask = Image.new("L", (width, height))
    ImageDraw.Draw(mask).circle((width / 2, height / 2), 0.45 * height, fill=255)
    mask.save(root / "mask.png")
    frames = []
    for view, camera in enumerate(wr.scenes.dome(photos)):
        os.link(root / "photo.jpg", root / f"{view}.jpg")
        frame = {"file_path": f"{view}.jpg", "transform_matrix": camera.to_world.tolist()}
        frames.append(frame | {"mask_path": "mask.png"} if masks else frame)
    (root / "transforms_train.json").write_text(json.dumps({"fl_x": width, "k1": 0.05, "frames": frames}))


def main(
    photos: int = 1000,
    size: tuple[int, int] = (4000, 3000),
    method: Literal["flash-cache", "ngp", "nerf"] = "ngp",
    masks: bool = False,
    downscale: int = 1,
) -> None:
    """Write such a capture to a temporary folder, and fit it for one step.

    Args:
        masks: Give the photos silhouettes. Without them, every pixel is a candidate.
    """
    with TemporaryDirectory() as folder:
        write_capture(Path(folder), photos, *size, masks)
        start = time.monotonic()
        data = wr.load_dataset(folder, downscale=downscale, masks="silhouette")
        wr.fit(data, method, steps=1, progress=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{photos} photos of {size[0]}×{size[1]}: {time.monotonic() - start:.0f} s, {peak:.2f} GB at the peak")


if __name__ == "__main__":
    tyro.cli(main)
