"""`render`: choose an integrator, and give its result a gradient from other random numbers."""

import random
from collections.abc import Sequence
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from wrender.model.beams import Beams
from wrender.model.mesh import Mesh
from wrender.model.values import as_like, may_need_gradient
from wrender.ops._bridge import eager
from wrender.ops._checks import broadcast, needs_gradient, refuse_gradient
from wrender.transport import layers
from wrender.transport.callables import watched
from wrender.transport.camera_gradients import camera_gradient
from wrender.transport.chunks import mean_over_chunks
from wrender.transport.emission import EmissionMarcher
from wrender.transport.layers import Layers
from wrender.transport.nerf_marching import NeRFMarcher
from wrender.transport.path_gradients import with_scene_gradient
from wrender.transport.paths import PathTracer
from wrender.transport.scene import Scene
from wrender.transport.snapshot import MOVES_EDGES, Snapshot
from wrender.transport.views import View, Viewed, look_through

DEFAULT_SPP, MAX_SPP, MAX_BOUNCES = 64, 2**20, 1024
Colors = float | Sequence[float] | Tensor


def _check_count(name: str, count: int, low: int, high: int) -> None:
    if not isinstance(count, int) or not low <= count <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}, but is {count!r}")


def _as_background(given: Colors, viewed: Viewed) -> Tensor:
    background, shape = as_like(given, viewed.beams.frames), (*viewed.shape, 3)
    if broadcast(picture=torch.Size(shape), background=background.shape) != shape:
        raise ValueError(f"background must broadcast to {shape}, but has shape {tuple(background.shape)}")
    return background


def _marched(scene: Scene, viewed: Viewed, spp: int | None, show_sky: bool, seeds: random.Random) -> Tensor:
    frames = viewed.beams.frames
    marcher = (
        EmissionMarcher(scene, frames.new_empty(0), viewed.beams, show_sky)
        if scene.nerf is None
        else NeRFMarcher(scene, scene.nerf, viewed, show_sky)
    )

    def mean(replayed: bool) -> Tensor:
        integrate = partial(marcher, seed=None if spp is None else seeds.getrandbits(32))
        if replayed and len(frames) * (spp or 1) > marcher.chunk_size:
            integrate = partial(checkpoint, integrate, use_reentrant=False)
        with torch.set_grad_enabled(replayed):
            return mean_over_chunks(integrate, len(frames), spp or 1, marcher.chunk_size)

    differentiated = torch.is_grad_enabled() and (frames.requires_grad or may_need_gradient(scene))
    if spp is None or not differentiated:
        return mean(differentiated)
    picture, replay = mean(False), mean(True)
    return picture + (replay - replay.detach())


class _Renderer:
    """The checked arguments of `render`. Each picture that it makes has random numbers of its own."""

    def __init__(
        self, scene: Scene, camera: View, spp: int | None, bounces: int, seed: int | None, background: Colors | None
    ) -> None:
        if not isinstance(scene, Scene):
            raise TypeError(f"scene must be a Scene, not {type(scene).__name__}")
        if forward_ad._current_level >= 0:
            raise NotImplementedError("render has no forward-mode derivative; use backward, or wr.derivative_images")
        _check_count("spp", 1 if spp is None else spp, 1, MAX_SPP)
        _check_count("bounces", bounces, 0, MAX_BOUNCES)
        self.scene, self.viewed, self.bounces = scene, look_through(scene, camera), bounces
        self.frames, self.show_sky = self.viewed.beams.frames, background is None
        self.background = None if background is None else _as_background(background, self.viewed)
        self.seeds = random.Random(int(torch.randint(2**62, ())) if seed is None else int(seed))

    @cached_property
    def snapshot(self) -> Snapshot:
        if not self.viewed.cameras:
            refuse_gradient("bare rays have none where light scatters; render a Camera, which has", rays=self.frames)
        if any(isinstance(member, Mesh) for member in self.scene.objects):
            refuse_gradient(MOVES_EDGES, camera=self.frames)
        return Snapshot(self.scene, self.frames.new_empty(0))

    def tracer(self, spp: int) -> PathTracer:
        beams = Beams(self.frames.detach(), self.viewed.beams.numbers)
        return PathTracer(self.snapshot, beams, spp, self.bounces, self.show_sky, self.seeds.getrandbits(32))

    def _traced(self, spp: int) -> Tensor:
        tracer, other = self.tracer(spp), self.tracer(spp)
        with torch.no_grad():
            rows = picture = tracer.mean()
        if torch.is_grad_enabled() and (self.snapshot.tensors or self.snapshot.waits_for_gradient):
            rows = with_scene_gradient(other, picture)
        if needs_gradient(self.frames):
            rows = rows + camera_gradient(other, picture, self.viewed.cameras)
        return rows

    def _rows(self, spp: int | None) -> Tensor:
        if self.scene.has_materials:
            rows = self._traced(spp or DEFAULT_SPP)
        else:
            rows = _marched(self.scene, self.viewed, spp, self.show_sky, self.seeds)
        rows = watched(rows, self.scene)
        return (rows if all(self.viewed.shape) else rows[:0]).view(*self.viewed.shape, rows.shape[1])

    def layers(self, spp: int | None) -> Layers:
        out, background = Layers.of(self._rows(spp)), self.background
        if background is None:
            return out
        rgb = out.rgb + (1 - out.alpha[..., None]) * background.detach()
        if needs_gradient(background):  # It, too, must not see the picture's noise.
            with torch.no_grad():
                uncovered = 1 - self._rows(spp)[..., layers.ALPHA, None]
            rgb = rgb + uncovered * (background - background.detach())
        return out._replace(rgb=rgb)


@eager
def render(
    scene: Scene,
    camera: View,
    spp: int | None = None,
    bounces: int = 8,
    seed: int | None = None,
    background: Colors | None = None,
) -> Layers:
    """Render a scene, on its device and in its precision.

    Materials, lights, densities and, where there is no mesh, cameras receive gradients. Those are traced with other
    random numbers than the picture, so a squared error of `rgb` or `alpha` has an unbiased gradient at any `spp`. A
    gradient that cannot be given in full is an error.

    Args:
        scene: What to render.
        camera: From where: a camera, for layers of shape (H, W, ...); a list of B of them, for (B, H, W, ...); or
            `Rays(origins, directions)`, for the rays' leading shape.
        spp: Samples a pixel. `None` means 64 or, if the scene only emits, one ray through the pixel's centre.
        bounces: How often light may scatter; 1 is direct light only.
        seed: `None` draws one from torch's generator.
        background: What lies behind the objects: one number, three, or a picture. `None` shows the environment maps.
    """
    return _Renderer(scene, camera, spp, bounces, seed, background).layers(spp)
