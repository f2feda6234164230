"""Time a default NeRF training step of 1,024 rays, here and in nerfstudio, each in a process of its own."""

import resource
import subprocess
import sys
import time
from statistics import median
from typing import Literal

import torch
import tyro

import wrender as wr
from wrender.fitting.all_pixels import AllPixels
from wrender.fitting.nerf_stage import NeRFStage
from wrender.model.nerf_options import NeRFFitOptions

Run = Literal["nerfstudio", "float32", "auto"]


def measure(run: Run, steps: int) -> None:
    cameras = wr.scenes.dome(8, size=100)
    pixels = AllPixels(
        wr.Dataset(cameras, torch.rand(8, 100, 100, 4)), torch.device("cpu")
    )  # Any photos cost the same.
    stage = NeRFStage(pixels, NeRFFitOptions(precision="float32" if run == "nerfstudio" else run))
    if run == "nerfstudio":
        import peer

        theirs = peer.twin(stage.model)
    optimizer, seconds = peer.optimizer(theirs) if run == "nerfstudio" else stage.optimizer(), []
    for _ in range(1 + steps):  # The first warms up.
        start = time.perf_counter()
        if run == "nerfstudio":
            peer.backward(theirs, pixels.draw(stage.options.rays))
        else:
            stage.backward(0, 0)
        optimizer.step()
        optimizer.zero_grad(set_to_none=run == "nerfstudio")
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    name = run if run == "nerfstudio" else f"wrender, {run}" + " (bfloat16)" * stage.halved
    spread = f"{min(seconds[1:]):.2f} to {max(seconds[1:]):.2f}"
    print(f"{name:26}{median(seconds[1:]):6.2f} s ({spread}), {peak:.2f} GB, {torch.get_num_threads()} threads")


def main(steps: int = 3, only: Run | None = None) -> None:
    """Print the median time of a step, and the process's peak memory.

    Args:
        steps: How many to time.
        only: Measure just this, in this process.
    """
    if only is not None:
        return measure(only, steps)
    for run in "nerfstudio", "auto", "float32":
        subprocess.run([sys.executable, __file__, "--steps", str(steps), "--only", run], check=True)


if __name__ == "__main__":
    tyro.cli(main)
