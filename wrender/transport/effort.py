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
from wrender.transport.paths import PathTracer

_PORTIONS = 4  # A pixel with any gradient keeps one of so many portions of its samples.
_LEAST_PATHS = {"cpu": 2**11, "cuda": 2**20}  # For fewer, choosing costs more than it saves; on CUDA, it is a wait.


def _portions(d_rows: Tensor, alpha: Tensor | None, most: int) -> Tensor:
    """A power of two for each beam, since those are stratified; or zero. Equal gradients all get the `most`."""
    size = d_rows.abs().amax(1)
    relative = size if alpha is None else size * (alpha > 0)
    relative = relative / relative.max()
    typical = relative.square().sum() / relative.sum()
    wanted = (relative * (most / typical)).log2_().round_().nan_to_num_(math.inf).clamp_(0, math.log2(most))
    return wanted.exp2_().long() * (size != 0)


def spread_effort(tracer: PathTracer, d_rows: Tensor, alpha: Tensor, size: int) -> Iterator[tuple[PathTracer, Tensor]]:
    """Tracers of about `size` paths or of all, each with the gradient of the row of one path of each of its beams.

    `alpha` is the picture's. It says which pixels are likely to be owed nothing, whatever their gradient.
    """
    # A density's gradient is noisy even where the picture is empty, so nothing tells which pixels matter.
    if tracer.snapshot.probed or len(d_rows) * tracer.spp < _LEAST_PATHS[tracer.device.type]:
        yield tracer, d_rows / tracer.spp
        return
    most = math.gcd(tracer.spp, _PORTIONS)
    portions, spp = _portions(d_rows, None if tracer.tape_misses else alpha, most), tracer.spp // most
    # Each portion becomes a beam. Its number continues the pixel's sequence of samples.
    pixels, turns = (torch.arange(most, device=portions.device) < portions[:, None]).nonzero().unbind(1)
    width = max(1, size // spp)
    for start in range(0, len(pixels), width):
        chosen = pixels[start : start + width]
        frames, numbers, d_part, count = (x.index_select(0, chosen) for x in (*tracer.beams, d_rows, portions))
        beams = Beams(frames, turns[start : start + width].add(numbers, alpha=most))
        yield replace(tracer, beams=beams, spp=spp), d_part.div_(count[:, None] * spp)
