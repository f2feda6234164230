"""Time every feature beside its fastest peer, at a small size and at ten times that. `make bench` runs this."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tyro
from suite import ROWS, machine, report
from suite.measuring import Result, measure

from wrender.ops._checks import choose_device


class Worker:
    """A process for a group of rows, which is replaced if one of them kills it."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1, get_context("spawn"))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self.pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1, get_context("spawn"))
            raise


def main(only: tuple[str, ...] = (), device: str = "cpu", out: Path = Path("bench-results")) -> None:
    """Write bench.md, bench.png and bench.json.

    Args:
        only: Measure just the rows that have one of these in their name, such as hash, ops or wrender.
        device: cpu or cuda.
        out: The folder for the three files.
    """
    started, chosen = time.monotonic(), choose_device(device)
    rows = [row for row in ROWS.values() if not only or any(word in row.name for word in only)]
    if not rows:
        sys.exit(f"No row matches. They are: {', '.join(ROWS)}")
    host, results = machine.describe(chosen), []
    with TemporaryDirectory() as folder:
        for _, group in groupby(rows, lambda row: row.make.__module__):
            worker = Worker()
            for row in group:
                began = time.monotonic()
                try:
                    results.append(worker.call(measure, row, chosen, Path(folder), host.flops))
                except BrokenProcessPool:
                    results.append(Result(row.name, [], ["its process died"]))
                print(f"[{time.monotonic() - began:3.0f} s] {report.line(results[-1])}", flush=True)
                report.write(out, host, results, time.monotonic() - started)
            worker.pool.shutdown()
    report.plot(out / "bench.png", results)
    print(f"Wrote bench.md, bench.png and bench.json to {out}")
    if failed := [result.name for result in results if result.failures]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    tyro.cli(main)
