"""Keep what is derived from tensors, without ever letting it go stale."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

Result = TypeVar("Result")


def _same(a: Tensor, b: Tensor) -> bool:
    return (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)


def remembered(derive: Callable[..., Result]) -> Callable[..., Result]:
    """Wrap a function of tensors, so that it keeps its last result for as long as its first argument lives.

    The arguments are compared with copies, since a fused optimiser or an edit of `.data` leaves no other sign.
    """
    known = WeakTensorKeyDictionary()

    def recall(*tensors: Tensor) -> Result:
        copies, result = known.get(tensors[0], ((), None))
        if len(copies) != len(tensors) or not all(map(_same, copies, tensors)):
            with torch.inference_mode(False), torch.no_grad():
                copies = [tensor.clone() for tensor in tensors]
                result = derive(*copies)
            known[tensors[0]] = copies, result
        return result

    return recall
