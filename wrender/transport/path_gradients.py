"""Gradients of traced paths, for all but the camera.

Backward traces paths of its own, a chunk at a time, notes their vertices on a tape and walks back along it. Nothing is
kept from forward but the scene. Callables are the exception, because only running them shows autograd which tensors
they use: forward runs their chunks too, and backward repeats each under a checkpoint.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from wrender.ops._bridge import first_order, kernels, launch
from wrender.ops._records import as_array, room_for
from wrender.transport import layers
from wrender.transport.chunks import Chunk, chunks, mean_over_chunks
from wrender.transport.looks import LOOK_WIDTH
from wrender.transport.paths import ROW_WIDTH, PathTracer, Tape

_COPIED_NUMBERS = 2**25  # Each CPU thread sums into a copy of the gradient, as long as all copies stay below this.


def typical_collision(rows: Tensor) -> Tensor:
    """The mean row of the paths that ended in a volume, shape (1, ROW_WIDTH), from a picture's rows."""
    total = rows.sum(0, keepdim=True)
    typical = total / total[:, layers.ALPHA].clamp_min(1e-9)
    typical[:, layers.RGB] = total[:, layers.COLUMNS : -1] / total[:, -1].clamp_min(1e-9)
    typical[:, layers.ALPHA] = 1
    return typical


class Pullback:
    """Sums the gradient of taped chunks. `d_rows` is for one path of each beam, shape (beams, ROW_WIDTH)."""

    def __init__(self, tracer: PathTracer, d_rows: Tensor, baseline: Tensor | None = None) -> None:
        self.tracer, self.kernels = tracer, kernels("paths_adjoint", tracer.like.dtype)
        size = max(tracer.snapshot.size, 1)
        self.lanes = max(1, min(torch.get_num_threads(), _COPIED_NUMBERS // size)) if tracer.like.is_cpu else 1
        self.sums = tracer.like.new_zeros(self.lanes, size, dtype=torch.float64)
        self.members: dict[str, Any] = {"d_rows": d_rows, "baseline": baseline, "sums": self.sums}
        self.members["moving_lamps"] = int(tracer.snapshot.moving_lamps)

    def add(self, chunk: Chunk, tape: Tape, **wanted: Tensor | float) -> None:
        """`wanted` are further members of the kernels' `Pull` to fill."""
        tracer, members, taped = self.tracer, self.members | wanted, self.tracer.tape_members(tape)
        job, probed = tracer.job(chunk, self.lanes), tracer.snapshot.probed and self.members["baseline"] is not None
        if probed:
            members["probes"] = as_array(self.kernels.Probe, room_for(self.kernels.Probe, (chunk.size,), tracer.device))
        tracer.launch_lanes(self.kernels.pull_back, job, taped, members)
        if probed:
            queue, rows = tracer.new_queue(chunk.size), tracer.like.new_empty(chunk.size, ROW_WIDTH)
            seed = tracer.seed ^ 0x5BD1E995
            arguments = tracer.snapshot.world, job | {"seed": seed}, tracer.beams._asdict(), taped, members, queue, rows
            launch(self.kernels.start_probes, chunk.size, tracer.device, *arguments)
            tracer.follow(chunk, queue, rows, resume=1, seed=seed, all_lobes=0)
            tracer.launch_lanes(self.kernels.finish_probes, job, members, rows)

    def new_d_answers(self, chunk: Chunk) -> Tensor:
        return self.tracer.like.new_empty(self.tracer.bounces + 1, chunk.size, LOOK_WIDTH)


class _Replay(torch.autograd.Function):
    """Zeros, whose backward traces all chunks."""

    @staticmethod
    def forward(ctx: Any, tracer: PathTracer, baseline: Tensor, *tensors: Tensor) -> Tensor:
        ctx.tracer, ctx.baseline = tracer, baseline
        ctx.save_for_backward(*tensors)
        return tracer.like.new_zeros(len(tracer.beams.numbers), ROW_WIDTH)

    @staticmethod
    @first_order
    def backward(ctx: Any, d_rows: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Fails if one was edited since forward.
        tracer: PathTracer = ctx.tracer
        pullback, size = Pullback(tracer, d_rows / tracer.spp, ctx.baseline), tracer.taped_chunk_size
        tape = tracer.new_tape(min(size, len(d_rows) * tracer.spp))
        for chunk in chunks(len(d_rows), tracer.spp, size):
            tracer.trace(chunk, tape)
            pullback.add(chunk, tape)
        return None, None, *tracer.snapshot.gradients(pullback.sums)


class _Taped(torch.autograd.Function):
    """Zeros, whose backward walks back along one chunk's tape, to the scene's tensors and the looks from torch."""

    @staticmethod
    def forward(
        ctx: Any, tracer: PathTracer, baseline: Tensor, chunk: Chunk, tape: Tape, places: list[Tensor], *tensors: Tensor
    ) -> Tensor:
        ctx.tracer, ctx.baseline, ctx.chunk = tracer, baseline, chunk
        ctx.save_for_backward(*tape, *places)
        return tracer.like.new_zeros(len(chunk.beams), ROW_WIDTH)

    @staticmethod
    @first_order
    def backward(ctx: Any, d_rows: Tensor) -> tuple[Tensor | None, ...]:
        vertices, lengths, *places = ctx.saved_tensors
        tracer, chunk = ctx.tracer.narrowed(ctx.chunk), ctx.chunk._replace(beams=range(len(d_rows)))
        pullback = Pullback(tracer, d_rows, ctx.baseline)
        d_answers = pullback.new_d_answers(chunk)
        pullback.add(chunk, Tape(vertices, lengths), d_answers=d_answers)
        d_looks = [d_answers.flatten(0, 1).index_select(0, place) for place in places]
        return *[None] * 5, *tracer.snapshot.gradients(pullback.sums), *d_looks


def scene_gradient(tracer: PathTracer, picture: Tensor) -> Tensor:
    """Zeros like the `picture`'s rows, with the gradient of the tracer's mean. The picture has other random numbers."""
    snapshot = tracer.snapshot
    baseline = typical_collision(picture) if snapshot.probed else picture[:1]
    if not any(thing.may_need_gradient_in_torch for thing in snapshot.things):
        return _Replay.apply(tracer, baseline, *snapshot.tensors)

    def taped(chunk: Chunk) -> Tensor:
        tape = tracer.new_tape(chunk.size)
        _, answers = tracer.trace(chunk, tape)
        places = [answer.depths * chunk.size + answer.paths for answer in answers]
        return _Taped.apply(tracer, baseline, chunk, tape, places, *snapshot.tensors, *(a.looks for a in answers))

    def replayed(chunk: Chunk) -> Tensor:
        return checkpoint(taped, chunk, use_reentrant=False)

    zeros = mean_over_chunks(replayed, len(picture), tracer.spp, tracer.taped_chunk_size)
    if zeros.requires_grad:
        return zeros
    # No path met a callable that has a gradient. Theirs is then zero, and `backward` must still work.
    somewhere = picture.new_tensor([[0.48, 0.6, 0.64]])
    looks = (thing.answer(snapshot.looks[index], somewhere, somewhere) for index, thing in tracer.waits)
    return zeros + sum(look[:0].sum() for look in looks)
