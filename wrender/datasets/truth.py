"""The truth about a test view: its albedo and normals, and its photos under other lights, with those lights."""

from pathlib import Path
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from wrender.datasets.dataset import Dataset
from wrender.datasets.finding import Finder
from wrender.datasets.parsing import blaming, number, read_json
from wrender.datasets.photos import FromFiles, as_photo, reduce
from wrender.io.images import LINEAR_SUFFIXES, read_image, read_stored
from wrender.model.lights import EnvMap, Light, PointLight

LAMPS_FILE, _MAX_LAMPS = "lamps.json", 4096


def _beside(data: Dataset, view: int, name: str) -> Path | None:
    has_own_folder = bool(data.paths) and (data.paths[view].parent / "metadata.json").is_file()
    return data.paths[view].with_name(name) if has_own_folder else None


def true_layer(data: Dataset, view: int, name: str) -> Tensor | None:
    """The view's "albedo" or "normal", shape (H, W, 3) and not premultiplied, if the dataset has it."""
    path = _beside(data, view, f"{name}.png")
    if path is None or not path.is_file():
        return None
    stored, alpha = read_image(path, raw=True)[..., :3], read_image(data.paths[view])[..., 3:]
    if stored.shape[:2] != alpha.shape[:2]:
        raise ValueError(f"{path}: its size differs from that of {data.paths[view].name}")
    weight = alpha + 1e-6 if alpha.numel() else stored.new_ones(*stored.shape[:2], 1)
    values = reduce(stored * weight, data.cameras[view]) / reduce(weight, data.cameras[view])
    return F.normalize(2 * values - 1, dim=-1) if name == "normal" else values


def has_patterns(data: Dataset) -> bool:
    """Whether the photos are OpenIllumination's, with a folder for each pattern of lamps."""
    return isinstance(data.images, FromFiles) and data.paths[0].parent.name.startswith("raw_undistorted")


def _path_under(data: Dataset, view: int, light: str) -> Path | None:
    if has_patterns(data):
        own = data.paths[view]
        return Finder().find(own.parents[2] / light / own.parent.name / own.name)
    path = _beside(data, view, f"rgba_{light}.png")
    return path if path and path.is_file() else None


def _lamp(entry: Any) -> PointLight:
    intensity = entry.get("intensity", 1)
    channels = [number("intensity", x) for x in (intensity if isinstance(intensity, list) else [intensity] * 3)]
    return PointLight([number("position", x) for x in entry["position"]], channels)


def _read_lamps(file: Path) -> dict[str, list[Light]]:
    lamps: dict[str, list[Light]] = {}
    for name, entries in read_json(file).items():
        with blaming(f"{file}, light {name}"):
            if not (isinstance(entries, list) and 1 <= len(entries) <= _MAX_LAMPS and {*map(type, entries)} == {dict}):
                raise ValueError(f"must be a list of 1 to {_MAX_LAMPS} lamps, each an object with a 'position'")
            lamps[name] = [_lamp(entry) for entry in entries]
    return lamps


def other_lights(data: Dataset, envmaps: Path) -> dict[str, list[Light]]:
    """The map and lamps in `envmaps` of each light, besides its own, that the first view was photographed under."""
    if not envmaps.is_dir():
        raise FileNotFoundError(f"{envmaps}: no such folder of environment maps")
    maps = {path.stem: path for path in sorted(envmaps.iterdir()) if path.suffix.lower() in LINEAR_SUFFIXES}
    lamps = _read_lamps(envmaps / LAMPS_FILE) if (envmaps / LAMPS_FILE).is_file() else {}
    names = [name for name in maps | lamps if (path := _path_under(data, 0, name)) and path != data.paths[0]]
    if not names:
        wanted = "Lights/<light> holds the view" if has_patterns(data) else "rgba_<light>.png lies beside"
        raise ValueError(
            f"{envmaps}: has no <light>.exr or .hdr, and no <light> in {LAMPS_FILE}, for which {wanted} {data.name(0)}"
        )
    return {name: [*([EnvMap.load(maps[name])] if name in maps else []), *lamps.get(name, [])] for name in names}


def photo_under(data: Dataset, view: int, light: str) -> Tensor:
    """The view as `data.images` gives it, under one of `other_lights`."""
    if (path := _path_under(data, view, light)) is None:
        raise FileNotFoundError(f"{data.name(view)}: has no counterpart under the light {light}")
    if has_patterns(data) and isinstance(data.images, FromFiles):
        own = data.images.files[view]
        return own._replace(file=own.file._replace(path=path)).image()
    return as_photo(read_stored(path), data.cameras[view])
