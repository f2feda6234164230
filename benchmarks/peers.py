"""Time ops beside nerfstudio's torch code, on the same work. docs/benchmarks.md says how to install it."""

import timeit
from collections.abc import Callable
from types import SimpleNamespace

import torch
from nerfstudio.cameras.rays import RaySamples
from nerfstudio.field_components.encodings import HashEncoding

from wrender import ops


def compare(name: str, ours: Callable[[], torch.Tensor], theirs: Callable[[], torch.Tensor]) -> None:
    def seconds(work: Callable[[], torch.Tensor]) -> float:
        return min(timeit.repeat(lambda: work().square().sum().backward(), number=1, repeat=4))

    mine, peer = seconds(ours), seconds(theirs)
    print(f"{name}: {1e3 * mine:.1f} ms, nerfstudio {1e3 * peer:.1f} ms, {peer / mine:.1f}×")


def hash_grid(count: int) -> None:
    peer, points = HashEncoding(num_levels=16, max_res=2048, implementation="torch"), torch.rand(count, 3)
    layout = ops.HashLayout(peer.scalings.tolist(), max_rows=peer.hash_table_size)
    table = torch.rand(layout.rows, 2, requires_grad=True)
    compare(f"hash grid, {count} points", lambda: ops.hash_encode(points, table, layout), lambda: peer(points))


def compositing(rays: int, samples: int = 64) -> None:
    density, colors = (torch.rand(rays, samples, width, requires_grad=True) for width in (1, 3))
    lengths, offsets = torch.full_like(density, 0.1), samples * torch.arange(rays + 1)

    def ours() -> torch.Tensor:
        weights = ops.volume_weights(density.view(-1), lengths.view(-1), offsets)
        return ops.accumulate(weights, colors.view(-1, 3), offsets)

    def theirs() -> torch.Tensor:
        return (RaySamples.get_weights(SimpleNamespace(deltas=lengths), density) * colors).sum(-2)

    torch.testing.assert_close(ours(), theirs())
    compare(f"weights and compositing, {rays} rays of {samples} samples", ours, theirs)


if __name__ == "__main__":
    for size in 2**12, 2**17:
        hash_grid(size)
    for size in 2**10, 2**15:
        compositing(size)
