"""Write datasets in the layouts that wrender reads."""

import json
import math

import torch

import wrender as wr


def angle(camera):
    return 2 * math.atan(camera.width / 2 / camera.intrinsics[0].item())


def write_blender(root, data):
    for split, views in ("train", range(len(data))), ("test", [5, 2]):
        frames = []
        for view in views:
            wr.write_image(root / split / f"r_{view}.png", data.images[view])
            frames.append(
                {"file_path": f"./{split}/r_{view}", "transform_matrix": data.cameras[view].to_world.tolist()}
            )
        content = {"camera_angle_x": angle(data.cameras[0]), "frames": frames}
        (root / f"transforms_{split}.json").write_text(json.dumps(content, indent=1))
    return root


def write_tensoir(root, scene, training, test_cameras, spp=64):
    """The test views get their truth layers, and a photo under the "neon" sky, whose map goes in root/lights."""
    neon = wr.scenes.sky("neon")
    wr.write_image(root / "lights" / "neon.exr", neon.texels)
    for split, data in ("train", training), ("test", wr.scenes.photograph(scene, test_cameras, spp)):
        for view, camera in enumerate(data.cameras):
            folder = root / f"{split}_{view:03}"
            wr.write_image(folder / "rgba_daylight_000.png", data.images[view])
            pose = ",".join(map(str, camera.to_world.flatten().tolist()))
            (folder / "metadata.json").write_text(json.dumps({"cam_angle_x": angle(camera), "cam_transform_mat": pose}))
            if split == "test":
                out = wr.render(scene.relit([neon]), camera, spp, seed=view, background=0)
                wr.write_image(folder / "rgba_neon.png", torch.cat([out.rgb, out.alpha[..., None]], dim=-1))
                wr.write_image(folder / "albedo.png", out.albedo, raw=True)
                wr.write_image(folder / "normal.png", (out.normal + 1) / 2, raw=True)
    return root
