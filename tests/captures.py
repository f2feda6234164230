"""Write one small capture in each layout, from the conventions of the tools that make them."""

import json
import math
from dataclasses import replace

import numpy as np
import pycolmap
import torch
from PIL import Image

import wrender as wr

COUNT, WIDTH, HEIGHT = 10, 24, 16
TRAIN, TEST = [1, 2, 3, 4, 5, 6, 7, 9], [0, 8]
NAMES = [f"p {view:02}é.png" for view in range(COUNT)]
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, HEIGHT, WIDTH, 3), dtype=np.uint8)
PINHOLES = [wr.Camera.from_fov(camera.to_world, 50, WIDTH, HEIGHT) for camera in wr.scenes.dome(COUNT)]
OPENCV = dict(
    zip(
        ["fl_x", "fl_y", "cx", "cy", "k1", "k2", "p1", "p2"], [30, 31, 12.5, 7.75, 0.1, -0.05, 0.01, -0.02], strict=True
    )
)
_INSIDE = {"intrinsics": torch.tensor([30, 31, 12.5, 7.75]), "lens": wr.Lens([0.1, -0.05], [0.01, -0.02])}
CAMERAS = [replace(camera, **_INSIDE) for camera in PINHOLES]
MASK = np.zeros((HEIGHT, WIDTH), np.uint8)
MASK[3:12, 4:15] = 255


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, **options)


def linear(pixels):
    """By the sRGB standard, with an alpha of one."""
    x = torch.from_numpy(pixels / np.iinfo(pixels.dtype).max)
    x = torch.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4)
    return torch.cat([x, torch.ones_like(x[..., :1])], dim=-1).float()


def opencv_pose(camera):
    return camera.to_world.double().numpy() @ np.diag([1, -1, -1, 1])


def write_photos(folder, pixels=PIXELS, names=NAMES):
    for name, photo in zip(names, pixels, strict=True):
        save(folder / name, photo)


def write_transforms(root, change=lambda content: None):
    write_photos(root / "images")
    poses = [camera.to_world.tolist() for camera in CAMERAS]
    frames = [{"file_path": f"images/{name}", "transform_matrix": x} for name, x in zip(NAMES, poses, strict=True)]
    content = OPENCV | {"w": WIDTH, "h": HEIGHT, "frames": frames}
    change(content)
    (root / "transforms.json").write_text(json.dumps(content, indent=1))
    return root


def write_colmap(root, text=False, model="OPENCV", params=None):
    """Its ids have gaps, and run against the order of the names."""
    write_photos(root / "images")
    made, params = pycolmap.Reconstruction(), params or list(OPENCV.values())
    made.add_camera_with_trivial_rig(
        pycolmap.Camera(camera_id=7, model=model, width=WIDTH, height=HEIGHT, params=params)
    )
    for view, camera in enumerate(CAMERAS):
        image = pycolmap.Image(name=NAMES[view], keypoints=np.ones((view % 3, 2)), camera_id=7, image_id=90 - 4 * view)
        made.add_image_with_trivial_frame(image, pycolmap.Rigid3d(np.linalg.inv(opencv_pose(camera))[:3]))
    made.add_point3D([0.5, 0.25, -1], pycolmap.Track([pycolmap.TrackElement(86, 0), pycolmap.TrackElement(82, 1)]))
    (root / "sparse/0").mkdir(parents=True)
    (made.write_text if text else made.write_binary)(root / "sparse/0")
    return root


def write_llff(root):
    write_photos(root / "images")
    rows = []
    for camera in PINHOLES:
        right, down, forward, position = opencv_pose(camera)[:3].T
        matrix = np.stack([down, right, -forward, position, [HEIGHT, WIDTH, camera.intrinsics[0]]], axis=1)
        rows.append([*matrix.flatten(), 2, 6])
    np.save(root / "poses_bounds.npy", np.array(rows))
    return root


def write_open_illumination(root):
    """Pattern 009 shows the negatives of 013's photos. The support adds two rows under the object."""
    names = [f"C{view}" for view in range(COUNT)]
    for pattern, pixels in ("013", PIXELS), ("009", 255 - PIXELS):
        write_photos(root / "Lights" / pattern / "raw_undistorted", pixels, [f"{name}.JPG" for name in names])
    for folder, mask in ("obj_masks", MASK), ("com_masks", MASK | np.roll(MASK, 2, 0)):
        write_photos(root / "output" / folder, [mask] * COUNT, [f"{name}.png" for name in names])
    for split, views in ("train", TRAIN), ("test", TEST):
        shared = {"light_idx": 0, "camera_angle_x": math.radians(50), "calib_imgw": 2656}
        frames = {
            names[view]: shared
            | {"file_path": f"./images/{names[view]}", "transform_matrix": opencv_pose(PINHOLES[view]).tolist()}
            for view in views
        }
        (root / "output" / f"transforms_{split}.json").write_text(json.dumps({"frames": frames}, indent=1))
    return root
