"""glTF 2.0 files, as JSON or as GLB."""

import base64
import json
import struct
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from wrender.io.mesh_assets import as_text, locate, normal_map, read_texture, scaled
from wrender.io.mesh_parts import Part, check_indices

MAX_CORNERS = 3 * 2**26  # Instances and sparse accessors let a small file describe a mesh of any size.
_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_WRAPS = {10497: "repeat", 33071: "clamp", 33648: "mirror"}
_TRIANGLES, _STRIP, _FAN = 4, 5, 6
_EXTENSIONS = (
    "EXT_mesh_gpu_instancing",
    "EXT_texture_webp",
    "KHR_lights_punctual",
    "KHR_materials_emissive_strength",
    "KHR_materials_specular",
    "KHR_materials_unlit",
    "KHR_mesh_quantization",
    "KHR_texture_transform",
)


def read_gltf(path: Path) -> Iterator[Part]:
    """One part for each placement of each primitive in the default scene."""
    file = _File(path)
    placed = [
        (primitive, matrices)
        for mesh, matrices in file.placements()
        for primitive in mesh["primitives"]
        if primitive.get("mode", _TRIANGLES) >= _TRIANGLES and "POSITION" in primitive["attributes"]
    ]
    if sum(len(matrices) * file.size(primitive) for primitive, matrices in placed) > MAX_CORNERS:
        raise ValueError(f"the scene's counts exceed the limit of {MAX_CORNERS // 3} triangles")
    materials = cache(file.material)
    for primitive, matrices in placed:
        part = file.part(primitive, *materials(primitive.get("material")))
        for matrix in matrices:
            linear = matrix[:3, :3]
            # The cofactors are the inverse transpose times the determinant, and exist for a flattened node too.
            cofactors = np.cross(linear[[1, 2, 0]], linear[[2, 0, 1]])
            sign = -1 if np.linalg.det(linear) < 0 else 1
            yield part._replace(
                vertices=part.vertices @ linear.T + matrix[:3, 3],
                faces=part.faces[:, ::sign],
                normals=None if part.normals is None else part.normals @ (sign * cofactors.T),
            )


