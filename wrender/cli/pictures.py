"""Write the numbered pictures or the video of `wrender render` and `wrender relight`."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import torch
from tqdm import tqdm

from wrender.cli.outputs import Shots
from wrender.datasets.loading import load_dataset
from wrender.fitting.team import Team
from wrender.io.color import to_srgb
from wrender.io.images import write_image
from wrender.io.video import is_video, write_video
from wrender.model.camera import orbit
from wrender.model.lights import EnvMap
from wrender.transport.denoising import denoise
from wrender.transport.layers import Layers
from wrender.transport.rendering import render
from wrender.transport.scene import Scene
from wrender.viewing.camera_files import CameraPath, read_cameras
from wrender.viewing.display import encoded, layers_of, on_white
from wrender.viewing.upright import Upright

_ORBIT_FRAMES, _MAX_FRAMES, _FOV_DEG = 8, 100_000, 40
_VIDEO_FRAMES, _VIDEO_SPP, _FPS = 72, 16, 24
_OTHER_VIDEOS = ".avi", ".mkv", ".mov", ".webm"


def _path(shots: Shots, run: Path, upright: Upright, frames: int) -> CameraPath:
    if shots.data is not None and shots.cameras is not None:
        raise ValueError("give --data or --cameras, not both")
    if shots.data is not None:
        return CameraPath(list(load_dataset(shots.data, shots.split, shots.downscale, poses=run).cameras))
    if shots.cameras is not None:
        cameras, fps = read_cameras(shots.cameras, shots.size, _MAX_FRAMES)
        if not 1 <= (k := shots.downscale) <= (most := min(min(x.width, x.height) for x in cameras)):
            raise ValueError(f"--downscale must be from 1 to {most} for {shots.cameras}, but is {k}")
        return CameraPath([x.resized(x.width // k, x.height // k) for x in cameras], fps)
    if not -90 < shots.elevation < 90:
        raise ValueError(f"--elevation must lie between -90 and 90, but is {shots.elevation}")
    distance = 1 / math.sin(math.radians(_FOV_DEG / 2))
    circle = orbit((0, 0, 0), distance, frames, elevation_deg=shots.elevation, fov_deg=_FOV_DEG, size=shots.size)
    return CameraPath([upright.place(camera) for camera in circle])


def _plan(shots: Shots, run: Path, upright: Upright, video: bool) -> CameraPath:
    """A camera for each frame."""
    if shots.frames is not None and not 1 <= shots.frames <= _MAX_FRAMES:
        raise ValueError(f"--frames must be from 1 to {_MAX_FRAMES}, but is {shots.frames}")
    frames = shots.frames or (_VIDEO_FRAMES if video else _ORBIT_FRAMES)
    cameras, fps = _path(shots, run, upright, frames)
    cameras = cameras[:1] * frames if shots.move == "light" else cameras[: shots.frames]
    if video and len(sizes := {f"{x.width}×{x.height}" for x in cameras}) > 1:
        raise ValueError(f"a video's cameras must have one size, but they have {', '.join(sorted(sizes))}")
    return CameraPath([x if shots.time is None else x.at(shots.time) for x in cameras], fps)


def _write_layer(path: Path, out: Layers, name: str, depths: tuple[float, float], transparent: bool) -> None:
    alpha = out.alpha[..., None]
    if name == "color":
        write_image(path, torch.cat([out.rgb, alpha], dim=-1) if transparent else out.rgb)
    elif path.suffix == ".exr":
        write_image(path, getattr(out, name))
    else:
        write_image(path, torch.cat([encoded(out, name, depths), alpha], dim=-1), raw=True)


@torch.no_grad()
def write_pictures(
    team: Team,
    scene: Scene,
    run: Path,
    sky: EnvMap | None,
    shots: Shots,
    target: Path,
    layers: Sequence[str],
    transparent: bool,
    albedo_scale: Sequence[float] = (1, 1, 1),
) -> None:
    """Under `sky` or else the scene's own light, into a video or else a folder. `run` may hold the poses to follow."""
    video = is_video(target)
    if target.suffix.lower() in _OTHER_VIDEOS and not target.is_dir():
        raise ValueError(f"{target}: a video's name must end in .mp4 or .gif")
    scene = scene if sky is None else scene.relit([], albedo_scale)
    upright, layers = Upright.of(scene, shots.up), layers or (["color"] if video else layers_of(scene))
    cameras, fps = _plan(shots, run, upright, video)
    spp = _VIDEO_SPP if shots.spp is None and video and scene.has_materials else shots.spp

    @lru_cache(maxsize=1)
    def lit(degrees: float) -> Scene:
        return upright.lit(scene, sky, degrees)

    def shoot(frame: int) -> Layers:
        subject = lit(0 if shots.move == "camera" else 360 * frame / len(cameras))
        out = render(subject, cameras[frame], spp, shots.bounces, shots.seed + frame, 0 if transparent else None)
        return Layers(*(layer.cpu() for layer in (denoise(out) if shots.denoise else out)))

    def renders() -> Iterator[tuple[Layers, tuple[float, float]]]:
        outs = tqdm(team.spread(shoot, len(cameras)), "rendering", len(cameras), unit="frame", delay=0.5)
        return zip(outs, map(upright.depths, cameras), strict=True)

    if not team.leads:
        list(team.spread(shoot, len(cameras)))
        return
    if video:
        frames = (
            torch.cat([on_white(out, name, depths) for name in layers], dim=1) if transparent else to_srgb(out.rgb)
            for out, depths in renders()
        )
        write_video(target, frames, next(x for x in (shots.fps, fps, _FPS) if x is not None))
        print(f"Wrote {len(cameras)} frames to {target}")
        return
    target.mkdir(parents=True, exist_ok=True)
    for frame, (out, depths) in enumerate(renders()):
        for name in layers:
            _write_layer(target / f"{name}_{frame:04}.{shots.format}", out, name, depths, transparent)
    print(f"Wrote {len(cameras) * len(layers)} pictures to {target}")
