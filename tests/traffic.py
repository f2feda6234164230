from collections import Counter

from torch.utils._python_dispatch import TorchDispatchMode


class Traffic(TorchDispatchMode):
    """Counts what on a GPU would wait for the device, or copy numbers to it."""

    WAITS = "_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "repeat_interleave"

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.counts.update(waits=name in self.WAITS, copies=name == "lift_fresh")
        return function(*args, **kwargs or {})
