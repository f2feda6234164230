"""A physically based differentiable renderer that relights objects from photos."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wrender import nerf, ops, scenes
    from wrender.datasets.dataset import Dataset
    from wrender.datasets.loading import load_dataset
    from wrender.evaluation.derivatives import derivative_images
    from wrender.evaluation.gradients import check_gradients
    from wrender.evaluation.scoring import evaluate
    from wrender.export.asset import export_glb
    from wrender.fitting.fit import fit
    from wrender.io.images import read_image, write_image
    from wrender.model.camera import Camera, Rays, orbit
    from wrender.model.lens import Lens
    from wrender.model.lights import EnvMap, PointLight
    from wrender.model.materials import Disney, Medium
    from wrender.model.mesh import Mesh
    from wrender.model.nerf import NeRF
    from wrender.model.volume import Volume
    from wrender.transport.denoising import denoise
    from wrender.transport.layers import Layers
    from wrender.transport.rendering import render
    from wrender.transport.scene import Scene, load

__all__ = [
    "Camera",
    "Dataset",
    "Disney",
    "EnvMap",
    "Layers",
    "Lens",
    "Medium",
    "Mesh",
    "NeRF",
    "PointLight",
    "Rays",
    "Scene",
    "Volume",
    "check_gradients",
    "denoise",
    "derivative_images",
    "evaluate",
    "export_glb",
    "fit",
    "load",
    "load_dataset",
    "nerf",
    "ops",
    "orbit",
    "read_image",
    "render",
    "scenes",
    "write_image",
]

# Names are imported when first used, so that `wrender --help` does not wait for torch.
_HOMES = {
    "datasets.dataset": ["Dataset"],
    "datasets.loading": ["load_dataset"],
    "evaluation.derivatives": ["derivative_images"],
    "evaluation.gradients": ["check_gradients"],
    "evaluation.scoring": ["evaluate"],
    "export.asset": ["export_glb"],
    "fitting.fit": ["fit"],
    "io.images": ["read_image", "write_image"],
    "model.camera": ["Camera", "Rays", "orbit"],
    "model.lens": ["Lens"],
    "model.lights": ["EnvMap", "PointLight"],
    "model.materials": ["Disney", "Medium"],
    "model.mesh": ["Mesh"],
    "model.nerf": ["NeRF"],
    "model.volume": ["Volume"],
    "transport.denoising": ["denoise"],
    "transport.layers": ["Layers"],
    "transport.rendering": ["render"],
    "transport.scene": ["Scene", "load"],
}


def __getattr__(name: str) -> Any:
    if name in ("nerf", "ops", "scenes"):
        return importlib.import_module(f"wrender.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"wrender.{home}"), name)
    raise AttributeError(f"module 'wrender' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
