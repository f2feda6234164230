"""Gradients of traced paths for a camera's pose and intrinsics.

Each path is held still in the world, from its first vertex on, while the camera moves. Materials, normals and shadows
therefore need no derivative, and may jump. Three things change: how much of the picture a piece of the world takes up;
the first ray, which turns about its end; and which pixel the vertex falls in, as it crosses the lines between pixels.
Those lines get paths of their own.

The three cancel where all paths of a pixel are alike, so each path counts only by how it differs from the picture.
Smoke at the lens would cross the picture infinitely fast, so within one marching step it is taken to move along.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.model.beams import Beams
from wrender.model.camera import Camera
from wrender.ops._bridge import first_order, kernels, launch
from wrender.ops._checks import refuse_gradient
from wrender.transport.chunks import Chunk, chunks
from wrender.transport.path_gradients import Pullback
from wrender.transport.paths import ROW_WIDTH, PathTracer, Tape

_THROUGH_LENS = "a camera with a lens has none where light scatters (a pinhole camera has)"


def _first_rays(tracer: PathTracer, chunk: Chunk, tape: Tape) -> tuple[Tensor, Tensor]:
    """Each path's first direction, and one over the distance to its first vertex."""
    directions, distances = tracer.like.new_empty(chunk.size, 3), tracer.like.new_empty(chunk.size)
    kernel = kernels("paths_adjoint", tracer.like.dtype).first_rays
    launch(kernel, chunk.size, tracer.device, tracer.tape_members(tape), directions, distances)
    return directions, 1 / distances.clamp_min(tracer.snapshot.step)[:, None]


def _add_gradient(tracer: PathTracer, camera: Camera, weights: Tensor, edges: int | None) -> None:
    """Add the part from the pixels' insides, or from one set of `edges`, to the `.grad` of the camera's tensors.

    For each beam, `weights` holds the gradient of its row, and last the value that the picture gives for that.
    """
    weights, size = weights.flatten(0, 1) / tracer.spp, tracer.taped_chunk_size
    d_rows, expected = weights[:, :-1].contiguous(), weights[:, -1]
    most = min(size, len(d_rows) * tracer.spp)
    tape, pullback = tracer.new_tape(most), Pullback(tracer.snapshot, most) if edges is None else None
    for chunk in chunks(len(d_rows), tracer.spp, size):
        rows, answers = tracer.trace(chunk, tape, turning=edges is None)
        values = (rows.view(len(chunk.beams), -1, ROW_WIDTH) @ chunk.part(d_rows)[..., None])[..., 0]
        values = (values - chunk.part(expected)[:, None]).flatten()
        directions, nearness = _first_rays(tracer, chunk, tape)
        d_origins = torch.zeros_like(directions)
        if pullback is not None:
            d_answers = tracer.new_d_answers(chunk)
            given = {"d_rows": d_rows, "expected": expected, "d_origins": d_origins, "d_answers": d_answers}
            pullback.add(tracer, chunk, tape, nearest=tracer.snapshot.step, **given)
            for paths, depths, turned, looks in answers:
                d_looks = d_answers[0, paths].masked_fill(depths[:, None] > 0, 0)
                (d_turned,) = torch.autograd.grad(looks, turned, d_looks, materialize_grads=True)
                d_turned = d_turned - turned * torch.linalg.vecdot(d_turned, turned)[:, None]
                d_origins.index_add_(0, paths, -d_turned * nearness[paths])
        with torch.enable_grad():
            # The vertex as the camera sees it, scaled to unit length so that the sky is no special case
            seen = directions - (camera.position - camera.position.detach()) * nearness
            pixels, depths = camera.project_directions(seen)
            if edges is None:
                scale = camera.intrinsics[:2].log().sum() - torch.linalg.slogdet(camera.to_world[:3, :3])[1]
                change = scale + seen.norm(dim=1).log() - 3 * depths.log()
            else:
                change = pixels[:, edges]
            (values @ change + d_origins.sum(0) @ camera.position).backward()


class _CameraGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tracer: PathTracer, picture: Tensor, to_world: Tensor, intrinsics: Tensor) -> Tensor:
        ctx.tracer, ctx.picture = tracer, picture
        ctx.save_for_backward(to_world, intrinsics, *tracer.snapshot.tensors)
        return torch.zeros_like(picture)

    @staticmethod
    @first_order
    def backward(ctx: Any, d_rows: Tensor) -> tuple[Tensor | None, ...]:
        to_world, intrinsics = (x.detach().requires_grad_() for x in ctx.saved_tensors[:2])
        camera, tracer = Camera(to_world, intrinsics, d_rows.shape[1], d_rows.shape[0]), ctx.tracer
        weights = torch.cat([d_rows, (d_rows * ctx.picture).sum(2, keepdim=True)], dim=2)
        _add_gradient(replace(tracer, beams=Beams.of_camera(camera), all_lobes=True), camera, weights, None)
        for edges in 0, 1:
            # A vertex that crosses a line leaves the pixel before it and enters the one after.
            crossing = F.pad(weights, (0, 0, 1, 1) if edges == 0 else (0, 0, 0, 0, 1, 1)).diff(dim=1 - edges)
            beams, seed = Beams.of_camera(camera, edges=edges), (tracer.seed + 1 + edges) % 2**32
            _add_gradient(replace(tracer, beams=beams, seed=seed), camera, crossing, edges)
        return None, None, to_world.grad, intrinsics.grad


def camera_gradient(tracer: PathTracer, picture: Tensor, cameras: Sequence[Camera]) -> Tensor:
    """Zeros like the `picture`'s rows, with the gradient of the tracer's mean. The picture has other random numbers."""
    pictures, zeros = picture.view(len(cameras), cameras[0].height, cameras[0].width, ROW_WIDTH), []
    for index, camera in enumerate(cameras):
        if camera.lens is not None:
            refuse_gradient(_THROUGH_LENS, to_world=camera.to_world, intrinsics=camera.intrinsics)
        own = replace(tracer, seed=(tracer.seed + 3 * index) % 2**32)
        zeros.append(_CameraGradient.apply(own, pictures[index], camera.to_world, camera.intrinsics))
    return torch.cat(zeros).view(picture.shape)
