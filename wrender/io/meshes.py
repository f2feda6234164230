"""Mesh files: glTF, GLB, OBJ and PLY, each read with its materials as one triangle mesh."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wrender.io.mesh_gltf import read_gltf
from wrender.io.mesh_obj import read_obj
from wrender.io.mesh_parts import Part
from wrender.io.mesh_ply import read_ply

_READERS = {".gltf": read_gltf, ".glb": read_gltf, ".obj": read_obj, ".ply": read_ply}
_DEFAULT_MATERIAL = {"albedo": (0.8, 0.8, 0.8), "roughness": 0.5, "metallic": 0.0, "specular": 1.0}


class MeshData(NamedTuple):
    """The contents of a mesh file.

    Attributes:
        vertices: Positions with +z up, float32, shape (V, 3).
        faces: Vertex indices, int64, shape (F, 3).
        uv: Texture coordinates with (0, 0) at the top left of the image, shape (V, 2), if the file has any.
        normals: Unit normals, shape (V, 3), if the file has any. They are zero for the parts that have none.
        materials: Keyword arguments for `Disney`, all linear. A value is a float, three floats, an (H, W, C) texture
            or, for the albedo, (V, 3) vertex colours.
        material_index: The material of each face, int64, shape (F,).
    """

    vertices: Tensor
    faces: Tensor
    uv: Tensor | None
    normals: Tensor | None
    materials: list[dict[str, Any]]
    material_index: Tensor


def read_mesh(path: str | os.PathLike[str], up: str | None = None) -> MeshData:
    """Read a glTF, GLB, OBJ or PLY file as one triangle mesh, with node transforms applied.

    Args:
        path: The file. Its buffers, material libraries and textures must be on the local disk.
        up: The axis that points up in the file, "y" or "z". The default is "y" for glTF and GLB, and "z" otherwise.
            With "y", (x, y, z) becomes (x, -z, y).
    """
    path = Path(path)
    if up not in (None, "y", "z"):
        raise ValueError(f"up must be 'y', 'z' or None, but is {up!r}")
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise ValueError(f"{path}: the name must end in one of {', '.join(_READERS)}")
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such mesh")
    if path.stat().st_size == 0:
        raise ValueError(f"{path}: the file is empty")
    try:
        with np.errstate(all="ignore"):  # A NaN or an overflow is reported once, by the checks of the result.
            return _merge([part for part in reader(path) if len(part.faces)], up == "y" if up else reader is read_gltf)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{path}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path}: an entry is missing, unknown or of the wrong type ({error!r})") from error


def _merge(parts: list[Part], y_up: bool) -> MeshData:
    if not parts:
        raise ValueError("the file holds no triangles")

    def join(name: str, arrays: list[np.ndarray | None], width: int) -> Tensor:
        filled = [np.zeros((len(p.vertices), width)) if a is None else a for p, a in zip(parts, arrays, strict=True)]
        values = np.concatenate(filled, dtype=np.float32)
        if values.shape[1] != width:
            raise ValueError(f"the {name} have {values.shape[1]} components instead of {width}")
        if not np.isfinite(values).all():
            raise ValueError(f"the {name} hold a NaN or an infinity")
        return torch.from_numpy(values)

    def upright(vectors: Tensor) -> Tensor:
        return vectors[:, [0, 2, 1]] * torch.tensor([1, -1, 1]) if y_up else vectors

    vertices = upright(join("positions", [part.vertices for part in parts], 3))
    starts = np.cumsum([0] + [len(part.vertices) for part in parts[:-1]])
    faces = np.concatenate([part.faces.astype(np.int64) + start for part, start in zip(parts, starts, strict=True)])
    uv = normals = colors = None
    if any(part.uv is not None for part in parts):
        uv = join("texture coordinates", [part.uv for part in parts], 2)
    if any(part.normals is not None for part in parts):
        normals = upright(join("normals", [_unit(part.normals) for part in parts], 3))
    if any(part.colors is not None for part in parts):
        tinted = [None if p.colors is None else p.colors * p.material.get("albedo", 1) for p in parts]
        colors = join("vertex colours", tinted, 3).clamp_(0, 1)

    materials: list[dict[str, Any]] = []
    numbers: dict[tuple[int, bool], int] = {}
    material_index = []
    for part in parts:
        if part.uv is None and any(isinstance(value, Tensor) for value in part.material.values()):
            raise ValueError("a part of the mesh has a texture but no texture coordinates")
        key = id(part.material), part.colors is None
        if key not in numbers:
            numbers[key] = len(materials)
            material = _DEFAULT_MATERIAL | part.material | ({} if part.colors is None else {"albedo": colors})
            if material.pop("unlit", False):
                material |= {"emission": material["albedo"], "albedo": 0.0, "metallic": 0.0, "specular": 0.0}
            materials.append(material)
        material_index.append(np.full(len(part.faces), numbers[key], dtype=np.int64))
    return MeshData(
        vertices, torch.from_numpy(faces), uv, normals, materials, torch.from_numpy(np.concatenate(material_index))
    )


def _unit(normals: np.ndarray | None) -> np.ndarray | None:
    """Normalise. Exporters write zeros or NaNs at degenerate faces; both become zero, which means flat."""
    return None if normals is None else np.nan_to_num(normals / np.linalg.norm(normals, axis=1, keepdims=True))
