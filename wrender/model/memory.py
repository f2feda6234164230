"""Keep what is derived from tensors, without ever letting it go stale."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

Result = TypeVar("Result")
_IN_NUMPY = torch.float32, torch.float64, torch.int64, torch.bool  # On the CPU, it compares them twice as fast.


def _same(copies: Sequence[Tensor], tensors: Sequence[Tensor]) -> bool:
    """With at most one wait for a GPU."""
    if [(x.shape, x.dtype, x.device) for x in copies] != [(x.shape, x.dtype, x.device) for x in tensors]:
        return False
    verdicts = []
    for copy, tensor in zip(copies, tensors, strict=True):
        if not (copy.is_cpu and copy.dtype in _IN_NUMPY):
            verdicts += [(copy == tensor).all()] * (copy.numel() > 0)
        elif not (copy.numpy() == tensor.numpy(force=True)).all():
            return False
    return not verdicts or bool(torch.stack([x.to(verdicts[0].device) for x in verdicts]).all())


def remembered(derive: Callable[..., Result]) -> Callable[..., Result]:
    """Wrap a function of tensors, so that it keeps its last result for as long as its first argument lives.

    The arguments are compared with copies, since a fused optimiser or an edit of `.data` leaves no other sign.
    """
    known = WeakTensorKeyDictionary()

    def recall(*tensors: Tensor) -> Result:
        copies, result = known.get(tensors[0], ((), None))
        if not _same(copies, tensors):
            with torch.inference_mode(False), torch.no_grad():
                copies = [tensor.clone() for tensor in tensors]
                result = derive(*copies)
            known[tensors[0]] = copies, result
        return result

    return recall
