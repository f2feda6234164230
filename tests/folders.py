"""Write datasets in the layouts that wrender reads."""

import json
import math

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
    """The test views are also photographed under the "neon" sky."""
    return wr.scenes.write_tensoir(root, scene, training, test_cameras, {"neon": wr.scenes.sky("neon")}, spp)
