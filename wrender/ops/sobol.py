"""Low-discrepancy random numbers."""

import torch
from torch import Tensor

from wrender.ops._bridge import kernels, launch
from wrender.ops._checks import broadcast, check


def sobol(streams: Tensor, indices: Tensor, dimensions: int, seed: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Owen-scrambled Sobol points in [0, 1), shape (..., dimensions).

    Every point is uniform, so estimates stay unbiased. Within a stream, the first 2ᵏ points are stratified in
    dimensions 0 and 1, in 2 and 3, and so on. Streams, seeds and pairs of dimensions are independent.

    Args:
        streams: Which sequence each point belongs to, such as its pixel; integers of shape (...).
        indices: Its place in that sequence; integers of shape (...).
        dimensions: Numbers a point.
        seed: Its lowest 32 bits are used.
        dtype: Of the result.
    """
    check("streams", streams, (...,), integer=True)
    check("indices", indices, (...,), like=streams, integer=True)
    shape = broadcast(streams=streams.shape, indices=indices.shape)
    out = streams.new_empty(shape.numel(), dimensions + dimensions % 2, dtype=dtype)
    check("the result", out, (...,))
    flat = [x.expand(shape).reshape(-1).contiguous() for x in (streams, indices)]
    if dimensions:
        launch(kernels("sobol_points", dtype, out.shape[1]).points, len(out), out.device, *flat, seed % 2**32, out)
    return out.view(*shape, out.shape[1])[..., :dimensions]
