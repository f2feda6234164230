"""Time marching and the hash grid on one CPU thread and on all of them."""

import timeit
from collections.abc import Callable

import numpy as np
import torch

import wrender as wr
from wrender import ops
from wrender.ops.density import to_unit_cube
from wrender.ops.hash_grid import accumulate_in_place

POINTS = 2**18  # And as many rays


def best_seconds(work: Callable[[], object], threads: int) -> float:
    torch.set_num_threads(threads)
    return min(timeit.repeat(work, number=1, repeat=7))


def main() -> None:
    field = wr.scenes.still_life().objects[0].field()
    rays = wr.scenes.dome(3, size=512)[1].rays()
    layout = ops.HashLayout(np.geomspace(16, 2048, 16).round().tolist(), max_rows=2**19)
    table = torch.rand(layout.rows, 2, requires_grad=True)
    accumulate_in_place(table)  # As a fit does
    marched = to_unit_cube(ops.march(field, *rays).positions, field.bounds)
    matrix = torch.rand(1536, 1536)

    def lookup(points: torch.Tensor) -> Callable[[], None]:
        incoming = torch.rand(len(points), len(layout), 2)
        return lambda: ops.hash_encode(points, table, layout).backward(incoming)

    cases = {
        "march": lambda: ops.march(field, *rays),
        "transmittance": lambda: ops.transmittance(field, *rays),
        "hash grid and its gradient, marched points": lookup(marched[:POINTS]),
        "hash grid and its gradient, random points": lookup(torch.rand(POINTS, 3)),
        "for scale, torch's matrix product": lambda: matrix @ matrix,
    }
    threads = torch.get_num_threads()
    for name, work in cases.items():
        one, many = best_seconds(work, 1), best_seconds(work, threads)
        print(f"{name}: {1e3 * one:.0f} ms on one thread, {1e3 * many:.0f} ms on {threads}, {one / many:.2f}×")


if __name__ == "__main__":
    main()
