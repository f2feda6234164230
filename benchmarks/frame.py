"""Time the frames of a fitted scene from a dataset's test cameras, with default settings."""

import statistics
import time
from pathlib import Path

import tyro

import wrender as wr


def main(run: Path, data: Path, /, env: Path | None = None, frames: int = 4) -> None:
    """Run the benchmark.

    Args:
        run: The fit.
        data: Its dataset.
        env: Relight with this map.
        frames: How many test cameras to use.
    """
    scene, cameras = wr.load(run), wr.load_dataset(data, "test").cameras[:frames]
    if env is not None:
        scene = scene.relit([wr.EnvMap.load(env)])
    wr.render(scene, cameras[0].resized(32, 32))  # Loads the kernels.
    seconds = []
    for camera in cameras:
        start = time.perf_counter()
        wr.render(scene, camera).rgb.cpu()
        seconds.append(time.perf_counter() - start)
    print(f"{camera.width}×{camera.height}: mean {statistics.fmean(seconds):.2f} s, slowest {max(seconds):.2f} s")


if __name__ == "__main__":
    tyro.cli(main)
