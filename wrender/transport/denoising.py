"""An optional filter that trades a path-traced picture's noise for some blur in its lighting."""

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.ops._bridge import eager, kernels, launch
from wrender.ops._checks import check, refuse_gradient
from wrender.transport.layers import Layers

_NORMAL, _ALBEDO, _DEPTH = 0.35, 0.6, 0.03  # The differences that part two surfaces. The last is relative, a pixel.
_DARKEST = 0.05  # Added to the albedo by which the picture is divided
_PASSES = (1, 1, 0.0), (2, 1, 4.0), (2, 2, 1.5), (2, 4, 1.0)  # The kernel's reach, stride and deviations


def _background(rgb: Tensor, alpha: Tensor) -> Tensor:
    """What shows behind the outline of the objects, from the uncovered pixels beside it."""
    bare = (alpha <= 0).to(rgb)
    sums = F.avg_pool2d(torch.cat([rgb * bare, bare], dim=3).permute(0, 3, 1, 2), 3, 1, 1).permute(0, 2, 3, 1)
    return (1 - alpha) * sums[..., :3] / sums[..., 3:].clamp_min(1e-3)


def _check(layers: Layers) -> None:
    if not isinstance(layers, Layers):
        raise TypeError(f"layers must be the Layers that render returns, not {type(layers).__name__}")
    check("rgb", layers.rgb, (..., "height", "width", 3))
    for name, channels in ("alpha", ()), ("depth", ()), ("normal", (3,)), ("albedo", (3,)):
        check(name, getattr(layers, name), (*layers.rgb.shape[:-1], *channels), like=layers.rgb)
    refuse_gradient("a denoised picture is biased, and so would its gradient be", **layers._asdict())


@eager
def denoise(layers: Layers) -> Layers:
    """Smooth the lighting in `rgb` wherever the normal, the albedo and the depth show one surface.

    The result is biased: it is for looking at, not for a loss or a score. Layers that need a gradient are refused.

    Args:
        layers: A path-traced picture from `render`, or a batch of them. All but `rgb` are returned as they are.
    """
    _check(layers)
    shape = layers.rgb.shape
    if 0 in shape:
        return layers
    rgb, normal, albedo = (x.reshape(-1, *shape[-3:]) for x in (layers.rgb, layers.normal, layers.albedo))
    alpha, depth = (x.reshape(-1, *shape[-3:-1], 1) for x in (layers.alpha, layers.depth))
    guides = torch.cat([normal / _NORMAL, albedo / _ALBEDO, depth.clamp_min(1e-30).log() / _DEPTH, alpha], dim=3)
    behind, tint = _background(rgb, alpha), torch.where(alpha > 0, alpha * (albedo + _DARKEST), 1)
    light = F.pad((rgb - behind) / tint, (0, 1))
    kernel, spare = kernels("denoising", rgb.dtype).smooth, torch.empty_like(light)
    for sizes in _PASSES:
        launch(kernel, (len(rgb) * shape[-3], shape[-2]), rgb.device, guides, *sizes, light, spare)
        light, spare = spare, light
    return layers._replace(
        rgb=torch.where(alpha > 0, (light[..., :3] * tint + behind).clamp_min(0), rgb).reshape(shape)
    )
