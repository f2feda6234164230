"""wrender's scenes in Mitsuba 3, for the benchmarks beside it. docs/benchmarks.md says how to install it."""

import math
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np
import torch
from torch import Tensor

import wrender as wr

mi.set_variant("llvm_ad_rgb")
dr.set_thread_count(torch.get_num_threads())
Transform = mi.ScalarTransform4f


def sensor(camera: wr.Camera, sampler: str = "independent", spp: int = 4) -> Any:
    fov = math.degrees(2 * math.atan(camera.width / 2 / float(camera.intrinsics[0])))
    film = {"type": "hdrfilm", "width": camera.width, "height": camera.height, "rfilter": {"type": "box"}}
    pose = Transform((camera.to_world * torch.tensor([-1, 1, -1, 1])).numpy())
    samples = {"type": sampler, "sample_count": spp}
    return mi.load_dict({"type": "perspective", "fov": fov, "to_world": pose, "film": film, "sampler": samples})


def with_poles(texels: Tensor) -> Tensor:
    """Mitsuba's first and last rows lie on the poles. With these 2H + 1 rows it shows exactly wrender's light."""
    padded = torch.cat([texels[:1], texels, texels[-1:]])
    between = (padded[1:] + padded[:-1]) / 2
    return torch.cat([torch.stack([between[:-1], texels], dim=1).flatten(0, 1), between[-1:]])


def envmap(texels: Tensor) -> dict[str, Any]:
    to_world = Transform([[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    return {"type": "envmap", "bitmap": mi.Bitmap(texels.detach().contiguous().numpy()), "to_world": to_world}


def diffuse(albedo: Tensor) -> dict[str, Any]:
    if albedo.ndim == 3:
        return {"type": "diffuse", "reflectance": {"type": "bitmap", "bitmap": mi.Bitmap(albedo.numpy()), "raw": True}}
    return {"type": "diffuse", "reflectance": {"type": "rgb", "value": albedo.tolist()}}


def metal(albedo: Tensor, roughness: float) -> dict[str, Any]:
    color = {"type": "rgb", "value": albedo.tolist()}
    return {"type": "principled", "base_color": color, "roughness": roughness, "metallic": 1.0}


def shape(mesh: wr.Mesh, bsdf: dict[str, Any]) -> Any:
    properties = mi.Properties()
    properties["bsdf"] = mi.load_dict(bsdf)
    made = mi.Mesh(
        "mesh", len(mesh.vertices), len(mesh.faces), properties, mesh.normals is not None, mesh.uv is not None
    )
    values = mi.traverse(made)
    values["vertex_positions"], values["faces"] = mesh.vertices.numpy().ravel(), mesh.faces.numpy().ravel().astype("u4")
    values.update()
    for key, given in ("vertex_normals", mesh.normals), ("vertex_texcoords", mesh.uv):
        if given is not None:
            values[key] = given.numpy().ravel()
    values.update()
    return made


def grid(density: Tensor) -> Any:
    return mi.TensorXf(np.ascontiguousarray(density.detach().permute(2, 1, 0)[..., None].numpy()))


def medium(density: Tensor, albedo: float, g: float) -> dict[str, Any]:
    """In the box (-1, 1). Mitsuba's values sit in the middle of their cells, so its grid is half a cell larger."""
    half = 1 + 1 / (len(density) - 1)
    values = {"type": "gridvolume", "data": grid(density), "to_world": Transform().translate(-half).scale(2 * half)}
    inside = {"type": "heterogeneous", "sigma_t": values, "albedo": albedo, "phase": {"type": "hg", "g": g}}
    return {"type": "cube", "bsdf": {"type": "null"}, "interior": inside}


def scene(integrator: str, bounces: int, hidden: bool = False, **members: Any) -> Any:
    """If `hidden`, the camera does not see the sky."""
    settings = {"type": integrator, "max_depth": bounces + 1, "hide_emitters": hidden}
    return mi.load_dict({"type": "scene", "integrator": settings} | members)


def to_torch(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values))
