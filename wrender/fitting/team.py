"""The processes that share one job through `torch.distributed`. The first, which leads, does all the writing."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

Value = TypeVar("Value")
_PATIENCE = timedelta(hours=6)  # The others wait while the leader searches for poses.


class Team(NamedTuple):
    """By default a single process, for which every method is free."""

    rank: int = 0
    size: int = 1

    @staticmethod
    def current() -> "Team":
        if not dist.is_initialized():
            raise ValueError("distributed needs a process group; call torch.distributed.init_process_group first")
        return Team(dist.get_rank(), dist.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, value: Value) -> Value:
        """The leader's value. It is pickled, so the processes must trust each other."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, 0)
        return box[0]

    def align(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite tensors with the leader's."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(copy := tensor.detach().contiguous(), 0)
            tensor.detach().copy_(copy)

    def average(self, parameters: Iterable[nn.Parameter]) -> None:
        """Replace each gradient by the mean over all processes."""
        if self.size == 1:
            return
        gradients = []
        for parameter in parameters:
            if parameter.requires_grad:  # One process's batch may have missed what another's used.
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.contiguous()
                gradients.append(parameter.grad.div_(self.size))
        for work in [dist.all_reduce(gradient, async_op=True) for gradient in gradients]:
            work.wait()

    def in_turn(self, function: Callable[[], Value]) -> Value:
        """Call it in the leader, and only then in the others, which can so read what the leader wrote."""
        results = [function()] if self.leads else []
        self.share(None)
        return results[0] if self.leads else function()

    def spread(self, function: Callable[[int], Value], count: int) -> Iterator[Value]:
        """Call it for each number below `count`, in some process. The leader gets the results in order; others none."""
        for first in range(0, count, self.size):
            results: list[Any] = [function(first + self.rank) if first + self.rank < count else None] * self.size
            if self.size > 1:
                dist.gather_object(results[0], results if self.leads else None, 0)
            yield from results[: count - first] if self.leads else ()


@contextmanager
def launched_team() -> Iterator[Team]:
    """Join the other processes if `torchrun` started this one, each on a GPU of its own if there are any."""
    if not dist.is_torchelastic_launched():
        yield Team()
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=_PATIENCE)
    try:
        yield Team.current()
    finally:
        dist.destroy_process_group()
