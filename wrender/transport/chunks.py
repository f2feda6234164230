"""Work in pieces of a bounded size, so that memory does not grow with the number of samples."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor


class Chunk(NamedTuple):
    """Some samples of some beams."""

    beams: range
    samples: range

    @property
    def size(self) -> int:
        return len(self.beams) * len(self.samples)

    def part(self, per_beam: Tensor) -> Tensor:
        return per_beam[self.beams.start : self.beams.stop]

    def sum(self, per_sample: Tensor) -> Tensor:
        """From a row for each sample to one for each beam."""
        return per_sample if len(self.samples) == 1 else per_sample.unflatten(0, (len(self.beams), -1)).sum(1)


def chunks(beams: int, spp: int, size: int) -> Iterator[Chunk]:
    depth, width = min(spp, size), max(1, size // spp)
    for first in range(0, beams, width):
        for start in range(0, spp, depth):
            yield Chunk(range(first, min(first + width, beams)), range(start, min(start + depth, spp)))


def mean_over_chunks(integrate: Callable[[Chunk], Tensor], beams: int, spp: int, size: int) -> Tensor:
    """The mean of each beam's samples, given a function that sums those of a chunk."""
    total = None
    parts: list[Tensor] = []
    for chunk in chunks(beams, spp, size):
        sums = integrate(chunk)
        if torch.is_grad_enabled():
            parts.append(parts.pop() + sums if chunk.samples.start else sums)
        else:  # Small results that outlive a chunk would pin its large buffers in the C heap.
            total = sums.new_zeros(beams, sums.shape[1]) if total is None else total
            chunk.part(total).add_(sums)
    return (torch.cat(parts) if total is None else total) / spp
