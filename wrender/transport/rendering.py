"""`render`: choose an integrator, split the work into chunks, and give the result its gradient."""

import random
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from wrender.model.camera import Camera
from wrender.model.radiance import RadianceField
from wrender.ops._checks import broadcast, refuse_gradient
from wrender.transport.emission import EmissionMarcher
from wrender.transport.layers import Layers
from wrender.transport.paths import PathTracer
from wrender.transport.scene import Scene
from wrender.transport.world import World

DEFAULT_SPP, MAX_SPP, MAX_BOUNCES, MAX_PIXELS = 64, 2**20, 1024, 2**26
_PATHS = {"cpu": 2**18, "cuda": 2**22}  # In one chunk
_MARCHED_RAYS = {"cpu": 2**15, "cuda": 2**19}


def _in_chunks(integrate: Callable[[range, range, int], Tensor], pixels: int, spp: int, size: int, seed: int) -> Tensor:
    """The mean of each pixel's samples. Backward replays each chunk, so memory does not grow with their number."""
    if torch.is_grad_enabled():
        integrate = partial(checkpoint, integrate, use_reentrant=False)
    depth, width = min(spp, size), max(1, size // spp)
    parts = []
    for first in range(0, pixels, width):
        some = range(first, min(first + width, pixels))
        sums = [integrate(some, range(start, min(start + depth, spp)), seed) for start in range(0, spp, depth)]
        parts.append(sum(sums[1:], sums[0]) / spp)
    return torch.cat(parts)


def _check_count(name: str, count: int, low: int, high: int) -> None:
    if not isinstance(count, int) or not low <= count <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}, but is {count!r}")


def _may_need_gradient(module: nn.Module) -> bool:
    """A user's callable may have captured any tensor, so only wrender's own modules can be known to be constant."""
    if isinstance(module, RadianceField):
        return any(parameter.requires_grad for parameter in module.parameters())
    if not (isinstance(module, nn.ModuleList) or type(module).__module__.startswith("wrender.")):
        return True
    held = [*module.parameters(recurse=False), *module.buffers(recurse=False), *vars(module).values()]
    if any(value.requires_grad if isinstance(value, Tensor) else callable(value) for value in held):
        return True
    return any(map(_may_need_gradient, module.children()))


def render(
    scene: Scene,
    camera: Camera,
    spp: int | None = None,
    bounces: int = 8,
    seed: int | None = None,
    background: float | Sequence[float] | Tensor | None = None,
) -> Layers:
    """Render a scene, on its device and in its precision.

    Materials, colours, shading normals and lights receive gradients, which are traced with other random numbers than
    the picture. A squared error of `rgb` therefore has an unbiased gradient at any `spp`. A density or a camera
    that requires a gradient is an error.

    Args:
        scene: What to render.
        camera: From where.
        spp: Samples a pixel. `None` means 64 or, if the scene only emits, one ray through the pixel's centre.
        bounces: How often light may scatter; 1 is direct light only.
        seed: `None` draws one from torch's generator.
        background: What lies behind the objects: one number, three, or an (H, W, 3) picture. `None` shows the lights.
    """
    if not isinstance(scene, Scene) or not isinstance(camera, Camera):
        raise TypeError(f"render takes a Scene and a Camera, not {type(scene).__name__} and {type(camera).__name__}")
    _check_count("spp", 1 if spp is None else spp, 1, MAX_SPP)
    _check_count("bounces", bounces, 0, MAX_BOUNCES)
    _check_count("the number of pixels", camera.width * camera.height, 1, MAX_PIXELS)
    refuse_gradient("render has none for cameras", to_world=camera.to_world, intrinsics=camera.intrinsics)
    for volume in scene.objects:
        refuse_gradient("render has none for it (ops.march has)", density=volume.values)
    like = scene.blank()
    if background is not None:
        background = torch.as_tensor(background, dtype=like.dtype, device=like.device)
        shape = torch.Size([camera.height, camera.width, 3])
        if broadcast(picture=shape, background=background.shape) != shape:
            raise ValueError(f"background must broadcast to {tuple(shape)}, but has shape {tuple(background.shape)}")

    world, camera = World(scene.objects, scene.lights, like), camera.to(like.device, like.dtype)
    integrator: PathTracer | EmissionMarcher
    if scene.has_materials:
        integrator, size = PathTracer(world, camera, bounces, background is None), _PATHS[like.device.type]
        spp = spp or DEFAULT_SPP
    else:
        integrator, size = (
            EmissionMarcher(world, camera, spp is None, background is None),
            _MARCHED_RAYS[like.device.type],
        )
    seeds = random.Random(int(torch.randint(2**62, ())) if seed is None else int(seed))

    def layers() -> Layers:
        sums = _in_chunks(integrator, camera.width * camera.height, spp or 1, size, seeds.getrandbits(32))
        return Layers.of(sums.view(camera.height, camera.width, -1))

    with torch.no_grad():
        out = layers()
    if torch.is_grad_enabled() and _may_need_gradient(scene):
        out = Layers(*(value + (replay - replay.detach()) for value, replay in zip(out, layers(), strict=True)))
    return out if background is None else out._replace(rgb=out.rgb + (1 - out.alpha[..., None]) * background)
