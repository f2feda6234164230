"""Texture coordinates, and the tangent frames that go with them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.export.surface import Triangles, unit
from wrender.io.extras import import_extra

_PIECE_FACES = 2000  # xatlas takes far more than linear time over a chart, so it is given the mesh in pieces.
_ENLARGED = 1000.0  # xatlas ignores faces whose area is below an absolute limit.


class Atlas(NamedTuple):
    """A mesh that is cut along its charts' seams."""

    vertices: Tensor  # (V, 3)
    faces: Tensor  # (F, 3)
    uv: Tensor  # (V, 2), from the texture's top left corner
    normals: Tensor  # (V, 3)
    tangents: Tensor  # (V, 4): along u, then the sign that makes normal × tangent point to the texture's top


def _pieces(centres: Tensor, faces: Tensor) -> Iterator[Tensor]:
    if len(faces) <= _PIECE_FACES:
        yield faces
        return
    for half in centres[:, (centres.amax(0) - centres.amin(0)).argmax()].argsort().chunk(2):
        yield from _pieces(centres[half], faces[half])


def _around_vertices(mesh: Triangles, values: Tensor) -> Tensor:
    """Sum the faces' (F, C) values at their corners, weighed by the angles there, as MikkTSpace does."""
    corners = mesh.vertices[mesh.faces]
    ahead, behind = (F.normalize(corners.roll(shift, 1) - corners, dim=2) for shift in (1, -1))
    weighed = torch.linalg.vecdot(ahead, behind).clamp(-1, 1).acos()[..., None] * values[:, None]
    return values.new_zeros(len(mesh.vertices), values.shape[1]).index_add(
        0, mesh.faces.flatten(), weighed.flatten(0, 1)
    )


def _tangents(mesh: Triangles, uv: Tensor, normals: Tensor) -> Tensor:
    (e1, e2), (t1, t2) = ((x[mesh.faces[:, 1:]] - x[mesh.faces[:, :1]]).unbind(1) for x in (mesh.vertices, uv))
    winding = (t1[:, :1] * t2[:, 1:] - t2[:, :1] * t1[:, 1:]).sign()
    along_u = unit(winding * (e1 * t2[:, 1:] - e2 * t1[:, 1:]), torch.zeros(3))
    summed, winding = _around_vertices(mesh, torch.cat([along_u, winding], dim=1)).split([3, 1], dim=1)
    any_across = F.normalize(torch.linalg.cross(normals, torch.eye(3)[normals.abs().argmin(1)]), dim=1)
    tangents = unit(torch.linalg.cross(torch.linalg.cross(normals, summed), normals), any_across)
    return torch.cat([tangents, torch.where(winding > 0, -1.0, 1.0)], dim=1)  # v runs down the texture.


def unwrap(mesh: Triangles, texture_size: int) -> Atlas:
    """Lay the mesh out on one square texture."""
    xatlas = import_extra("xatlas", "export")
    packed, options, sources = xatlas.Atlas(), xatlas.PackOptions(), []
    for faces in _pieces(mesh.vertices[mesh.faces].mean(1), mesh.faces):
        used, own = faces.unique(return_inverse=True)
        packed.add_mesh(_ENLARGED * mesh.vertices[used].numpy(), own.numpy().astype(np.uint32))
        sources.append(used)
    # Its atlas outgrows the size that is asked for, which would shrink the gaps between charts to less than a texel.
    options.resolution, options.padding = min(texture_size // 2, 1024), 1
    packed.generate(pack_options=options)

    originals, all_faces, all_uv, count = [], [], [], 0
    for index, used in enumerate(sources):
        copied, own, uv = packed[index]
        originals.append(used[copied.astype(np.int64)])
        all_faces.append(torch.from_numpy(own.astype(np.int64)) + count)
        all_uv.append(torch.from_numpy(uv))
        count += len(copied)
    original, uv = torch.cat(originals), torch.cat(all_uv)
    cut = Triangles(mesh.vertices[original], torch.cat(all_faces))
    up = torch.tensor([0.0, 0.0, 1.0])
    normals = unit(_around_vertices(mesh, unit(mesh.area_normals(), up)), up)[original]
    return Atlas(*cut, uv, normals, _tangents(cut, uv, normals))
