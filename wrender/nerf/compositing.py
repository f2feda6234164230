"""Colour, accumulation and depth of rays that all have N intervals, through the ops' compositor."""

from typing import NamedTuple

import torch
from torch import Tensor

from wrender import ops
from wrender.ops._checks import check

BACKGROUNDS = ("white", "black", "random", "last-sample")
_NOTHING = 1e-10  # Keeps the expected depth of an empty ray finite.


class Composite(NamedTuple):
    color: Tensor  # (..., 3), with the background
    accumulation: Tensor  # (...), the sum of the weights
    median_depth: Tensor  # (...)
    expected_depth: Tensor  # (...), kept between the ray's first and last midpoint
    weights: Tensor  # (..., N)
    edges: Tensor  # (..., N + 1)


def _check_background(background: str) -> None:
    if background not in BACKGROUNDS:
        raise ValueError(f"background must be one of {', '.join(BACKGROUNDS)}, but is {background!r}")


def midpoints(edges: Tensor) -> Tensor:
    """The (..., N) distances at which a field is read."""
    return (edges[..., 1:] + edges[..., :-1]) / 2


def composite(density: Tensor, color: Tensor, edges: Tensor, background: str = "white") -> Composite:
    """Integrate along rays. Differentiable once in every tensor.

    Args:
        density: Shape (..., N).
        color: Shape (..., N, 3).
        edges: Shape (..., N + 1).
        background: "white", "black", "last-sample" for the colour of each ray's last interval, or "random", which adds
            nothing here and leaves the colour to `over_background`.
    """
    check("density", density, (..., "intervals"))
    *shape, count = density.shape
    if count == 0:
        raise ValueError(f"density must hold at least one interval for each ray, but has shape {tuple(density.shape)}")
    check("color", color, (*shape, count, 3), like=density)
    check("edges", edges, (*shape, count + 1), like=density)
    _check_background(background)
    offsets = torch.arange(0, density.numel() + 1, count, device=density.device)
    weights = ops.volume_weights(density.flatten(), edges.diff().flatten(), offsets)
    distances = midpoints(edges)
    values = torch.cat([color, torch.stack([torch.ones_like(distances), distances], dim=-1)], dim=-1)
    sums = ops.accumulate(weights, values.view(-1, 5), offsets).view(*shape, 5)
    total, accumulation, weights = sums[..., :3], sums[..., 3], weights.view(density.shape)
    if background in ("white", "last-sample"):
        total = total + (1 - accumulation[..., None]) * (1 if background == "white" else color[..., -1, :])
    expected = (sums[..., 4] / (accumulation + _NOTHING)).clamp(distances[..., 0], distances[..., -1])
    return Composite(total, accumulation, ops.median_depth(weights, distances), expected, weights, edges)


def over_background(rendered: Composite, photo: Tensor, background: str = "white") -> tuple[Tensor, Tensor]:
    """The (..., 3) prediction and target for a loss.

    Args:
        rendered: From `composite`, with the same `background`.
        photo: Colours and their straight alpha, shape (..., 4).
        background: "random" draws one colour for each ray from torch's generator, and puts it behind both. With
            "last-sample" the photo goes over black.
    """
    check("photo", photo, (*rendered.accumulation.shape, 4), like=rendered.color)
    _check_background(background)
    prediction, alpha = rendered.color, photo[..., 3:]
    behind: Tensor | bool = background == "white"
    if background == "random":
        behind = torch.rand_like(prediction)
        prediction = prediction + (1 - rendered.accumulation[..., None]) * behind
    return prediction, alpha * photo[..., :3] + (1 - alpha) * behind


def scale_gradients(density: Tensor, color: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    """Return `density` and `color`, with their gradients multiplied by min(t², 1) at each midpoint t.

    This alters the derivative on purpose, against floaters near the cameras (Philip and Deschaintre 2023).
    """
    check("density", density, (..., "intervals"))
    check("color", color, (*density.shape, 3), like=density)
    check("edges", edges, (*density.shape[:-1], density.shape[-1] + 1), like=density)
    scale = midpoints(edges.detach()).square().clamp_max(1)
    return torch.lerp(density.detach(), density, scale), torch.lerp(color.detach(), color, scale[..., None])
