"""Pictures of a render's derivative with respect to one number."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from wrender.model.camera import Camera
from wrender.transport.rendering import render
from wrender.transport.scene import Scene


def derivative_images(
    setup: Callable[[Tensor], tuple[Scene, Camera]],
    value: Tensor,
    step: float,
    spp: int | None = None,
    bounces: int = 8,
) -> tuple[Tensor, Tensor]:
    """The (H, W) derivative of each pixel's mean colour by autograd, and by a central difference.

    Autograd needs a backward pass for every pixel, so each is rendered alone; keep the picture small.

    Args:
        setup: Makes the scene and the camera from a tensor that holds one number.
        value: Where to differentiate.
        step: For the finite difference, whose two renders share their random numbers.
    """
    with torch.no_grad():
        ahead, behind = (render(*setup(value + h), spp, bounces, seed=0).rgb.mean(-1) for h in (step, -step))
    derivative, value = torch.empty_like(ahead), value.detach().requires_grad_()
    with torch.enable_grad():
        scene, camera = setup(value)
        for row, column in product(*map(range, ahead.shape)):
            shift = camera.intrinsics.new_tensor([0, 0, column, row])
            pixel = replace(camera, intrinsics=camera.intrinsics - shift, width=1, height=1)
            color = render(scene, pixel, spp, bounces, seed=1 + row * camera.width + column).rgb.mean()
            derivative[row, column] = torch.autograd.grad(color, value, retain_graph=True)[0]
    return derivative, (ahead - behind) / (2 * step)
