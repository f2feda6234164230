"""All of a scene's meshes as one."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.model.memory import remembered
from wrender.model.mesh import Mesh
from wrender.transport.looks import Thing

_LEAST_BRIGHTNESS = 0.01  # Of the brightest emitter's. A dark one is still owed a gradient.


@remembered
def _merged(*tensors: Tensor) -> tuple[ops.TriangleTree, Tensor, Tensor]:
    """From each mesh's vertices, faces and the things of those, to a tree, the vertices and the kernels' faces."""
    vertices = torch.cat([x.to(tensors[-1]) for x in tensors[0:-1:3]])
    starts = accumulate(map(len, tensors[0:-1:3]), initial=0)
    parts = zip(tensors[1::3], tensors[2::3], starts, strict=False)
    faces = torch.cat([F.pad(f + start, (0, 1)) + F.pad(things.to(f), (3, 0)) for f, things, start in parts])
    faces = faces.to(vertices.device)
    return ops.triangle_tree(vertices, faces[:, :3]), vertices, faces.int()


def _per_vertex(meshes: Sequence[Mesh], name: str, width: int, like: Tensor) -> Tensor | None:
    given = [getattr(mesh, name) for mesh in meshes]
    if all(x is None for x in given):
        return None
    sizes = (len(mesh.vertices) for mesh in meshes)
    return torch.cat([like.new_zeros(n, width) if x is None else x.to(like) for x, n in zip(given, sizes, strict=True)])


def mesh_things(meshes: Sequence[Mesh]) -> list[Thing]:
    starts = accumulate((len(mesh.vertices) for mesh in meshes), initial=0)
    pairs = zip(meshes, starts, strict=False)
    return [Thing(mesh, each.look(), each.wrap, start) for mesh, start in pairs for each in mesh.materials]


def describe_meshes(meshes: Sequence[Mesh], things: list[Thing], like: Tensor) -> tuple[dict[str, Any], list[float]]:
    """The members of the kernels' `Mesh`, and each thing's `aimed`. The meshes' things are the last."""
    aimed = [0.0] * len(things)
    if not meshes:
        return {}, aimed
    first, tensors = len(things) - sum(len(mesh.materials) for mesh in meshes), []
    for mesh in meshes:
        index = mesh.faces.new_zeros(1) if mesh.material_index is None else mesh.material_index
        tensors += [mesh.vertices, mesh.faces, first + index[:, None]]
        first += len(mesh.materials)
    tree, vertices, faces = _merged(*tensors, like)
    described = {"tree": tree.as_struct(), "vertices": vertices, "faces": faces}
    described |= {name: _per_vertex(meshes, name, width, like) for name, width in (("uv", 2), ("normals", 3))}

    # Emitters are aimed at in proportion to their power. An emission that only torch can read is not aimed at.
    aimable = [isinstance(t.owner, Mesh) and t.emits and "emission" not in t.deferred for t in things]
    if any(aimable):
        brightness = torch.tensor([thing.brightness() for thing in things], dtype=torch.float64) * torch.tensor(aimable)
        weights = ((brightness + _LEAST_BRIGHTNESS * brightness.max() + 1e-30) * torch.tensor(aimable)).to(like.device)
        emitters = weights[faces[:, 3]].nonzero()[:, 0]
        a, b, c = vertices[faces[emitters, :3]].double().unbind(1)
        cdf = F.pad((torch.linalg.cross(b - a, c - a).norm(dim=1) / 2 * weights[faces[emitters, 3]]).cumsum(0), (1, 0))
        if cdf[-1] > 0:
            described |= {"emitters": emitters.int(), "emitter_cdf": (cdf / cdf[-1]).to(like)}
            aimed = (weights / cdf[-1]).tolist()
    return described, aimed