def _number(text: str) -> float:
    """The specification lets an index or a count be written as 3.0."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _extension(item: dict, name: str) -> dict:
    return item.get("extensions", {}).get(name, {})


def _matrices(translation: Any = (0, 0, 0), rotation: Any = (0, 0, 0, 1), scale: Any = (1, 1, 1)) -> np.ndarray:
    """Compose (N, 4, 4) transforms from one value of each kind, or N."""
    from scipy.spatial.transform import Rotation

    linear = Rotation.from_quat(np.array(rotation, dtype=float)).as_matrix() * np.reshape(scale, (-1, 1, 3))
    translation = np.reshape(translation, (-1, 3))
    matrices = np.tile(np.eye(4), (max(len(linear), len(translation)), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = linear, translation
    return matrices


def _unpack_glb(data: bytes) -> tuple[bytes, bytes]:
    if len(data) < 20 or struct.unpack_from("<I", data, 8)[0] > len(data):
        raise ValueError("the file is truncated")
    end = 20 + struct.unpack_from("<I", data, 12)[0]
    return data[20:end], data[end + 8 :]


class _File:
    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        text, self.chunk = _unpack_glb(data) if data.startswith(b"glTF") else (data, b"")
        try:
            self.json = json.loads(as_text(text), parse_float=_number)
        except json.JSONDecodeError as error:
            raise ValueError(f"not glTF, or truncated ({error})") from None
        if not str(version := self.json["asset"]["version"]).startswith("2"):
            raise ValueError(f"is glTF {version}, and only glTF 2 is read")
        if missing := [name for name in self.json.get("extensionsRequired", []) if name not in _EXTENSIONS]:
            raise ValueError(f"requires {', '.join(missing)}, which is not supported; export the file without it")
        self.path = path
        self.buffers: dict[int, bytes] = {}

    def get(self, kind: str, index: int) -> dict:
        if not 0 <= index < len(self.json.get(kind, [])):
            raise ValueError(f"index {index} into {kind} is out of range")
        return self.json[kind][index]

    def warn(self, message: str) -> None:
        warnings.warn(f"{self.path}: {message}", stacklevel=2)

    def source(self, uri: str) -> Path | bytes:
        return base64.b64decode(uri.partition(",")[2]) if uri.startswith("data:") else locate(self.path.parent, uri)

    def buffer(self, index: int) -> bytes:
        buffer = self.get("buffers", index)
        source = self.source(buffer["uri"]) if "uri" in buffer else self.chunk
        if isinstance(source, bytes):
            return source
        # Any bytes make valid vertices, so without this rule a mesh could carry off any file on the machine.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        if source.suffix.lower() != ".bin" or not any(source.resolve().is_relative_to(folder) for folder in folders):
            raise ValueError(f"the buffer {buffer['uri']} must be a .bin file in the mesh's folder or below it")
        return source.read_bytes()

    def view(self, index: int) -> memoryview:
        view = self.get("bufferViews", index)
        number, start = view["buffer"], view.get("byteOffset", 0)
        if number not in self.buffers:
            self.buffers[number] = self.buffer(number)
        if not 0 <= start <= start + view["byteLength"] <= len(self.buffers[number]):
            raise ValueError(f"buffer {number} is truncated")
        return memoryview(self.buffers[number])[start : start + view["byteLength"]]

    def array(self, where: dict, component: int, count: int, width: int) -> np.ndarray:
        dtype, data, start = np.dtype(_TYPES[component]), self.view(where["bufferView"]), where.get("byteOffset", 0)
        stride = self.get("bufferViews", where["bufferView"]).get("byteStride") or width * dtype.itemsize
        if min(start, stride) < 0 or start + (count - 1) * stride + width * dtype.itemsize > len(data):
            raise ValueError(f"an accessor's count of {count} does not fit in its buffer view")
        return np.ndarray((count, width), dtype, data, start, (stride, dtype.itemsize))

    def accessor(self, index: int) -> np.ndarray:
        accessor = self.get("accessors", index)
        component, count, width = accessor["componentType"], accessor["count"], _WIDTHS[accessor["type"]]
        if not 0 <= count <= MAX_CORNERS:
            raise ValueError(f"an accessor's count of {count} is beyond the limit of {MAX_CORNERS}")
        if "bufferView" in accessor:
            values = self.array(accessor, component, count, width)
        elif "sparse" in accessor:
            values = np.zeros((count, width), _TYPES[component])
        else:
            raise ValueError(f"accessor {index} has no data; the file may use an unsupported compression")
        if sparse := accessor.get("sparse"):
            rows = self.array(sparse["indices"], sparse["indices"]["componentType"], sparse["count"], 1)[:, 0]
            values = values.copy()
            values[rows] = self.array(sparse["values"], component, sparse["count"], width)
        return np.maximum(values / np.iinfo(values.dtype).max, -1) if accessor.get("normalized") else values

    def size(self, primitive: dict) -> int:
        """The number of triangle corners or of vertices, whichever is greater."""
        position = primitive["attributes"]["POSITION"]
        corners, vertices = (self.get("accessors", i)["count"] for i in (primitive.get("indices", position), position))
        return max(corners * (1 if primitive.get("mode", _TRIANGLES) == _TRIANGLES else 3), vertices, 0)

    def placements(self) -> Iterator[tuple[dict, np.ndarray]]:
        """The mesh of each node in the default scene, with its (N, 4, 4) transforms to the world."""
        if self.json.get("scenes"):
            roots = self.get("scenes", self.json.get("scene", 0)).get("nodes", [])
        else:
            nodes = self.json.get("nodes", [])
            roots = sorted(set(range(len(nodes))).difference(*(node.get("children", []) for node in nodes)))
        stack, seen = [(root, np.eye(4)[None]) for root in reversed(roots)], set()
        while stack:
            index, world = stack.pop()
            if index in seen:
                raise ValueError(f"node {index} is reached twice, but nodes must form a tree")
            seen.add(index)
            node = self.get("nodes", index)
            if "matrix" in node:
                world = world @ np.reshape(node["matrix"], (4, 4)).T
            else:
                world = world @ _matrices(**{k: node[k] for k in ("translation", "rotation", "scale") if k in node})
            stack += [(child, world) for child in reversed(node.get("children", []))]
            if "mesh" in node:
                mesh = self.get("meshes", node["mesh"])
                if "skin" in node or any(node.get("weights", mesh.get("weights", []))):
                    self.warn("skins and morph targets are ignored, so the mesh is not posed")
                instances = _extension(node, "EXT_mesh_gpu_instancing").get("attributes", {})
                if values := {k.lower(): self.accessor(i) for k, i in instances.items() if not k.startswith("_")}:
                    world = world @ _matrices(**values)
                yield mesh, world

    def part(self, primitive: dict, material: dict[str, Any], uv_set: int, uv_matrix: np.ndarray) -> Part:
        attributes = primitive["attributes"]
        vertices = self.accessor(attributes["POSITION"])
        uv, normals, colors = (
            self.accessor(attributes[name]) if name in attributes else None
            for name in (f"TEXCOORD_{uv_set}", "NORMAL", "COLOR_0")
        )
        if any(values is not None and len(values) != len(vertices) for values in (uv, normals, colors)):
            raise ValueError("a primitive's attributes differ in length")
        index = self.accessor(primitive["indices"])[:, 0] if "indices" in primitive else np.arange(len(vertices))
        check_indices(index, len(vertices), "vertex")
        mode = primitive.get("mode", _TRIANGLES)
        if mode == _TRIANGLES:
            if len(index) % 3:
                raise ValueError(f"a list of triangles has {len(index)} corners, which is no multiple of three")
            faces = index.reshape(-1, 3)
        else:
            i = np.arange(len(index) - 2)
            corners = {_STRIP: (i, i + 1 + i % 2, i + 2 - i % 2), _FAN: (0 * i, i + 1, i + 2)}[mode]
            faces = index[np.column_stack(corners)]
        if colors is not None and isinstance(material.get("albedo"), Tensor):
            if (colors[:, :3] != 1).any():
                self.warn("vertex colours are ignored where there is a base colour texture")
            colors = None
        uv = None if uv is None else uv @ uv_matrix[:, :2].T + uv_matrix[:, 2]
        return Part(vertices, faces, uv, normals, None if colors is None else colors[:, :3], material)

    def material(self, index: int | None) -> tuple[dict[str, Any], int, np.ndarray]:
        """A material, the number of the uv set that it reads, and the (2, 3) transform of that set."""
        if index is None:
            return {}, 0, np.eye(2, 3)
        source = self.get("materials", index)
        pbr = source.get("pbrMetallicRoughness", {})
        placements: list[tuple] = []

        def texture(info: dict | None, *, raw: bool = False) -> Tensor | None:
            if info is None:
                return None
            entry, transform = self.get("textures", info["index"]), _extension(info, "KHR_texture_transform")
            sampler = self.get("samplers", entry["sampler"]) if "sampler" in entry else {}
            (x, y), (u, v) = transform.get("scale", (1, 1)), transform.get("offset", (0, 0))
            cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
            placements.append(
                (
                    transform.get("texCoord", info.get("texCoord", 0)),
                    ((x * cos, y * sin, u), (-x * sin, y * cos, v)),
                    tuple(_WRAPS[sampler.get(axis, 10497)] for axis in ("wrapS", "wrapT")),
                )
            )
            image = self.get("images", (_extension(entry, "EXT_texture_webp") | entry)["source"])
            data = self.source(image["uri"]) if "uri" in image else bytes(self.view(image["bufferView"]))
            return read_texture(data, raw=raw)

        material = {"albedo": scaled(pbr.get("baseColorFactor", [1, 1, 1])[:3], texture(pbr.get("baseColorTexture")))}
        packed = texture(pbr.get("metallicRoughnessTexture"), raw=True)
        for name, channel in (("roughness", 1), ("metallic", 2)):
            material[name] = scaled(pbr.get(f"{name}Factor", 1), None if packed is None else packed[..., [channel]])
        material["specular"] = scaled(_extension(source, "KHR_materials_specular").get("specularFactor", 1))
        strength = _extension(source, "KHR_materials_emissive_strength").get("emissiveStrength", 1)
        if any(emission := [strength * value for value in source.get("emissiveFactor", [])]):
            material["emission"] = scaled(emission, texture(source.get("emissiveTexture")), high=None)
        if (normals := texture(source.get("normalTexture"), raw=True)) is not None:
            material["normal_map"] = normal_map(normals, source["normalTexture"].get("scale", 1))

        uv_set, uv_matrix, wrap = placements[0] if placements else (0, np.eye(2, 3), ("repeat", "repeat"))
        if len(set(placements)) > 1:
            self.warn(f"the textures of material {index} are placed differently; all follow the first")
        if _extension(source, "KHR_materials_pbrSpecularGlossiness"):
            self.warn("KHR_materials_pbrSpecularGlossiness is ignored in favour of the metallic-roughness values")
        if "KHR_materials_unlit" in source.get("extensions", {}):
            material["unlit"] = True
        if wrap != ("repeat", "repeat"):
            material["wrap"] = wrap
        return material, uv_set, np.array(uv_matrix)
