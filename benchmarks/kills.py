"""Kill a tiny fit at random moments, resume it each time, and check that no run is lost."""

import multiprocessing
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
import tyro

import wrender as wr
from wrender.fitting import training
from wrender.io.archive import read_archive, write_archive
from wrender.transport.scene import CHECKPOINT_FILE, SCENE_FILE


def _fit(root: Path, name: str, steps: int) -> None:
    training.CHECKPOINT_SECONDS = 1.0  # Much of the time then goes to writing.
    tensors = read_archive(root / "photos", "photos")[1]
    photos = wr.Dataset(wr.scenes.dome(len(tensors["images"]), size=32), list(tensors["images"]))
    wr.fit(photos, steps=steps, device="cpu", out=root / name, resume=True, progress=False)


def _checkpointed_steps(run: Path) -> int:
    file = run / CHECKPOINT_FILE
    return read_archive(file, "checkpoint")[0]["schedule"]["steps"] if file.exists() else 0


def main(kills: int = 20, steps: int = 40, seed: int = 0) -> None:
    """Run the benchmark. Every run must end with the very scene of an unbroken fit, and with no stray file.

    Args:
        kills: How many processes get SIGKILL.
        steps: Of each fit.
        seed: For the moments.
    """
    context, moments, seen = multiprocessing.get_context("forkserver"), random.Random(seed), Counter[str]()
    context.set_forkserver_preload(["wrender.fitting.fit", "wrender.scenes", "torch._dynamo"])
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        photos = wr.scenes.photograph(wr.scenes.still_life(48), wr.scenes.dome(12, size=32), spp=4)
        write_archive(root / "photos", "photos", None, {"images": torch.stack(list(photos.images))})

        def attempt(name: str, seconds: float | None) -> tuple[bool, float]:
            """Whether the fit finished before it was killed, and how long it ran."""
            (process := context.Process(target=_fit, args=(root, name, steps))).start()
            start = time.monotonic()
            process.join(seconds)
            if killed := process.is_alive():
                process.kill()
            process.join()
            assert killed or process.exitcode == 0, f"{name} could not be resumed"
            return process.exitcode == 0, time.monotonic() - start

        _, duration = attempt("unbroken", None)
        expected, runs = wr.load(root / "unbroken", "cpu").state_dict(), 0
        while kills:
            run, done, runs = root / f"run_{runs}", 0, runs + 1
            # The square favours the start, where there is no checkpoint yet.
            while not attempt(run.name, moments.random() ** 2 * duration if kills else None)[0]:
                kills, before, done = kills - 1, done, _checkpointed_steps(run)
                assert done >= before, f"{run.name} went back from step {before} to {done}"
                seen["in all"] += 1
                seen["before the first checkpoint"] += done == 0
                seen["with a write cut short"] += any(run.rglob(".*"))
                seen["between the last checkpoint and the scene"] += done == steps and not (run / SCENE_FILE).exists()
            torch.testing.assert_close(wr.load(run, "cpu").state_dict(), expected, rtol=0, atol=0)
            assert not any(run.rglob(".*")), f"{run.name} holds temporary files"
    print("Kills: " + ", ".join(f"{count} {when}" for when, count in seen.items()))
    print(f"All {runs} runs equal the unbroken one, which took {duration:.1f} s.")


if __name__ == "__main__":
    tyro.cli(main)
