"""What the mesh readers hand on: parts with one material each, and the triangulation of their polygons."""

from typing import Any, NamedTuple

import numpy as np


class Part(NamedTuple):
    """Triangles that share a material. Colours are linear, and uv starts at the top left of the image."""

    vertices: np.ndarray
    faces: np.ndarray
    uv: np.ndarray | None
    normals: np.ndarray | None
    colors: np.ndarray | None
    material: dict[str, Any]


def check_indices(indices: np.ndarray, count: int, name: str) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise ValueError(f"a {name} index is out of range: there are only {count}")


def weld(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn (3 F, K) rows of 32-bit labels into vertices: one corner for each distinct row, and the (F, 3) faces.

    Vertices are sorted by the first label, an index, so a mesh without seams keeps the order of its file.
    """
    rank = corners[:, 0].astype(np.int64, copy=False)
    for column in corners.T[1:]:  # Several times faster than np.unique(axis=0)
        if column.any():
            rank = np.unique(rank << 32 | column, return_inverse=True)[1]
    rank = rank - rank.min()
    if rank.max() >= len(rank):  # A small part of a large mesh, which must not cost as much as the whole
        rank = np.unique(rank, return_inverse=True)[1]
    corner = np.full(rank.max() + 1, -1)
    corner[rank] = np.arange(len(rank))
    used = corner >= 0
    return corner[used], (used.cumsum() - 1)[rank].reshape(-1, 3)


def triangulate(vertices: np.ndarray, polygons: np.ndarray) -> np.ndarray:
    """Split (N, K) polygons into triangles, returned as (N (K - 2), 3) indices into the flattened polygons."""
    check_indices(polygons, len(vertices), "vertex")
    count, size = polygons.shape
    if size < 3:
        raise ValueError("a face has fewer than three corners; the file may be truncated")
    if size == 3:
        return np.arange(polygons.size).reshape(-1, 3)
    triangles = np.tile([(0, i, i + 1) for i in range(1, size - 1)], (count, 1, 1))
    points = vertices[polygons] - vertices[polygons[:, :1]]
    areas = np.cross(points[:, 1:-1], points[:, 2:])
    normals = areas.sum(axis=1)
    # A fan is right unless one of its triangles faces backwards, which happens only in a concave polygon.
    for i in np.flatnonzero((np.einsum("nkc,nc->nk", areas, normals) < 0).any(axis=1)):
        triangles[i] = _clip_ears(points[i], normals[i])
    return (triangles + size * np.arange(count)[:, None, None]).reshape(-1, 3)


def _clip_ears(points: np.ndarray, normal: np.ndarray) -> list[list[int]]:
    axis = np.abs(normal).argmax()
    flat = points[:, axis - 2] + 1j * np.sign(normal[axis]) * points[:, axis - 1]  # Anticlockwise in the plane
    ring, triangles, misses = list(range(len(points))), [], 0
    while len(ring) > 2:
        a, b, c = flat[ring[:3]]
        rest = flat[ring[3:]]
        blocking = (rest != a) & (rest != b) & (rest != c)
        for start, end in ((a, b), (b, c), (c, a)):
            blocking &= ((rest - start) * np.conj(end - start)).imag >= 0
        # A polygon that crosses itself may have no ear; after a whole lap, any corner will do.
        if (((c - a) * np.conj(b - a)).imag > 0 and not blocking.any()) or misses >= len(ring):
            triangles.append(ring[:3])
            del ring[1]
            misses = 0
        else:
            ring.append(ring.pop(0))
            misses += 1
    return triangles
