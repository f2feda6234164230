"""The lights that `wrender view` offers."""

from collections.abc import Sequence
from pathlib import Path

import torch.nn.functional as F

from wrender import scenes
from wrender.io.images import LINEAR_SUFFIXES
from wrender.model.lights import EnvMap

_BUILT_IN = "sunset", "moonlight", "neon"
_MAX_HEIGHT = 512  # Every frame reads the whole map.


def _reduced(sky: EnvMap) -> EnvMap:
    height, width, _ = sky.texels.shape
    if height <= _MAX_HEIGHT:
        return sky
    size = _MAX_HEIGHT, max(1, width * _MAX_HEIGHT // height)
    planes = F.interpolate(sky.texels.permute(2, 0, 1)[None], size, mode="bilinear", antialias=True)
    return EnvMap(planes[0].permute(1, 2, 0).contiguous())


def skies_to_choose(paths: Sequence[Path]) -> dict[str, EnvMap]:
    """These files, the maps in these folders, and some procedural skies, by name."""
    skies: dict[str, EnvMap] = {}
    for path in paths:
        files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        if not (maps := [file for file in files if file == path or file.suffix.lower() in LINEAR_SUFFIXES]):
            raise FileNotFoundError(f"{path}: holds no .exr or .hdr file")
        for file in maps:
            skies[str(file) if file.name in skies else file.name] = _reduced(EnvMap.load(file))
    return skies | {f"({name})": scenes.sky(name) for name in _BUILT_IN}
