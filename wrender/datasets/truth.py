"""What TensoIR-Synthetic stores beside a test photo: albedo, normals, and photos under other lights."""

from pathlib import Path

import torch.nn.functional as F
from torch import Tensor

from wrender.datasets.dataset import Dataset
from wrender.datasets.photos import as_photo, reduce
from wrender.io.images import LINEAR_SUFFIXES, read_image, read_stored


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


def other_lights(data: Dataset, envmaps: Path) -> dict[str, Path]:
    """The map in `envmaps` of each light, besides the dataset's own, that the first view was photographed under."""
    if not envmaps.is_dir():
        raise FileNotFoundError(f"{envmaps}: no such folder of environment maps")
    maps = {path.stem: path for path in sorted(envmaps.iterdir()) if path.suffix.lower() in LINEAR_SUFFIXES}
    photos = {name: _beside(data, 0, f"rgba_{name}.png") for name in maps}
    found = {name: maps[name] for name, path in photos.items() if path and path.is_file() and path != data.paths[0]}
    if not found:
        raise ValueError(f"{envmaps}: has no <light>.exr or .hdr for which rgba_<light>.png lies beside {data.name(0)}")
    return found


def photo_under(data: Dataset, view: int, light: str) -> Tensor:
    """The view as `data.images` gives it, under one of `other_lights`."""
    return as_photo(read_stored(data.paths[view].with_name(f"rgba_{light}.png")), data.cameras[view])
