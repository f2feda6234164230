"""Stanford PLY files, ASCII and binary."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from wrender.io.mesh_assets import as_text, linear_colors, locate, read_texture, scaled
from wrender.io.mesh_parts import Part, check_indices, triangulate, weld

_TYPES = dict(zip(["char", "uchar", "short", "ushort", "int", "uint", "float", "double"], "bBhHiIfd", strict=True))
_TYPES |= zip(["int8", "uint8", "int16", "uint16", "int32", "uint32", "float32", "float64"], "bBhHiIfd", strict=True)
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_UV_NAMES = [("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t")]
_COLOR_NAMES = [("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"), ("r", "g", "b")]
_TRUNCATED = "the file is truncated, or its header has a wrong count"

# For each property's name, the struct codes of its length, if it is a list, and of its values
Properties = dict[str, list[str]]


def read_ply(path: Path) -> Iterator[Part]:
    """One part for each texture, or one in all."""
    elements, tables, textures = _parse(path.read_bytes())
    if not tables.get("vertex") or not tables.get("face"):
        return
    if not {"vertex_index", "vertex_indices"} & elements["face"].keys():
        raise ValueError("the faces have no vertex_indices property")
    (vertex,) = tables["vertex"]
    positions = np.column_stack([vertex[axis] for axis in "xyz"]).astype(np.float64)

    # A face's own uv and colour are stored for each corner of its triangles.
    pieces = defaultdict(list)
    for face in tables["face"]:
        polygons = face["vertex_index" if "vertex_index" in elements["face"] else "vertex_indices"].astype(np.int64)
        corners = triangulate(positions, polygons).ravel()
        owners = corners // polygons.shape[1]
        pieces["index"].append(polygons.ravel()[corners])
        if "texcoord" in elements["face"]:
            pairs = face["texcoord"] if face["texcoord"].size else np.zeros((*polygons.shape, 2))
            pieces["uv"].append(pairs.reshape(polygons.size, 2)[corners].astype(np.float32))
        if "texnumber" in elements["face"] and textures:
            pieces["texture"].append(face["texnumber"][owners].astype(np.int64))
        colors = None if textures else _colors(face, elements["face"])
        if colors is not None and not any(names[0] in elements["vertex"] for names in _COLOR_NAMES):
            pieces["colors"].append(colors[owners].astype(np.float32))
    corner = {name: np.concatenate(arrays) for name, arrays in pieces.items()}
    slots = corner.pop("texture", np.zeros_like(corner["index"]))
    check_indices(slots[slots != -1], max(len(textures), 1), "texture")  # MeshLab marks bare faces with -1.

    used = np.unique(slots) if slots.any() else [0]
    for slot in used:
        own = {name: values[slots == slot] if len(used) > 1 else values for name, values in corner.items()}
        index = own.pop("index")
        first, faces = weld(np.column_stack([index, *(values.view(np.uint32) for values in own.values())]))
        rows, textured = vertex[index[first]], textures and slot >= 0
        uv = own["uv"][first] if "uv" in own else _columns(rows, _UV_NAMES)
        colors = own["colors"][first] if "colors" in own else _colors(rows, elements["vertex"])
        yield Part(
            positions[index[first]],
            faces,
            None if uv is None else uv * (1, -1) + (0, 1),
            _columns(rows, [("nx", "ny", "nz")]),
            None if colors is None or textured else linear_colors(colors),
            {"albedo": scaled(1, read_texture(locate(path.parent, textures[slot])))} if textured else {},
        )


def read_ply_points(path: Path) -> np.ndarray:
    """The positions of the vertices alone, shape (N, 3)."""
    tables = _parse(path.read_bytes())[1].get("vertex")
    return np.column_stack([tables[0][axis] for axis in "xyz"]).astype(np.float32) if tables else np.empty((0, 3))


def _columns(table: np.ndarray, choices: list) -> np.ndarray | None:
    for names in choices:
        if set(names) <= set(table.dtype.names or ()):
            return np.column_stack([table[name] for name in names]).astype(np.float64)
    return None


def _colors(table: np.ndarray, properties: Properties) -> np.ndarray | None:
    for names in _COLOR_NAMES:
        if (values := _columns(table, [names])) is not None:
            return values / {"f": 1, "d": 1, "H": 65535}.get(properties[names[0]][0], 255)
    return None


def _parse(data: bytes) -> tuple[dict[str, Properties], dict[str, list[np.ndarray]], list[str]]:
    """Each element's properties and tables, and the names of the texture files."""
    end = re.search(rb"end_header[ \t]*(\r\n|\n|\r)", data)
    lines = as_text(data[: end.start()]).strip().splitlines() if end else []
    if not end or not lines or lines[0].strip().lower() != "ply":
        raise ValueError("not a PLY file, or truncated within its header")
    elements: dict[str, Properties] = {}
    counts, textures, encoding = {}, [], ""
    for line in lines:
        match line.split():
            case ["format", encoding, _]:
                pass
            case ["element", element, count]:
                elements[element], counts[element] = {}, int(count)
            case ["property", *types, name] if elements:
                elements[element][name] = [_TYPES[word] for word in types if word != "list"]
            case ["comment", word, _, *_] if word.lower() == "texturefile":
                textures.append(line.split(None, 2)[2])

    body, offset, tables = data[end.end() :], 0, {}
    if encoding == "ascii":  # Parsed in one go, the text is a binary file in which every type is a double.
        body = np.array(body.split(), dtype=np.float64).tobytes()
    for element, properties in elements.items():
        stored = {name: ["d"] * len(codes) for name, codes in properties.items()} if encoding == "ascii" else properties
        tables[element], offset = _read_element(body, offset, counts[element], stored, _BYTE_ORDERS[encoding])
    if body[offset:].strip():
        raise ValueError("the file holds more data than its header declares")
    return elements, tables, textures


