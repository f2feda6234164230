"""Wavefront OBJ files and their MTL materials."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from wrender.io.mesh_assets import as_text, linear_colors, locate, normal_map, read_texture, scaled
from wrender.io.mesh_parts import Part, check_indices, triangulate, weld

_NO_MATERIAL = ("", "None", "(null)", "default")  # Exporters use these names without defining them.
_MAP_OPTION = re.compile(r"-([ost])((?:\s+[-+.\de]+){1,3})\s+|-(mm)(\s+\S+\s+\S+)\s+|-([a-zA-Z]+)\s+(\S+)\s+")


def read_obj(path: Path) -> Iterator[Part]:
    """One part for each material that has faces."""
    v: list[str] = []
    vt: list[str] = []
    vn: list[str] = []
    tables = {"v": v, "vt": vt, "vn": vn}
    # Faces by material and then by layout, so that each list parses as one table
    faces: dict[str, dict[tuple[int, int], list[str]]] = defaultdict(lambda: defaultdict(list))
    libraries, name = [], ""
    for key, rest in _statements(path):
        if key in tables:
            tables[key].append(rest)
        elif key == "f":
            if "-" in rest:
                rest = _count_from_start(rest, (len(v), len(vt), len(vn)))
            faces[name][len(rest.split()), rest.count("/")].append(rest)
        elif key == "usemtl":
            name = rest.strip()
        elif key == "mtllib" and rest:
            libraries += re.split(r"(?i)(?<=\.mtl)\s+", rest.strip())
    if not faces:
        return
    files = [locate(path.parent, library) for library in dict.fromkeys(libraries)]
    definitions = {name: (file, entries) for file in files for name, entries in _read_mtl(file).items()}

    positions, normals = _table(v, "v", range(3)), _table(vn, "vn", range(3))
    uv = _table([f"{row} 0" for row in vt], "vt", range(2))
    colored = np.array([len(row.split()) >= 6 for row in v], dtype=bool)
    colors = np.ones_like(positions)
    colors[colored] = _table([v[i] for i in np.flatnonzero(colored)], "v", range(3, 6))

    for name, layouts in faces.items():
        corners = np.concatenate([_corners(rows, size, positions) for (size, _), rows in layouts.items()])
        check_indices(corners[:, 1][corners[:, 1] != 0] - 1, len(uv), "texture coordinate")
        check_indices(corners[:, 2][corners[:, 2] != 0] - 1, len(normals), "normal")
        first, triangles = weld(corners)
        i, j, k = corners[first].T
        if files and name not in definitions and name not in _NO_MATERIAL:
            raise ValueError(f"the material {name!r} is not in {' or '.join(file.name for file in files)}")
        material, scale, offset = _material(*definitions[name]) if name in definitions else ({}, 1, 0)
        textured = isinstance(material.get("albedo"), Tensor)
        # Indices count from one, which leaves row zero for the corners that have none.
        yield Part(
            positions[i - 1],
            triangles,
            (np.insert(uv, 0, 0, axis=0)[j] * scale + offset) * (1, -1) + (0, 1) if j.any() else None,
            np.insert(normals, 0, 0, axis=0)[k] if k.any() else None,
            linear_colors(colors[i - 1]) if colored[i - 1].any() and not textured else None,
            material,
        )


def _statements(path: Path) -> Iterator[tuple[str, str]]:
    """The keyword of each line, in lower case, and the rest of it."""
    # A backslash continues a line, unless it ends a comment such as "# From C:\models\".
    if "\\" in (text := as_text(path.read_bytes())):
        text = re.sub(r"#[^\r\n]*|\\\r?\n", lambda match: match[0] if match[0][0] == "#" else " ", text)
    for line in text.splitlines():
        if "#" in line and not re.match(r"\s*(usemtl|newmtl|mtllib|map_)", line):  # Names may hold a #.
            line = re.split(r"(?<!\d\.)#", line)[0]  # "1.#QNAN" is a NaN from Windows, and must not read as 1.
        if words := line.split(None, 1):
            yield words[0].lower(), words[1] if len(words) > 1 else ""


def _count_from_start(face: str, counts: tuple[int, int, int]) -> str:
    """Rewrite negative indices, which count back from the last entry so far."""
    corners = [corner.split("/") for corner in face.split()]
    for corner in corners:
        for slot, index in enumerate(corner):
            if index.startswith("-") and counts[slot] + int(index) >= 0:
                corner[slot] = str(counts[slot] + int(index) + 1)
    return " ".join("/".join(corner) for corner in corners)


def _table(rows: list[str], key: str, columns: range) -> np.ndarray:
    try:
        if not all(rows):
            raise ValueError("it is empty")
        return np.loadtxt(rows, usecols=columns, comments=None, ndmin=2) if rows else np.zeros((0, len(columns)))
    except ValueError as error:
        raise ValueError(f"a {key!r} line is truncated or damaged ({error})") from None


def _corners(rows: list[str], size: int, positions: np.ndarray) -> np.ndarray:
    """The v, vt and vn indices at each triangle corner of faces with `size` corners; zero where there is none."""
    try:
        if size < 3:
            raise ValueError("it has fewer than three corners")
        indices = np.loadtxt((row.replace("//", "/0/").replace("/", " ") for row in rows), dtype=np.int32)
        indices = indices.reshape(len(rows), size, -1)
        indices = np.pad(indices, ((0, 0), (0, 0), (0, 3 - indices.shape[2])))
    except ValueError as error:
        raise ValueError(f"an 'f' line is truncated or damaged ({error})") from None
    return indices.reshape(-1, 3)[triangulate(positions, indices[..., 0] - 1).ravel()]


def _read_mtl(path: Path) -> dict[str, dict[str, str]]:
    definitions: dict[str, dict[str, str]] = {}
    entries: dict[str, str] = {}
    for key, rest in _statements(path):
        if key == "newmtl":
            entries = definitions[rest.strip()] = {}
        elif rest:
            entries[key] = rest.strip()
    return definitions


def _material(file: Path, entries: dict[str, str]) -> tuple[dict[str, Any], Any, Any]:
    """A material, and the scale and offset of its texture coordinates."""
    options: dict[str, dict[str, str]] = {}

    def numbers(key: str, default: float) -> np.ndarray:
        try:
            return np.broadcast_to(np.array(entries.get(key, str(default)).split()[:3], dtype=float), 3)
        except ValueError:
            raise ValueError(
                f"{file.name}: {key.capitalize()} must be one number or three, not {entries[key]!r}"
            ) from None

    def texture(key: str, *, raw: bool = False) -> Tensor | None:
        if key not in entries:
            return None
        rest, options[key] = entries[key], {}
        while match := _MAP_OPTION.match(rest):
            option, value = filter(None, match.groups())
            options[key][option], rest = value, rest[match.end() :]
        return read_texture(locate(file.parent, rest), raw=raw)

    def color(key: str, high: float | None) -> Any:
        image, factor = texture(f"map_{key}"), numbers(key, 0)
        # Maya and Blender write a black factor beside a texture, and mean the texture alone.
        return scaled(factor.tolist() if image is None or factor.any() else 1, image, high=high)

    material: dict[str, Any] = {}
    if "kd" in entries or "map_kd" in entries:
        material["albedo"] = color("kd", 1)
    if "map_ke" in entries or numbers("ke", 0).any():
        material["emission"] = color("ke", None)
    if "ns" in entries:
        material["roughness"] = scaled(1 - np.sqrt(numbers("ns", 0)[0].clip(0, 1000) / 1000))
    for name, key in (("roughness", "pr"), ("metallic", "pm")):
        if (image := texture(f"map_{key}", raw=True)) is not None:
            material[name] = scaled(numbers(key, 0)[0] or 1, image[..., :1])
        elif key in entries:
            material[name] = scaled(numbers(key, 0)[0])
    for key in ("bump", "map_bump", "norm"):
        if (image := texture(key, raw=True)) is None:
            continue
        # Blender writes normal maps as bump maps. Unlike a height map, they average to about (½, ½, 1).
        if key == "norm" or np.allclose(image.mean(dim=(0, 1)).numpy(), (0.5, 0.5, 1), atol=0.2):
            material["normal_map"] = normal_map(image, float(options[key].get("bm", 1)))
        else:
            del options[key]

    placements = {
        (_pair(given.get("s", ""), 1), _pair(given.get("o", ""), 0), given.get("clamp") == "on"): None
        for given in options.values()
    }
    scale, offset, clamp = next(iter(placements), (1, 0, False))
    if len(placements) > 1:
        warnings.warn(f"{file}: a material's textures are placed differently; all follow the first", stacklevel=2)
    if clamp:
        material["wrap"] = ("clamp", "clamp")
    return material, scale, offset


def _pair(text: str, default: float) -> tuple[float, ...]:
    return (*map(float, text.split()), default, default)[:2]
