"""Photograph a scene, to have a dataset whose truth is known."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch

from wrender.datasets.dataset import Dataset
from wrender.io.images import write_image
from wrender.model.camera import Camera
from wrender.model.lights import EnvMap
from wrender.transport.rendering import render
from wrender.transport.scene import Scene

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def dome(count: int, size: int = 200, distance: float = 4.0, fov_deg: float = 32) -> list[Camera]:
    """Square cameras that face the origin, spread evenly from 3° to 72° above the horizon."""
    heights = torch.linspace(0.05, 0.95, count)
    angles, radii = _GOLDEN_ANGLE * torch.arange(count), (1 - heights**2).sqrt()
    eyes = distance * torch.stack([radii * angles.cos(), radii * angles.sin(), heights], dim=1)
    return [Camera.look_at(eye, (0, 0, 0), fov_deg=fov_deg, width=size, height=size) for eye in eyes]


@torch.no_grad()
def photograph(scene: Scene, cameras: Iterable[Camera], spp: int = 16) -> Dataset:
    """Path trace a photo with a transparent background from each camera."""
    used, images = [], []
    for seed, camera in enumerate(cameras):
        out = render(scene, camera, spp, seed=seed, background=0)
        used.append(camera)
        images.append(torch.cat([out.rgb, out.alpha[..., None]], dim=-1).cpu())
    return Dataset(used, images)


@torch.no_grad()
def write_tensoir(
    root: Path, scene: Scene, training: Dataset, test: Sequence[Camera], lights: Mapping[str, EnvMap], spp: int = 64
) -> Path:
    """Write photos in the TensoIR-Synthetic layout. The test views get their truth layers, and a photo under each of
    the other lights, whose maps go in `root`/lights. The cameras must be as `Camera.look_at` makes them.
    """
    for name, light in lights.items():
        write_image(root / "lights" / f"{name}.exr", light.texels)
    for split, cameras in ("train", training.cameras), ("test", test):
        for view, camera in enumerate(cameras):
            folder = root / f"{split}_{view:03}"
            if split == "train":
                write_image(folder / "rgba_daylight_000.png", training.images[view])
            else:
                relit = {name: scene.relit([light]) for name, light in lights.items()}
                for name, lit in ({"daylight_000": scene} | relit).items():
                    out = render(lit, camera, spp, seed=view, background=0)
                    write_image(folder / f"rgba_{name}.png", torch.cat([out.rgb, out.alpha[..., None]], dim=-1))
                write_image(folder / "albedo.png", out.albedo, raw=True)
                write_image(folder / "normal.png", (out.normal + 1) / 2, raw=True)
            angle = 2 * math.atan(camera.width / 2 / float(camera.intrinsics[0]))
            pose = ",".join(map(str, camera.to_world.flatten().tolist()))
            (folder / "metadata.json").write_text(json.dumps({"cam_angle_x": angle, "cam_transform_mat": pose}))
    return root
