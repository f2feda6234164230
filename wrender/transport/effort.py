"""Backward spends its paths on the pixels whose gradient is large.

A pixel's share of the gradient's noise goes with the square of its own gradient, so the best number of paths goes with
that gradient. The number does not depend on the paths themselves, and the estimate stays unbiased.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from wrender.model.beams import Beams
from wrender.ops._tracing import cached_or_traced
from wrender.transport.paths import PathTracer

_PORTIONS = 4  # A pixel with any gradient keeps one of so many portions of its samples.
_ENOUGH = 0.35  # A pixel with this much of a typical gradient gets them all.
_LEAST_PATHS = {"cpu": 2**11, "cuda": 2**20}  # For fewer, choosing costs more than it saves; on CUDA, it is a wait.


@cached_or_traced
def _thresholds(most: int, device: torch.device) -> Tensor:
    """The gradient, relative to a typical one, from which a pixel gets each portion.

    Portions come in powers of two, since those are stratified.
    """
    steps = [_ENOUGH * 2 ** turn.bit_length() / most for turn in range(1, most)]
    return torch.tensor([0, *steps], device=device)


def _portions(d_rows: Tensor, alpha: Tensor | None, most: int) -> Tensor:
    """Whether each beam gets each of the `most` portions. If their gradients are equal, all get all."""
    size = d_rows.abs().amax(1, keepdim=True).double()
    counted = size if alpha is None else size * (alpha > 0)
    typical = counted.square().sum() / counted.sum()
    return (size != 0) & ~(counted < typical * _thresholds(most, size.device))  # A NaN gets all, so that it shows.


def spread_effort(tracer: PathTracer, d_rows: Tensor, alpha: Tensor, size: int) -> Iterator[tuple[PathTracer, Tensor]]:
    """Tracers of about `size` paths or of all, each with the gradient of the row of one path of each of its beams.

    The picture's (beams, 1) `alpha` says which pixels are likely to be owed nothing, whatever their gradient.
    """
    # A density's gradient is noisy even where the picture is empty, so nothing tells which pixels matter.
    if tracer.snapshot.probed or len(d_rows) * tracer.spp < _LEAST_PATHS[tracer.device.type]:
        yield tracer, d_rows / tracer.spp
        return
    most = math.gcd(tracer.spp, _PORTIONS)
    portions, spp = _portions(d_rows, None if tracer.tape_misses else alpha, most), tracer.spp // most
    # Each portion becomes a beam. Its number continues the pixel's sequence of samples.
    taken, d_rows = portions.nonzero(), d_rows / (portions.sum(1, keepdim=True) * spp)
    for part in taken.split(max(1, size // spp)) if len(taken) else ():
        pixels, turns = part.unbind(1)
        frames, numbers, d_part = (x.index_select(0, pixels) for x in (*tracer.beams, d_rows))
        yield replace(tracer, beams=Beams(frames, turns.add(numbers, alpha=most)), spp=spp), d_part
