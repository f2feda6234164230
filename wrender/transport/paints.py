"""Fitted materials as the kernels read them."""

from typing import Any

import torch
from torch import Tensor

from wrender.model.materials import ScaledAlbedo
from wrender.model.surface_fields import MIN_ROUGHNESS, MaterialField
from wrender.model.values import Value, as_like, may_need_gradient
from wrender.ops.density import box_members
from wrender.ops.hash_grid import level_records


def describe_paint(material: Value | None, like: Tensor) -> dict[str, Any]:
    """The members of the kernels' `Paint`; none unless this is a fitted material that is owed no gradient."""
    if torch.is_grad_enabled() and may_need_gradient(material):
        return {}
    scale, most = like.new_tensor([1, 1, 1, 1 - MIN_ROUGHNESS, 1]), like.new_ones(5)
    while type(material) is ScaledAlbedo and not callable(material.scale):  # Each clamps its product to one.
        most[:3] = most[:3].minimum(scale[:3])
        scale[:3] *= as_like(material.scale, like)
        material = material.material
    if type(material) is not MaterialField:
        return {}
    grid, offset = material.grid, like.new_tensor([0, 0, 0, MIN_ROUGHNESS, 0])
    return box_members(grid.bounds) | {
        "table": grid.table.detach().to(like).contiguous(),
        "levels": level_records(grid.layout, like.device),
        "gains": material.readout.view(-1, 5, 5).sum(2).to(like),
        "numbers": torch.stack([material.bias.to(like), scale, offset, most]),
    }
