"""Fit a dataset through the command line with default settings; report its time, memory and scores."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import tyro


def wrender(*words: object) -> tuple[float, float]:
    """Run a subcommand, and return its seconds and peak gigabytes."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "wrender", *map(str, words)])
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(1)
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main(
    data: Path, /, out: Path, method: str = "flash-cache", envmaps: Path | None = None, minutes: float | None = None
) -> None:
    """Run the benchmark.

    Args:
        data: The dataset.
        out: A new run folder.
        method: As for `wrender fit`.
        envmaps: The maps of the dataset's other lights.
        minutes: By default the method's own.
    """
    seconds, gigabytes = wrender(
        "fit", data, "--out", out, "--method", method, *(["--minutes", minutes] if minutes else [])
    )
    wrender("eval", out, data, *(["--envmaps", envmaps] if envmaps else []))
    scores = json.loads((out / "eval.json").read_bytes())
    print(json.dumps({"fit_seconds": seconds, "fit_peak_gigabytes": gigabytes} | scores, indent=2))


if __name__ == "__main__":
    tyro.cli(main)
