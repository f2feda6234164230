"""Drives the path tracer's kernels over chunks, and answers the paths that wait for torch."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wrender.model.beams import Beams
from wrender.ops._bridge import kernels, launch
from wrender.ops._records import room_for
from wrender.transport.chunks import Chunk, mean_over_chunks
from wrender.transport.looks import LOOK_WIDTH
from wrender.transport.snapshot import Snapshot

ROW_WIDTH = 17  # Of the kernels' `Row`
_BLOCK = 64  # The kernels' `BLOCK`
_PATHS = {"cpu": 2**16, "cuda": 2**22}  # In a chunk; or runs of them
_LONGEST_RUN = 16  # Paths that one thread sums. More would gain little, and keep Ctrl-C waiting.
_TAPED_VERTICES = {"cpu": 2**18, "cuda": 2**22}


class Answer(NamedTuple):
    """The looks that torch gave N waiting paths."""

    paths: Tensor  # (N,)
    depths: Tensor  # (N,)
    directions: Tensor  # (N, 3)
    looks: Tensor  # (N, LOOK_WIDTH)


class Tape(NamedTuple):
    vertices: Tensor  # (bounces + 1, paths, bytes)
    lengths: Tensor  # (paths,)


@dataclass
class PathTracer:
    """Estimates each beam's mean row without bias, from `spp` paths that depend on nothing but the seed."""

    snapshot: Snapshot
    beams: Beams
    spp: int
    bounces: int
    show_sky: bool
    seed: int
    all_lobes: bool = False
    tape_misses: bool = True

    def __post_init__(self) -> None:
        self.like, self.device = self.snapshot.like, self.snapshot.like.device
        self.kernels = kernels("paths", self.like.dtype)
        self.waits = [(index, thing) for index, thing in enumerate(self.snapshot.things) if thing.deferred]

    @property
    def taped_chunk_size(self) -> int:
        return max(_TAPED_VERTICES[self.device.type] // max(self.bounces + 1, 8), _BLOCK)

    def mean(self) -> Tensor:
        """Shape (beams, ROW_WIDTH)."""
        beams, size = len(self.beams.numbers), _PATHS[self.device.type]
        # Runs are as long as leaves enough of them to fill the device.
        longest = 1 if self.waits else min(max(2 * beams * self.spp // size, 1), _LONGEST_RUN)
        run = ceil(self.spp / ceil(self.spp / longest))

        def total(chunk: Chunk) -> Tensor:
            runs = ceil(len(chunk.samples) / run)
            rows = self.like.new_empty(len(chunk.beams) * runs, ROW_WIDTH)
            self.follow(chunk, self.new_queue(len(rows)) if self.waits else {}, rows, count=len(rows), run=run)
            return rows if runs == 1 else rows.view(-1, runs, ROW_WIDTH).sum(1)

        return mean_over_chunks(total, beams, self.spp, size * run)

    def narrowed(self, chunk: Chunk) -> tuple["PathTracer", Chunk]:
        """The same paths, with the chunk's beams numbered from zero."""
        return replace(self, beams=Beams(*map(chunk.part, self.beams))), chunk._replace(beams=range(len(chunk.beams)))

    def job(self, chunk: Chunk, lanes: int, **changes: int) -> dict[str, int]:
        """The members of the kernels' `Job`."""
        return {
            "count": chunk.size,
            "run": 1,
            "lanes": lanes,
            "first_beam": chunk.beams.start,
            "first_sample": chunk.samples.start,
            "samples": len(chunk.samples),
            "sample_bits": (self.spp - 1).bit_length(),
            "seed": self.seed,
            "bounces": self.bounces,
            "show_sky": int(self.show_sky),
            "all_lobes": int(self.all_lobes),
            "tape_misses": int(self.tape_misses),
        } | changes

    def launch_lanes(self, kernel: Any, job: dict[str, int], *arguments: Any) -> None:
        places = -(-job["count"] // (job["lanes"] * _BLOCK)) * _BLOCK
        launch(kernel, (job["lanes"], places), self.device, self.snapshot.world, job, *arguments, cost=4)

    def new_tape(self, size: int) -> Tape:
        vertices = room_for(self.kernels.Vertex, (self.bounces + 1, size), self.device)
        return Tape(vertices, self.like.new_empty(size, dtype=torch.int32))

    def tape_members(self, tape: Tape | None) -> dict[str, Any]:
        return {} if tape is None else tape._asdict()

    def new_d_answers(self, chunk: Chunk) -> Tensor:
        return self.like.new_empty(self.bounces + 1, chunk.size, LOOK_WIDTH)

    def new_queue(self, size: int) -> dict[str, Any]:
        """The members of the kernels' `Queue`."""
        paths = room_for(self.kernels.Path, (size,), self.device)
        states, depths = self.like.new_empty(2, size, dtype=torch.int32)
        questions, answers = self.like.new_empty(size, 2, 3), self.like.new_empty(size, LOOK_WIDTH)
        return {"paths": paths, "states": states, "depths": depths, "questions": questions, "answers": answers}

    def trace(self, chunk: Chunk, tape: Tape | None = None, *, turning: bool = False) -> tuple[Tensor, list[Answer]]:
        """Each path's row, and the answers that need a gradient. If `turning`, their directions need one."""
        rows = self.like.new_empty(chunk.size, ROW_WIDTH)
        queue = self.new_queue(chunk.size) if self.waits else {}
        return rows, self.follow(chunk, queue, rows, tape, turning=turning)

    def follow(
        self,
        chunk: Chunk,
        queue: dict[str, Any],
        rows: Tensor,
        tape: Tape | None = None,
        *,
        turning: bool = False,
        **changes: int,
    ) -> list[Answer]:
        """Run a chunk's paths until all are done: from the beams or, with `resume=1`, from the queue."""
        job = self.job(chunk, 2 * torch.get_num_threads() if self.like.is_cpu else 1, **changes)
        arguments = self.beams._asdict(), queue, self.tape_members(tape), rows
        answers: list[Answer] = []
        while True:
            self.launch_lanes(self.kernels.trace, job, *arguments)
            waiting = [(i, thing, (queue["states"] == i).nonzero()[:, 0]) for i, thing in self.waits]
            if not any(len(paths) for _, _, paths in waiting):
                return answers
            for index, thing, paths in waiting:
                if len(paths):
                    positions, directions = (
                        x.contiguous() for x in queue["questions"].index_select(0, paths).unbind(1)
                    )
                    with torch.set_grad_enabled(torch.is_grad_enabled() or (turning and thing.turns_with_view)):
                        directions.requires_grad_(turning)
                        looks = thing.answer(self.snapshot.looks[index].detach(), positions, directions)
                    queue["answers"].index_copy_(0, paths, looks.detach())
                    if looks.requires_grad:
                        answers.append(Answer(paths, queue["depths"][paths].long(), directions, looks))
            job["resume"] = 1
