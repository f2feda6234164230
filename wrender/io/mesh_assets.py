"""The files that a mesh refers to, and the material values made from them."""

import re
import tempfile
from pathlib import Path, PureWindowsPath
from typing import Any
from unicodedata import normalize
from urllib.parse import unquote

import numpy as np
import torch
from torch import Tensor

from wrender.io.color import to_linear
from wrender.io.images import decode, read_stored


def as_text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="surrogateescape")


def locate(folder: Path, name: str) -> Path:
    """Find a file that a mesh in `folder` names, whichever system wrote the name."""
    name = name.strip().strip('"').replace("\\", "/")
    if re.match(r"\w\w+://|//", name):
        raise ValueError(f"refers to {name}, but only local files are read")
    spellings = [name, *(normalize(form, unquote(name)) for form in ("NFC", "NFD"))]
    if PureWindowsPath(name).anchor:  # A path on the author's machine; the file usually travels beside the mesh.
        spellings += [PureWindowsPath(spelling).name for spelling in spellings]
    for spelling in spellings:
        if (folder / spelling).is_file():
            return folder / spelling
    raise FileNotFoundError(f"refers to {folder / name}, which is missing")


def read_texture(source: Path | bytes, *, raw: bool = False) -> Tensor:
    """Read an image file, or the contents of one, as (H, W, 3) values that alpha has not darkened."""
    if isinstance(source, Path):
        return decode(np.ascontiguousarray(read_stored(source)[..., :3]), raw=raw)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "embedded.png" if source[1:4] == b"PNG" else "embedded.jpg")
        file.write_bytes(source)
        try:
            return read_texture(file, raw=raw)
        except ValueError as error:
            raise ValueError(str(error).replace(str(file), "an embedded texture")) from None


def scaled(factor: Any, texture: Tensor | None = None, *, high: float | None = 1.0) -> Any:
    """A material value from 0 to `high`: one float or three, or a texture multiplied by them."""
    value = torch.as_tensor(factor, dtype=torch.float64)
    if value.shape not in ((), (3,)) or not value.isfinite().all():
        raise ValueError(f"a material has the invalid value {factor}")
    if texture is not None:
        return (texture * value.float()).clamp_(0, high)
    value = value.clamp(0, high)
    return tuple(value.tolist()) if value.ndim else value.item()


def normal_map(texture: Tensor, scale: float) -> Tensor:
    return torch.nn.functional.normalize((2 * texture - 1) * torch.tensor([scale, scale, 1.0]), dim=-1)


def linear_colors(srgb: np.ndarray) -> np.ndarray:
    """Decode vertex colours, which as floats may run up to 1 or up to 255."""
    return to_linear(torch.from_numpy(srgb / (255 if srgb.max() > 2 else 1))).numpy()
