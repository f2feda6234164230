"""Rays against triangle meshes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wrender.ops._bridge import eager, kernels, launch
from wrender.ops._checks import broadcast, check, refuse_gradient

MAX_FACES = 2**24  # Keeps the tree's arrays within Warp's 32-bit sizes.
_MAX_ITEMS = 2**31 - 1
# Coordinates are stored scaled to just below 2^24, so that products of three neither overflow nor vanish in float32.
_STORED_EXPONENT = 24


@dataclass(frozen=True, eq=False)
class TriangleTree:
    """A bounding volume hierarchy with its own copy of the triangles. Make one with `triangle_tree`."""

    nodes: Tensor
    leaves: Tensor
    scale: float

    def as_struct(self) -> dict[str, Any]:
        """The members of the kernels' `Tree`."""
        return {"nodes": self.nodes, "leaves": self.leaves, "scale": self.scale}


class Hits(NamedTuple):
    """Where rays meet a mesh: at (1 - u - v) p0 + u p1 + v p2 of a face's corners."""

    faces: Tensor  # (...), the row of `faces`, or -1 for a miss
    distances: Tensor  # (...), `far` for a miss
    barycentrics: Tensor  # (..., 2), u and v; zero for a miss


@eager
def triangle_tree(vertices: Tensor, faces: Tensor) -> TriangleTree:
    """Prepare a mesh for `cast_rays`.

    The tree is built on the CPU, and has the vertices' device and precision. It is a constant: it passes no gradient
    to the vertices and does not follow later changes to them. The mesh may have any scale, but in float32 rays can
    miss faces smaller than 1e-18 of its largest coordinate.

    Args:
        vertices: Finite positions, shape (V, 3).
        faces: Rows of `vertices`, int64 of shape (F, 3), with F from 0 to 2^24. Faces may be degenerate.
    """
    check("vertices", vertices, ("V", 3))
    check("faces", faces, ("F", 3), like=vertices, integer=True)
    count, device = len(faces), vertices.device
    if count > MAX_FACES:
        raise ValueError(f"faces has {count} rows, and a tree takes at most {MAX_FACES}")
    if len(vertices) > _MAX_ITEMS:
        raise ValueError(f"vertices has {len(vertices)} rows, and a tree takes at most {_MAX_ITEMS}")
    vertices, faces = vertices.detach().cpu(), faces.cpu()
    if not vertices.isfinite().all():
        raise ValueError("vertices must be finite, but holds NaN or infinity")
    if count == 0:
        return TriangleTree(vertices.new_empty(0, device=device), vertices.new_empty(0, device=device), 1.0)
    low, high = map(int, faces.aminmax())
    if low < 0 or high >= len(vertices):
        raise ValueError(f"faces must index the {len(vertices)} vertices, but holds {low if low < 0 else high}")

    reach = float(vertices.abs().amax(1)[faces].max())
    largest_scale = math.frexp(torch.finfo(vertices.dtype).max)[1] - _STORED_EXPONENT
    scale = 2.0 ** min(_STORED_EXPONENT - math.frexp(reach)[1], largest_scale)
    nodes, leaves = _build((vertices * scale).contiguous(), faces.int().contiguous())
    return TriangleTree(nodes.to(device), leaves.to(device), scale)


def _build(vertices: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
    module, count, cpu = kernels("triangle_tree", vertices.dtype), len(faces), vertices.device
    boxes = vertices.new_empty(count, 6)
    launch(module.bound_faces, count, cpu, vertices, faces, boxes)

    # A node has eight children, or else only leaves with at least nine faces in all. Room left unused is never touched.
    node_size, leaf_size = module.NODE_ROWS * module.LANES, module.LEAF_ROWS * module.LANES
    nodes = vertices.new_empty((count // 7 + count // 9 + 1) * node_size)
    order, runs, totals = (
        torch.arange(count, dtype=torch.int32, device=cpu),
        faces.new_empty(count, 2),
        faces.new_empty(2),
    )
    launch(module.build_nodes, 1, cpu, boxes, order, nodes, runs, totals)
    node_count, leaf_count = totals.tolist()

    leaves = vertices.new_empty(leaf_count * leaf_size)
    launch(module.fill_leaves, (leaf_count, module.LANES), cpu, vertices, faces, order, runs, leaves)
    return nodes[: node_count * node_size].clone(), leaves


def cast_rays(tree: TriangleTree, origins: Tensor, directions: Tensor, *, far: Tensor | float = math.inf) -> Hits:
    """Find the nearest triangle along each ray, at a distance above 0 and below `far`.

    Triangles have two sides, and no ray passes between two that share an edge or a vertex. A ray that is not finite
    or has no direction hits nothing. There is no gradient. Leading dimensions broadcast.

    Args:
        tree: The mesh, from `triangle_tree`.
        origins: Shape (..., 3).
        directions: Shape (..., 3). Distances are measured in their lengths.
        far: Where the rays end, shape (...).
    """
    if not isinstance(tree, TriangleTree):
        raise TypeError(f"tree must be a TriangleTree, not {type(tree).__name__}")
    check("origins", origins, (..., 3), like=tree.nodes)
    check("directions", directions, (..., 3), like=tree.nodes)
    far = far if isinstance(far, Tensor) else torch.tensor(far, dtype=origins.dtype, device=origins.device)
    check("far", far, (...,), like=tree.nodes)
    refuse_gradient("cast_rays has none", origins=origins, directions=directions, far=far)
    shape = broadcast(origins=origins.shape[:-1], directions=directions.shape[:-1], far=far.shape)
    count = shape.numel()
    if count > _MAX_ITEMS:
        raise ValueError(f"origins and directions make {count} rays, and one call takes at most {_MAX_ITEMS}")

    rays = [x.expand(*shape, 3).reshape(-1, 3).contiguous() for x in (origins, directions)]
    limits = far.expand(shape).reshape(-1)
    out = origins.new_empty(count, dtype=torch.int64), origins.new_empty(count), origins.new_empty(count, 2)
    kernel = kernels("triangles", origins.dtype).cast_rays
    launch(kernel, count, origins.device, tree.as_struct(), *rays, limits, False, *out)
    return Hits(out[0].view(shape), out[1].view(shape), out[2].view(*shape, 2))
