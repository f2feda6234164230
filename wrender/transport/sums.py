"""The memory in which the kernels sum a scene's gradients. `wrender.kernels.sums` says how threads share it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from wrender.ops._bridge import kernels, launch
from wrender.ops._records import room_for
from wrender.transport.snapshot import Snapshot

_LANE_PATHS = 1024  # Fewer are not worth a thread.
_FEW_PATHS = 2**16  # So many can be summed in single precision, which spares a large tensor its conversion.
_OWNERS_PER_LANE = 2  # More than one, since some parts of a tensor are seen more than others
_TERMS = 8  # The most that one vertex owes one tensor
_SEGMENTS = 2  # Of a vertex: the ray that found it, and its shadow ray
_GAP = 16  # Numbers between two lanes' rows, which keeps them in different cache lines


class Sums:
    """The gradients of a snapshot's `tensors`, from so many `paths`."""

    def __init__(self, snapshot: Snapshot, paths: int) -> None:
        self.snapshot, like = snapshot, snapshot.like
        self.kernels = kernels("sums", like.dtype)
        self.lanes = max(1, min(torch.get_num_threads(), paths // _LANE_PATHS)) if like.is_cpu else 1
        self.copies = like.new_zeros(self.lanes, snapshot.copied + _GAP, dtype=torch.float64)
        self.shared = like.new_zeros(snapshot.shared, dtype=like.dtype if paths <= _FEW_PATHS else torch.float64)
        self.members = {"copies": self.copies, "brief" if self.shared.dtype == like.dtype else "shared": self.shared}
        self.notes: dict[str, Tensor] = {}
        self.vertices = 0

    def _room_for_notes(self, vertices: int) -> dict[str, Tensor]:
        """For so many vertices in each lane. Only what is noted is touched."""
        if vertices > self.vertices:
            snapshot, first, self.vertices = self.snapshot, self.kernels.COPIED, vertices
            # A vertex meets one thing's textures and an emitter's, the skies, the constant looks, the lamps and a grid.
            met = max([0] + [len(thing.tables) for thing in snapshot.things]) + snapshot.sky_count + 3
            terms = _TERMS * min(met, sum(start >= first for start in snapshot.starts))
            crossings = _SEGMENTS * sum(start >= first for start in snapshot.grid_starts)
            self.notes = {
                "terms": room_for(self.kernels.Term, (self.lanes, vertices * terms), self.copies.device),
                "crossings": room_for(self.kernels.Crossing, (self.lanes, vertices * crossings), self.copies.device),
            }
        return self.notes

    @contextmanager
    def adding(self, vertices: int) -> Iterator[dict[str, Any]]:
        """The members of the kernels' `Sums`, for a launch in which each lane visits at most so many vertices."""
        if self.lanes == 1 or len(self.shared) == 0:
            yield self.members
            return
        owners, like = _OWNERS_PER_LANE * self.lanes, self.snapshot.like
        tallies = like.new_zeros(self.lanes, self.kernels.LATEST + owners + _GAP, dtype=torch.int32)
        members = self.members | self._room_for_notes(vertices) | {"owners": owners, "tallies": tallies}
        yield members
        launch(self.kernels.settle_terms, owners, like.device, members, cost=vertices)
        if self.notes["crossings"].numel():
            kernel = kernels("flights_adjoint", like.dtype).settle_crossings
            launch(kernel, owners, like.device, self.snapshot.world, members, cost=vertices)

    def gradients(self) -> list[Tensor]:
        dtype, first = self.snapshot.like.dtype, self.kernels.COPIED
        small = (self.copies[0] if self.lanes == 1 else self.copies.sum(0)).to(dtype)
        large = self.shared.to(dtype)
        return [
            (small[start:] if start < first else large[start - first :])[: tensor.numel()].view(tensor.shape)
            for start, tensor in zip(self.snapshot.starts, self.snapshot.tensors, strict=True)
        ]
