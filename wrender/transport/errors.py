"""The squared error of a render, from paths that are traced once and serve both the picture and its gradient."""

from typing import Any

import torch
from torch import Tensor

from wrender.ops._bridge import eager, first_order
from wrender.transport import layers
from wrender.transport.callables import watched
from wrender.transport.chunks import chunks
from wrender.transport.path_gradients import Pullback, typical_collision
from wrender.transport.paths import ROW_WIDTH, PathTracer
from wrender.transport.rendering import DEFAULT_SPP, Colors, Renderer
from wrender.transport.scene import Scene
from wrender.transport.views import View


class _Fused(torch.autograd.Function):
    """Σ weights (A - target) (B - target) for two tracers' pictures. Forward sums the gradient too."""

    @staticmethod
    def forward(
        ctx: Any, halves: list[PathTracer], target: Tensor, weights: Tensor, background: Tensor, *tensors: Tensor
    ) -> Tensor:
        spp, size, snapshot = halves[0].spp, halves[0].taped_chunk_size, halves[0].snapshot
        tapes = [half.new_tape(min(size, len(target) * spp)) for half in halves]
        pullback, total = Pullback(snapshot), target.new_zeros(())
        for whole in chunks(len(target), spp, size):
            narrowed, behind = [half.narrowed(whole) for half in halves], whole.part(background)
            rows = [
                whole.sum(half.trace(chunk, tape)[0]) / spp for (half, chunk), tape in zip(narrowed, tapes, strict=True)
            ]
            errors = [x[:, layers.RGB] + (1 - x[:, layers.ALPHA, None]) * behind - whole.part(target) for x in rows]
            total += (whole.part(weights) * errors[0] * errors[1]).sum()
            for (half, chunk), tape, other, error in zip(narrowed, tapes, rows[::-1], errors[::-1], strict=True):
                d_rows = target.new_zeros(len(error), ROW_WIDTH)
                d_rows[:, layers.RGB] = d_rgb = whole.part(weights) * error / spp
                d_rows[:, layers.ALPHA] = -(d_rgb * behind).sum(1)
                baseline = typical_collision(other) if snapshot.probed else other[:1]
                pullback.add(half, chunk, tape, d_rows=d_rows, baseline=baseline)
        ctx.save_for_backward(*pullback.gradients())
        return total

    @staticmethod
    @first_order
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        return *[None] * 4, *(d_total * gradient for gradient in ctx.saved_tensors)


@eager
def squared_error(
    scene: Scene,
    camera: View,
    target: Colors,
    spp: int | None = None,
    bounces: int = 8,
    seed: int | None = None,
    background: Colors | None = None,
    weights: Colors = 1.0,
) -> Tensor:
    """The mean of `weights * (render(...).rgb - target)²`, with its gradient in about half the time.

    The samples are split into two independent pictures, whose errors are multiplied. The result is therefore an
    unbiased estimate of the converged picture's error, without the noise's share, and may be negative. Each half's
    paths also give the gradient for the other's error, so none is traced twice. That saving is lost where the
    gradient goes to a camera, or to a material or colour that is a callable or a grid.

    Args:
        target: Linear colours that broadcast to the shape of `rgb`, as `weights` do.
        spp: Samples a pixel, rounded up to an even number. The other arguments are those of `render`.
    """
    renderer = Renderer(scene, camera, spp, bounces, seed, background)
    target, weights = renderer.picture("target", target), renderer.picture("weights", weights)
    if spp is None and not scene.has_materials:
        return (weights * (renderer.layers(None).rgb - target).square()).mean()
    half, given = ((spp or DEFAULT_SPP) + 1) // 2, (target, weights, renderer.background)
    if scene.has_materials and target.numel() and not any(x.requires_grad for x in (*given, renderer.frames)):
        snapshot, halves = renderer.snapshot, [renderer.tracer(half).for_scene_gradient() for _ in range(2)]
        if snapshot.tensors and not snapshot.waits_for_gradient and half <= halves[0].taped_chunk_size:
            return watched(
                _Fused.apply(halves, *(x.reshape(-1, 3) for x in given), *snapshot.tensors) / target.numel(), scene
            )
    first, second = (renderer.layers(half).rgb - target for _ in range(2))
    return (weights * first * second).mean()
