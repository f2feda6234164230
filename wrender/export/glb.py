"""Write binary glTF 2.0."""

import io
import json
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from wrender.export.atlas import Atlas

_FLOAT, _UNSIGNED_INT, _VERTICES, _INDICES, _CLAMP_TO_EDGE = 5126, 5125, 34962, 34963, 33071


class Part(NamedTuple):
    """One object, with +z up. Without a "normal" texture it is unlit."""

    atlas: Atlas
    origin: Tensor  # (3,), which its vertices are relative to, so that they stay precise far from the world's
    textures: dict[str, np.ndarray]

    def turned(self, rotation: Tensor) -> "Part":
        """About the world's origin, by a (3, 3) matrix."""

        def turn(vectors: Tensor) -> Tensor:
            return torch.cat([vectors[..., :3] @ rotation.T.to(vectors), vectors[..., 3:]], dim=-1)

        vectors = {name: turn(getattr(self.atlas, name)) for name in ("vertices", "normals", "tangents")}
        return Part(self.atlas._replace(**vectors), turn(self.origin), self.textures)


def _y_up(vectors: Tensor) -> Tensor:
    """(x, y, z) to (x, z, -y), which importers undo. A fourth component stays."""
    return torch.cat([vectors[..., :1], vectors[..., 2:3], -vectors[..., 1:2], vectors[..., 3:]], dim=-1)


class _Document:
    def __init__(self) -> None:
        self.content: dict[str, Any] = {"asset": {"version": "2.0", "generator": "wrender"}, "scene": 0}
        self.binary = bytearray()

    def add(self, kind: str, entry: Any) -> int:
        self.content.setdefault(kind, []).append(entry)
        return len(self.content[kind]) - 1

    def view(self, data: bytes, **more: int) -> int:
        entry = {"buffer": 0, "byteOffset": len(self.binary), "byteLength": len(data), **more}
        self.binary += data + bytes(-len(data) % 4)
        return self.add("bufferViews", entry)

    def attribute(self, values: Tensor) -> int:
        array = values.numpy().astype("<f4")
        entry = {"bufferView": self.view(array.tobytes(), target=_VERTICES), "componentType": _FLOAT}
        limits = {"min": array.min(0).tolist(), "max": array.max(0).tolist()}
        return self.add("accessors", entry | {"count": len(array), "type": f"VEC{array.shape[1]}"} | limits)

    def indices(self, faces: Tensor) -> int:
        view = self.view(faces.numpy().astype("<u4").tobytes(), target=_INDICES)
        entry = {"bufferView": view, "componentType": _UNSIGNED_INT, "count": faces.numel(), "type": "SCALAR"}
        return self.add("accessors", entry)

    def texture(self, textures: dict[str, np.ndarray], name: str) -> dict[str, int]:
        Image.fromarray(textures[name]).save(file := io.BytesIO(), "PNG", compress_level=3)
        image = self.add("images", {"name": name, "mimeType": "image/png", "bufferView": self.view(file.getvalue())})
        return {"index": self.add("textures", {"source": image, "sampler": 0})}

    def extension(self, name: str, entry: dict[str, Any]) -> dict[str, Any]:
        if name not in self.content.get("extensionsUsed", ()):
            self.add("extensionsUsed", name)
        return {"extensions": {name: entry}}

    def material(self, textures: dict[str, np.ndarray]) -> int:
        pbr: dict[str, Any] = {"baseColorTexture": self.texture(textures, "color")}
        entry: dict[str, Any] = {"pbrMetallicRoughness": pbr}
        if "normal" not in textures:
            pbr["metallicFactor"] = 0
            return self.add("materials", entry | self.extension("KHR_materials_unlit", {}))
        pbr["metallicRoughnessTexture"] = self.texture(textures, "metallic_roughness")
        entry["normalTexture"] = self.texture(textures, "normal")
        if "emission" in textures:
            entry |= {"emissiveTexture": self.texture(textures, "emission"), "emissiveFactor": [1, 1, 1]}
        least, most = (int(limit(textures["specular"][..., 3])) for limit in (np.min, np.max))
        if least < most:
            entry |= self.extension("KHR_materials_specular", {"specularTexture": self.texture(textures, "specular")})
        elif most < 255:
            entry |= self.extension("KHR_materials_specular", {"specularFactor": most / 255})
        return self.add("materials", entry)

    def node(self, part: Part) -> int:
        atlas = part.atlas
        attributes = {"POSITION": _y_up(atlas.vertices), "NORMAL": _y_up(atlas.normals), "TEXCOORD_0": atlas.uv}
        if "normal" in part.textures:
            attributes["TANGENT"] = _y_up(atlas.tangents)
        primitive = {
            "attributes": {name: self.attribute(values) for name, values in attributes.items()},
            "indices": self.indices(atlas.faces),
            "material": self.material(part.textures),
        }
        mesh = self.add("meshes", {"primitives": [primitive]})
        return self.add("nodes", {"name": f"object_{mesh}", "mesh": mesh, "translation": _y_up(part.origin).tolist()})


def encode_glb(parts: Sequence[Part]) -> bytes:
    document = _Document()
    document.add("samplers", {"wrapS": _CLAMP_TO_EDGE, "wrapT": _CLAMP_TO_EDGE})
    document.add("scenes", {"nodes": [document.node(part) for part in parts]})
    document.add("buffers", {"byteLength": len(document.binary)})
    text = json.dumps(document.content, allow_nan=False).encode()
    chunks = (b"JSON", text + b" " * (-len(text) % 4)), (b"BIN\0", document.binary)
    body = b"".join(struct.pack("<I4s", len(data), kind) + data for kind, data in chunks)
    return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body
