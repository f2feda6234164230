"""Gradients of traced paths, for all but the camera.

Backward traces paths of its own, a chunk at a time, notes their vertices on a tape and walks back along it. Nothing is
kept from forward but the scene. Callables are the exception, because only running them shows autograd which tensors
they use: forward runs their chunks too, and if there are several, backward repeats each.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from wrender.ops._bridge import first_order, kernels, launch
from wrender.ops._records import room_for
from wrender.transport import layers
from wrender.transport.chunks import Chunk, chunks, mean_over_chunks
from wrender.transport.effort import spread_effort
from wrender.transport.paths import ROW_WIDTH, PathTracer, Tape
from wrender.transport.snapshot import Snapshot
from wrender.transport.sums import Sums

_THREAD_PATHS = 2**13  # In a chunk on the CPU. A longer tape costs more to map into memory than to fill.


def _typical_collision(rows: Tensor) -> Tensor:
    """The mean row of the paths that ended in a volume, shape (1, ROW_WIDTH), from a picture's rows."""
    total = rows.sum(0, keepdim=True)
    typical = total / total[:, layers.ALPHA].clamp_min(1e-9)
    typical[:, layers.RGB] = total[:, layers.COLUMNS : -1] / total[:, -1].clamp_min(1e-9)
    typical[:, layers.ALPHA] = 1
    return typical


class Pullback:
    """Sums the gradient of taped chunks of a snapshot's paths, of which there are at most so many."""

    def __init__(self, snapshot: Snapshot, paths: int) -> None:
        self.snapshot, self.sums = snapshot, Sums(snapshot, paths)
        self.kernels = kernels("paths_adjoint", snapshot.like.dtype)

    def add(self, tracer: PathTracer, chunk: Chunk, tape: Tape, **given: Tensor | float) -> None:
        """`given` are members of the kernels' `Pull`: `d_rows`, for one path of each beam, and any that are wanted."""
        members = given | {"moving_lamps": int(self.snapshot.moving_lamps)}
        job, taped = tracer.job(chunk, self.sums.lanes), tracer.tape_members(tape)
        in_lane = chunk.size // self.sums.lanes + tracer.kernels.BLOCK
        probed = self.snapshot.probed and "baseline" in given
        if probed:
            members["probes"] = room_for(self.kernels.Probe, (chunk.size,), tracer.device)
        with self.sums.adding(in_lane * (tracer.bounces + 1)) as sums:
            tracer.launch_lanes(self.kernels.pull_back, job, taped, members | {"sums": sums})
        if probed:
            queue, rows = tracer.new_queue(chunk.size), tracer.like.new_empty(chunk.size, ROW_WIDTH)
            seed = tracer.seed ^ 0x5BD1E995
            arguments = self.snapshot.world, job | {"seed": seed}, tracer.beams._asdict(), taped, members, queue, rows
            launch(self.kernels.start_probes, chunk.size, tracer.device, *arguments)
            tracer.follow(chunk, queue, rows, resume=1, seed=seed, all_lobes=0)
            with self.sums.adding(in_lane) as sums:
                tracer.launch_lanes(self.kernels.finish_probes, job, members | {"sums": sums}, rows)


class _Replay(torch.autograd.Function):
    """A picture's rows, whose backward traces all chunks."""

    @staticmethod
    def forward(ctx: Any, tracer: PathTracer, baseline: Tensor, picture: Tensor, *tensors: Tensor) -> Tensor:
        ctx.tracer, ctx.baseline, ctx.alpha = tracer, baseline, picture[:, layers.ALPHA, None]
        ctx.save_for_backward(*tensors)
        return picture.detach()

    @staticmethod
    @first_order
    def backward(ctx: Any, d_rows: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Fails if one was edited since forward.
        tracer: PathTracer = ctx.tracer
        paths, size = len(d_rows) * tracer.spp, tracer.taped_chunk_size
        if tracer.like.is_cpu and not tracer.waits:
            size = min(size, _THREAD_PATHS * torch.get_num_threads())
        pullback, tape = Pullback(tracer.snapshot, paths), tracer.new_tape(min(size, paths))
        for part, d_part in spread_effort(tracer, d_rows, ctx.alpha, size):
            for chunk in chunks(len(d_part), part.spp, size):
                part.trace(chunk, tape)
                pullback.add(part, chunk, tape, d_rows=d_part, baseline=ctx.baseline)
        return None, None, None, *pullback.sums.gradients()


class _Taped(torch.autograd.Function):
    """Zeros, whose backward walks back along one chunk's tape, to the scene's tensors and the looks from torch."""

    @staticmethod
    def forward(
        ctx: Any, tracer: PathTracer, baseline: Tensor, chunk: Chunk, tape: Tape, places: list[Tensor], *tensors: Tensor
    ) -> Tensor:
        ctx.tracer, ctx.baseline, ctx.chunk = tracer, baseline, chunk
        ctx.save_for_backward(*tape, *places, *tracer.snapshot.tensors)  # The last, so that an edit of one is noticed
        ctx.answers = len(places)
        return tracer.like.new_zeros(len(chunk.beams), ROW_WIDTH)

    @staticmethod
    @first_order
    def backward(ctx: Any, d_rows: Tensor) -> tuple[Tensor | None, ...]:
        vertices, lengths, *places = ctx.saved_tensors
        tracer, chunk = ctx.tracer.narrowed(ctx.chunk)
        pullback, d_answers = Pullback(tracer.snapshot, chunk.size), tracer.new_d_answers(chunk)
        given = {"d_rows": d_rows, "baseline": ctx.baseline, "d_answers": d_answers}
        pullback.add(tracer, chunk, Tape(vertices, lengths), **given)
        d_looks = [d_answers.flatten(0, 1).index_select(0, place) for place in places[: ctx.answers]]
        return *[None] * 5, *pullback.sums.gradients(), *d_looks


def with_scene_gradient(tracer: PathTracer, picture: Tensor) -> Tensor:
    """The `picture`'s rows, with the gradient of the tracer's mean. The picture has other random numbers."""
    snapshot = tracer.snapshot
    misses = snapshot.probed or (snapshot.learns_sky and tracer.show_sky)  # Whether they are owed a gradient
    tracer = replace(tracer, all_lobes=snapshot.all_lobes, tape_misses=misses, show_sky=tracer.show_sky and misses)
    baseline = _typical_collision(picture) if snapshot.probed else picture[:1]
    if not snapshot.waits_for_gradient:
        return _Replay.apply(tracer, baseline, picture, *snapshot.tensors)

    def taped(chunk: Chunk) -> Tensor:
        tape = tracer.new_tape(chunk.size)
        _, answers = tracer.trace(chunk, tape)
        places = [answer.depths * chunk.size + answer.paths for answer in answers]
        return _Taped.apply(tracer, baseline, chunk, tape, places, *snapshot.tensors, *(a.looks for a in answers))

    size = tracer.taped_chunk_size
    replayed = taped if len(picture) * tracer.spp <= size else partial(checkpoint, taped, use_reentrant=False)
    return picture + mean_over_chunks(replayed, len(picture), tracer.spp, size)