def _read_element(
    body: bytes, offset: int, count: int, properties: Properties, order: str
) -> tuple[list[np.ndarray], int]:
    """An element's rows, as one table for each combination of list lengths, and the offset after them."""
    if count == 0 or not properties:
        return [], offset
    if not 0 < count * sum(struct.calcsize(codes[0]) for codes in properties.values()) <= len(body) - offset:
        raise ValueError(_TRUNCATED)
    lists = [name for name, codes in properties.items() if len(codes) > 1]
    fields = [(len(c) > 1, struct.Struct(order + c[0]), struct.calcsize(c[-1])) for c in properties.values()]

    def measure(at: int) -> tuple[tuple[int, ...], int]:
        lengths = []
        for is_list, head, size in fields:
            if is_list and at + head.size <= len(body):
                lengths.append(int(head.unpack_from(body, at)[0]))
                at += abs(lengths[-1]) * size
            at += head.size
        if at > len(body):
            raise ValueError(_TRUNCATED)
        return tuple(lengths), at

    def row_type(lengths: tuple[int, ...]) -> np.dtype:
        columns: list[tuple] = []
        for name, codes in properties.items():
            if name in lists:
                columns += [
                    (f"{name} length", order + codes[0]),
                    (name, order + codes[1], (lengths[lists.index(name)],)),
                ]
            else:
                columns.append((name, order + codes[0]))
        return np.dtype(columns)

    # Usually every row is like the first, and no loop is needed.
    lengths, end = measure(offset)
    if (end := offset + count * (end - offset)) <= len(body):
        table = np.frombuffer(body, row_type(lengths), count, offset)
        if all((table[f"{name} length"] == length).all() for name, length in zip(lists, lengths, strict=True)):
            return [table], end
    rows = defaultdict(list)
    for _ in range(count):
        lengths, end = measure(offset)
        rows[lengths].append(body[offset:end])
        offset = end
    return [np.frombuffer(b"".join(group), row_type(lengths)) for lengths, group in rows.items()], offset
