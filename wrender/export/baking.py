"""Read a volume's look into textures."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from wrender import ops
from wrender.export.atlas import Atlas
from wrender.export.surface import POINTS_AT_ONCE, from_box, unit
from wrender.io.color import to_srgb
from wrender.model.grids import extent
from wrender.model.materials import CHANNELS, Finish
from wrender.model.radiance import SHELL_DEPTH
from wrender.model.values import evaluate
from wrender.model.volume import Volume
from wrender.transport.rendering import render
from wrender.transport.scene import Scene

_ABOVE, _BELOW = 1.5, 8  # How far from the mesh the look is sought, in cells of the lattice
_LEAST_RISE = 0.2  # The z of a normal in tangent space. Renderers turn black below zero.


def _texels(atlas: Atlas, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The numbers of the texels whose centres lie on a face, and there its position, normal and tangent, (N, 10)."""
    tree = ops.triangle_tree(F.pad(atlas.uv, (0, 1)), atlas.faces)
    attributes = torch.cat([atlas.vertices, atlas.normals, atlas.tangents], dim=1)
    for numbers in torch.arange(size * size).split(POINTS_AT_ONCE):
        centres = (torch.stack([numbers % size, numbers // size], dim=1) + 0.5) / size
        hits = ops.cast_rays(tree, F.pad(centres, (0, 1), value=1), torch.tensor([0.0, 0.0, -1.0]))
        if (covered := hits.faces >= 0).any():
            (a, b, c), weights = attributes[atlas.faces[hits.faces[covered]]].unbind(1), hits.barycentrics[covered]
            yield numbers[covered], a + weights[:, :1] * (b - a) + weights[:, 1:] * (c - a)


def _ray_ends(field: ops.DensityField, positions: Tensor, normals: Tensor, cell: float) -> Tensor:
    """Where rays end on average that come down the normals, since only there has a fit learned its look."""
    if field.relief:
        ends = ops.free_flight(field, positions + _ABOVE * cell * normals, -normals, positions.new_tensor(0.5))
        return positions + torch.where(ends < (_ABOVE + _BELOW) * cell, _ABOVE * cell - ends, 0)[:, None] * normals
    samples = ops.march(field, positions + _ABOVE * cell * normals, -normals, max_depth=SHELL_DEPTH)
    weights = ops.volume_weights(samples.density, samples.lengths, samples.offsets)
    weights = weights * (samples.distances < (_ABOVE + _BELOW) * cell + field.step)
    stopped, travelled = (ops.accumulate(weights, x, samples.offsets) for x in (None, samples.distances))
    return positions + torch.where(stopped > 0.1, _ABOVE * cell - travelled / stopped, 0)[:, None] * normals


def _finish(volume: Volume, positions: Tensor) -> Finish:
    look = volume.look()
    if callable(finish := look.get("finish")):
        return Finish(*finish(positions))
    return Finish(*(evaluate(x, look[x], CHANNELS[x], positions, bounds=volume.bounds) for x in Finish._fields))


def _in_tangent_space(shading: Tensor, normals: Tensor, tangents: Tensor) -> Tensor:
    """Invert x tangent + y bitangent + z normal. The interpolated frame is not orthonormal, and is used as it is."""
    tangent, cross = tangents[:, :3], torch.linalg.cross
    bitangent = tangents[:, 3:] * cross(normals, tangent)
    duals = torch.stack([cross(bitangent, normals), cross(normals, tangent), cross(tangent, bitangent)], dim=1)
    local = unit(tangents[:, 3:] * torch.linalg.vecdot(duals, shading[:, None]), shading.new_tensor([0, 0, 1]))
    return F.normalize(torch.cat([local[:, :2], local[:, 2:].clamp_min(_LEAST_RISE)], dim=1), dim=1)


def _lit(volume: Volume, field: ops.DensityField, positions: Tensor, frames: Tensor) -> dict[str, Tensor]:
    finish, normals = _finish(volume, positions), frames[:, :3]
    shading = volume.normals_at(field, positions, -F.normalize(normals, dim=1))
    ones = torch.ones_like(finish.roughness)
    textures = {
        "color": to_srgb(finish.albedo),
        "metallic_roughness": torch.stack([ones, finish.roughness, finish.metallic], dim=1),
        "normal": (_in_tangent_space(shading, normals, frames[:, 3:]) + 1) / 2,
        "specular": torch.stack([ones, ones, ones, finish.specular], dim=1),
    }
    if (emission := volume.look().get("emission")) is not None:
        textures["emission"] = to_srgb(evaluate("emission", emission, (3,), positions, bounds=volume.bounds))
    return textures


def _unlit(volume: Volume, positions: Tensor, normals: Tensor, distance: float) -> dict[str, Tensor]:
    """The colour that is seen head-on from close by. A radiance field has learned only its means along rays."""
    out = render(Scene([volume]), (positions + distance * normals, -normals), background=0)
    rest = (1 - out.alpha[:, None]) * volume.color_at(positions, -normals)
    return {"color": to_srgb(out.rgb + rest)}


def bake(volume: Volume, field: ops.DensityField, atlas: Atlas, size: int, resolution: int) -> dict[str, np.ndarray]:
    """8-bit textures for an atlas in box coordinates, whose surface was found at this `resolution`."""
    numbers, parts, cell = [], [], extent(volume.bounds) / resolution
    for covered, attributes in _texels(atlas, size):
        positions, frames = (
            from_box(attributes[:, :3], volume.bounds).to(field.table),
            attributes[:, 3:].to(field.table),
        )
        normals = unit(frames[:, :3], frames.new_tensor([0, 0, 1]))
        if volume.material is None:
            values = _unlit(volume, positions, normals, _ABOVE * cell)
        else:
            values = _lit(volume, field, _ray_ends(field, positions, normals, cell), frames)
        numbers.append(covered)
        parts.append({name: (255 * x.clamp(0, 1)).round().byte().cpu().numpy() for name, x in values.items()})

    if not parts:
        raise ValueError("no texel lies on the surface; raise the texture size")
    # Texels between the charts repeat their nearest neighbour, so that filtering shows no seams.
    rows, known = np.full(size * size, -1, dtype=np.int32), torch.cat(numbers).numpy()
    rows[known] = np.arange(len(known))
    grid = rows.reshape(size, size)
    nearest = grid[tuple(ndimage.distance_transform_edt(grid < 0, return_distances=False, return_indices=True))]
    return {name: np.concatenate([part[name] for part in parts]).take(nearest, axis=0) for name in parts[0]}
