"""A picture that keeps up with a moving camera, and refines while it rests."""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.io.color import to_srgb
from wrender.model.camera import Camera
from wrender.model.lights import EnvMap
from wrender.transport.rendering import render
from wrender.transport.scene import Scene
from wrender.viewing.display import on_white
from wrender.viewing.upright import Upright

STEP_SECONDS = 0.1  # Of rendering. Encoding and sending a frame must fit in as much again, for five frames a second.
FINAL_SPP, _GLOW_SPP, _LAYER_SPP = 256, 4, 16
_FIRST_RAYS, _LEAST_RAYS, _MOST_RAYS = 2**12, 2**6, 2**22


class Request(NamedTuple):
    """What someone wants to see."""

    pose: tuple[float, ...]  # From the camera to the upright frame, row by row
    fov_deg: float  # Horizontal
    width: int
    height: int
    layer: str = "color"
    light: str | None = None  # The name of a map, or the scene's own light
    rotation: float = 0.0  # In degrees
    exposure: float = 0.0  # In stops


class Progressive:
    """Each `step` traces as many rays as fit in `STEP_SECONDS`.

    After a change they make a whole picture, as small as it must be. Later ones go to the pixels of the full picture
    in a shuffled order, so that every step costs about the same.
    """

    def __init__(
        self, scene: Scene, upright: Upright, skies: Mapping[str, EnvMap], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.scene, self.upright, self.skies, self.clock = scene, upright, skies, clock
        self.rays, self.traced = _FIRST_RAYS, 0
        self._request: Request | None = None
        self._light: tuple[str | None, float] = None, 0.0
        self._lit, self._like = scene, scene.blank()
        self._generator = torch.Generator(self._like.device).manual_seed(0)

    def _trace(self, request: Request, camera: Camera, pixels: Tensor) -> Tensor:
        """Values that can be averaged: linear ones in front of the sky, and otherwise those that are shown."""
        rays, seed = camera.rays(pixels), self.traced + self.rays
        spp = 1 if self.scene.has_materials else None
        if self._shows_sky(request):
            return render(self._lit, rays, spp, seed=seed).rgb
        out = render(self._lit, rays, spp, bounces=0, seed=seed, background=0)
        return on_white(out._replace(rgb=out.rgb * 2**request.exposure), request.layer, self.upright.depths(camera))

    def _shows_sky(self, request: Request) -> bool:
        return request.layer == "color" and self.scene.has_materials

    def _shown(self, request: Request, values: Tensor) -> Tensor:
        return to_srgb((values * 2**request.exposure).clamp(0, 1)) if self._shows_sky(request) else values

    def _camera(self, request: Request) -> Camera:
        pose = torch.tensor(request.pose).view(4, 4)
        camera = self.upright.place(Camera.from_fov(pose, request.fov_deg, request.width, request.height))
        return camera.to(self._like.device, self._like.dtype)

    def _sketch(self, request: Request) -> Tensor:
        zoom = min(1, math.sqrt(self.rays / (request.width * request.height)))
        width, height = (max(1, round(zoom * side)) for side in (request.width, request.height))
        camera = self._camera(request).resized(width, height)
        centres = camera.corners(torch.arange(width * height, device=self._like.device)) + 0.5
        self._request, self.traced = request, 0
        self._picture = self._shown(request, self._trace(request, camera, centres)).view(height, width, 3)
        return self._picture

    def _refine(self, request: Request) -> Tensor:
        camera, count, like = self._camera(request), request.width * request.height, self._like
        if self.traced == 0:
            planes = F.interpolate(self._picture.permute(2, 0, 1)[None], (camera.height, camera.width), mode="bilinear")
            self._picture = planes[0].permute(1, 2, 0).contiguous()
            self._order = torch.randperm(count, generator=self._generator, device=like.device)
            self._sums = like.new_zeros(count, 4)
        # Neighbouring rays read the same memory.
        numbers = self._order[torch.arange(self.traced, self.traced + self.rays, device=like.device) % count].sort()[0]
        jitter = torch.rand(len(numbers), 2, generator=self._generator, dtype=like.dtype, device=like.device)
        values = self._trace(request, camera, camera.corners(numbers) + jitter)
        sums = self._sums.index_add_(0, numbers, F.pad(values, (0, 1), value=1))[numbers]
        self._picture.view(-1, 3)[numbers] = self._shown(request, sums[:, :3] / sums[:, 3:])
        self.traced += self.rays
        return self._picture

    @property
    def spp(self) -> float:
        """How far the full picture has come."""
        return 0 if self._request is None else self.traced / (self._request.width * self._request.height)

    @torch.no_grad()
    def step(self, request: Request) -> Tensor | None:
        """The next picture, as (H, W, 3) display values that later steps may overwrite; `None` once it is final."""
        final = FINAL_SPP if self._shows_sky(request) else _LAYER_SPP if self.scene.has_materials else _GLOW_SPP
        if request == self._request and self.spp >= final:
            return None
        if (request.light, request.rotation) != self._light:
            sky = None if request.light is None else self.skies[request.light]
            self._lit, self._light = (
                self.upright.lit(self.scene, sky, request.rotation),
                (request.light, request.rotation),
            )
        start, moved = self.clock(), request != self._request
        picture = (self._sketch(request) if moved else self._refine(request)).cpu()
        used = picture.numel() // 3 if moved else self.rays
        wanted = used * STEP_SECONDS / max(self.clock() - start, 1e-6)
        self.rays = int(min(max(wanted, self.rays / 8, _LEAST_RAYS), 2 * self.rays, _MOST_RAYS))
        return picture
