"""Write the numbered pictures of `wrender render` and `wrender relight`."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from wrender.cli.commands import Shots
from wrender.datasets.loading import load_dataset
from wrender.io.images import write_image
from wrender.model.camera import Camera, orbit
from wrender.transport.layers import Layers
from wrender.transport.rendering import render
from wrender.transport.scene import Scene

_ORBIT_FRAMES, _MAX_FRAMES, _FOV_DEG = 8, 100_000, 40


def layers_of(scene: Scene) -> list[str]:
    return ["color", "depth", "normal"] + ["albedo", "roughness", "metallic"] * scene.has_materials


def _cameras(shots: Shots, centre: torch.Tensor, radius: float) -> Sequence[Camera]:
    if shots.frames is not None and not 1 <= shots.frames <= _MAX_FRAMES:
        raise ValueError(f"--frames must be from 1 to {_MAX_FRAMES}, but is {shots.frames}")
    if shots.data is not None:
        return load_dataset(shots.data, shots.split, shots.downscale).cameras[: shots.frames]
    if not -90 < shots.elevation < 90:
        raise ValueError(f"--elevation must lie between -90 and 90, but is {shots.elevation}")
    distance, frames = radius / math.sin(math.radians(_FOV_DEG / 2)), shots.frames or _ORBIT_FRAMES
    return orbit(centre, distance, frames, elevation_deg=shots.elevation, fov_deg=_FOV_DEG, size=shots.size)


def _write_layer(path: Path, out: Layers, name: str, depths: tuple[float, float], transparent: bool) -> None:
    alpha = out.alpha[..., None]
    if name == "color":
        write_image(path, torch.cat([out.rgb, alpha], dim=-1) if transparent else out.rgb)
    elif path.suffix == ".exr":
        write_image(path, getattr(out, name))
    else:
        near, far = depths
        values = (far - out.depth[..., None]) / (far - near) if name == "depth" else out.encoded(name)
        write_image(path, torch.cat([values.expand_as(out.rgb), alpha], dim=-1), raw=True)


@torch.no_grad()
def write_pictures(scene: Scene, shots: Shots, folder: Path, layers: Sequence[str], transparent: bool) -> None:
    centre, radius = scene.bounding_sphere()
    cameras = [x if shots.time is None else x.at(shots.time) for x in _cameras(shots, centre, radius)]
    folder.mkdir(parents=True, exist_ok=True)
    for frame, camera in enumerate(tqdm(cameras, desc="rendering", unit="frame", delay=0.5)):
        out = render(scene, camera, shots.spp, shots.bounces, shots.seed + frame, 0 if transparent else None)
        distance = float((camera.position - centre).norm())
        for name in layers:
            path = folder / f"{name}_{frame:04}.{shots.format}"
            _write_layer(path, out, name, (distance - radius, distance + radius), transparent)
    print(f"Wrote {len(cameras) * len(layers)} pictures to {folder}")
