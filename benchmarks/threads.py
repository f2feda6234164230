"""Time marching and the hash grid on one CPU thread and on all of them."""

import timeit
from collections.abc import Callable

import numpy as np
import torch

import wrender as wr
from wrender import ops


def best_seconds(work: Callable[[], object], threads: int) -> float:
    torch.set_num_threads(threads)
    return min(timeit.repeat(work, number=1, repeat=7))


def main() -> None:
    field = wr.scenes.still_life().objects[0].field()
    rays = wr.scenes.dome(3, size=512)[1].rays()
    layout = ops.HashLayout(np.geomspace(16, 2048, 16).round().tolist(), max_rows=2**19)
    table, points = torch.rand(layout.rows, 2, requires_grad=True), torch.rand(2**18, 3)
    incoming = torch.rand(len(points), len(layout), 2)
    cases = {
        "march, 262,144 rays": lambda: ops.march(field, *rays),
        "transmittance, 262,144 rays": lambda: ops.transmittance(field, *rays),
        "hash grid, 262,144 points, 16 levels, forward and backward": lambda: torch.autograd.grad(
            ops.hash_encode(points, table, layout), table, incoming
        ),
    }
    threads = torch.get_num_threads()
    for name, work in cases.items():
        one, many = best_seconds(work, 1), best_seconds(work, threads)
        print(f"{name}: {1e3 * one:.0f} ms on one thread, {1e3 * many:.0f} ms on {threads}, {one / many:.2f}×")


if __name__ == "__main__":
    main()
