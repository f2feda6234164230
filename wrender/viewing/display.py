"""A render's layers as they are shown on a screen."""

from torch import Tensor

from wrender.transport.layers import Layers
from wrender.transport.scene import Scene


def layers_of(scene: Scene) -> list[str]:
    return ["color", "depth", "normal"] + ["albedo", "roughness", "metallic"] * scene.has_materials


def encoded(out: Layers, name: str, depths: tuple[float, float]) -> Tensor:
    """A layer other than the colour, shape (..., 3). Depth goes from white to black between `depths`."""
    near, far = depths
    return ((far - out.depth[..., None]) / (far - near)).expand_as(out.rgb) if name == "depth" else out.encoded(name)


def on_white(out: Layers, name: str, depths: tuple[float, float]) -> Tensor:
    """Display values of a render that has no background, shape (..., 3)."""
    return (
        1 + (encoded(out, name, depths).clamp(0, 1) - 1) * out.alpha[..., None] if name == "depth" else out.shown(name)
    )
