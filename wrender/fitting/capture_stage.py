"""The `ngp` method for photos with a background: nested boxes, each coarser than the one that it surrounds."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from wrender import ops
from wrender.datasets.dataset import Dataset
from wrender.fitting.cutout import cut_out
from wrender.fitting.framing import Framing, look_up
from wrender.fitting.glow import OCCUPANCY_STEPS, Glow, glow_groups
from wrender.fitting.hull import Hull
from wrender.fitting.photo_loss import Exposure, photo_loss
from wrender.fitting.pixels import TrainingPixels, grid_over
from wrender.fitting.sampler import PixelSampler
from wrender.fitting.soft_rays import SoftRays
from wrender.fitting.stage import Loss, Stage
from wrender.io.color import to_linear, to_srgb
from wrender.model.camera import Camera
from wrender.model.grids import cells_over, extent, lattice
from wrender.ops.density import Bounds, as_bounds
from wrender.transport.scene import Scene

_REACH = 0.9  # Of the innermost box from the focus, in camera distances
_GROWTHS = 4, 20  # The sizes of the further boxes, in those of the innermost
_BACKDROP, _BACKDROP_CELLS = 400, 16  # The size of the box whose walls stop every ray
_OCCUPANCY_CELLS, _FAR_CELLS, _COVERAGE_CELLS, _COVERAGE_VIEWS = 96, 40, 32, 64
_EMPTY, _UNLIKELY = 0.2, 0.65  # In camera distances. Nothing lies closer to a camera than the first.
_FIRST_RAYS, _MOST_RAYS, _FOCUS = 512, 4096, 0.7
_FIRST_WIDTH, _LAST_WIDTH = 1 / 64, 1.2  # Of the shell: as a share of its box, and in pixels
_DENSITY_CELL, _FEATURE_CELL, _FAR_COARSER = 3.0, 1.2, 2  # In pixels
_SHARPENING, _SHARPENING_STEPS = 0.9, 300  # The share of the stage over which the shell narrows, and the fewest steps
_FOG, _THIN_FOG = -2.5, -3.7  # h in widths at the start, where all cameras look and where none does
_SPENT = 0.01  # A ray with less light left goes no further.
_NEARNESS, _DISTORTION, _LEAK, _OWN_COLOR = 0.025, 0.005, 0.012, 0.1  # Weights
_MATCH = 0.05  # The sRGB error at which a box still about explains a pixel
_ALONE = 0.5  # The share of the stage in which each box also learns to show the photos by itself


def _innermost(cameras: Sequence[Camera], framing: Framing) -> Bounds:
    """It holds the cameras too, so that their rays meet the boxes in order."""
    around = torch.stack([framing.focus + sign * _REACH * framing.distance for sign in (-1, 1)])
    points = torch.cat([around, torch.tensor(framing.box), torch.stack([camera.position for camera in cameras])])
    return as_bounds((points.amin(0) - 0.01 * framing.distance, points.amax(0) + 0.01 * framing.distance))


def _grown(bounds: Bounds, factor: float) -> Bounds:
    corners = torch.tensor(bounds, dtype=torch.float64)
    return as_bounds(corners.mean(0) + factor * (corners - corners.mean(0)))


def _hollow(cells: Sequence[int], hole: float) -> Tensor:
    """All cells but those in a central box, whose sides are this share of the whole."""
    kept = torch.ones(tuple(cells), dtype=torch.bool)
    kept[tuple(slice(round(n * (1 - hole) / 2), n - round(n * (1 - hole) / 2)) for n in cells)] = False
    return kept


def _coverage(cameras: Sequence[Camera], bounds: Bounds) -> Tensor:
    """On a coarse lattice, the share of the cameras that have a point in view."""
    points = lattice(bounds, cells_over(bounds, _COVERAGE_CELLS))
    some = cameras[:: math.ceil(len(cameras) / _COVERAGE_VIEWS)]
    seen = [look_up(x, torch.empty(()).expand(x.height, x.width), points)[1] for x in some]
    return torch.stack(seen).float().mean(0)


def _near_glow(cameras: Sequence[Camera], bounds: Bounds, framing: Framing, pixel: float) -> Glow:
    cells, width = cells_over(bounds, _OCCUPANCY_CELLS), _FIRST_WIDTH * extent(bounds)
    centres, allowed = lattice(bounds, cells, centres=True), torch.ones(cells, dtype=torch.bool)
    low, cell = torch.tensor(bounds[0]), extent(bounds) / _OCCUPANCY_CELLS
    for camera in cameras:
        reach = _EMPTY * min(framing.distance, float((camera.position - framing.focus).norm()))
        spans = ((camera.position - low) / cell).tolist()
        block = tuple(slice(max(0, int(x - reach / cell) - 2), int(x + reach / cell) + 3) for x in spans)
        allowed[block] &= (centres[block] - camera.position).norm(dim=-1) > reach
    density = grid_over(bounds, 16, _DENSITY_CELL * pixel, levels=4, max_rows=2**20, width=1)
    features = grid_over(bounds, 32, _FEATURE_CELL * pixel, levels=4, max_rows=2**18, width=8)
    return Glow(density, features, allowed, (width, min(_LAST_WIDTH * pixel, width)))


def _far_glow(bounds: Bounds, hole: float, pixel: float) -> Glow:
    width, allowed = 3 * _FIRST_WIDTH * extent(bounds), _hollow((_FAR_CELLS,) * 3, hole)
    density = grid_over(bounds, 16, _FAR_COARSER * _DENSITY_CELL * pixel, levels=3, max_rows=2**17, width=1)
    features = grid_over(bounds, 16, _FEATURE_CELL * pixel, levels=3, max_rows=2**16, width=4)
    return Glow(density, features, allowed, (width, min(_FAR_COARSER * _LAST_WIDTH * pixel, width)))


def _backdrop(bounds: Bounds, pixel: float) -> Glow:
    density = {"bounds": bounds, "resolutions": [(1, 1, 1)], "max_rows": None, "width": 1}
    features = grid_over(bounds, 16, _FEATURE_CELL * pixel, levels=3, max_rows=2**16, width=4)
    glow = Glow(density, features, _hollow((_BACKDROP_CELLS,) * 3, 1 - 2 / _BACKDROP_CELLS), (pixel / 2, pixel / 2))
    glow.fill(torch.full((8,), 2 * pixel), level=0)
    glow.density.requires_grad_(False)
    return glow


def whole_pixels(data: Dataset, device: torch.device, framing: Framing) -> TrainingPixels:
    """All over the photos. Their hull is the object's whole box."""
    return TrainingPixels(data, device, Hull(framing.box, torch.ones(1, 1, 1, dtype=torch.bool)), everywhere=True)


class CaptureStage(Stage):
    """Fits everything that the photos show. The last box is an opaque backdrop, so every pixel gets a colour."""

    title = "capture"
    sharpness: Tensor
    reaches: Tensor  # For each camera, the distance within which things are unlikely

    def __init__(self, pixels: TrainingPixels, data: Dataset, framing: Framing) -> None:
        super().__init__()
        self.pixels, self.data, self.framing = pixels, data, framing
        self.sampler, self.exposure = PixelSampler(pixels, _FOCUS), Exposure(pixels)
        cameras = [camera.to("cpu", torch.float32) for camera in data.cameras]
        inner, angle = _innermost(cameras, framing), 1 / float(pixels.cameras.intrinsics[:, :2].median())
        glows = [_near_glow(cameras, inner, framing, angle * framing.distance)]
        for within, growth in zip((1, *_GROWTHS), _GROWTHS, strict=False):
            glows.append(_far_glow(_grown(inner, growth), within / growth, angle * within * extent(inner)))
        for glow in glows:
            # Surfaces form first where the fog is thickest. That must not be where one camera could have its own way.
            share = glow.resampled(_coverage(cameras, glow.density.bounds), level=0)
            glow.fill(glow.density.width * (_THIN_FOG + (_FOG - _THIN_FOG) * share / share.max().clamp_min(1e-6)), 0)
        glows.append(_backdrop(_grown(inner, _BACKDROP), angle * _BACKDROP * extent(inner) / 2))
        self.glows: Any = nn.ModuleList(glows)
        distances = torch.stack([(camera.position - framing.focus).norm() for camera in cameras])
        reaches = _UNLIKELY * distances.clamp(_EMPTY * framing.distance, framing.distance)
        self.register_buffer("reaches", reaches, persistent=False)
        self.register_buffer("sharpness", torch.zeros(()))
        self.register_load_state_dict_post_hook(CaptureStage._narrow)

    def groups(self) -> list[dict[str, Any]]:
        return glow_groups(self.glows, self.exposure)

    def _narrow(self, *_: Any) -> None:
        sharpness = float(self.sharpness)
        for glow in self.glows:
            glow.narrow(sharpness)

    def loss(self, step: int, progress: float) -> Loss:
        self.sharpness = self.sharpness.clamp_min(min(progress / _SHARPENING, step / _SHARPENING_STEPS, 1))
        self._narrow()
        if (step + 1) % OCCUPANCY_STEPS == 0:
            self.finish()
        batch = self.sampler.draw(step, min(_FIRST_RAYS + step, _MOST_RAYS))
        origins, directions = self.pixels.rays(batch)
        reach = self.reaches.index_select(0, batch.views)
        alive, left = torch.arange(len(origins), device=origins.device), torch.ones_like(batch.alpha)
        color, penalty = torch.zeros_like(origins), origins.new_zeros(())
        for glow in self.glows:
            samples, weights = glow.march(origins[alive], directions[alive])
            alpha = ops.accumulate(weights, None, samples.offsets)
            srgb = glow.srgb(samples, weights, directions[alive])
            if glow is not self.glows[-1]:
                misfit = (srgb - batch.srgb[alive]).abs().mean(1)
                own = self._penalty(glow, samples, weights, alpha, (-misfit.detach() / _MATCH).exp(), reach[alive])
                # Without this, a box would keep the dark things and leave the bright ones to the next.
                own = own + _OWN_COLOR * max(1 - progress / _ALONE, 0) * (misfit * (1 - alpha.detach())).mean()
                penalty = penalty + own * left.detach().sum() / len(origins)
            linear = to_linear(srgb)
            color, left = color.index_add(0, alive, (left * alpha)[:, None] * linear), left * (1 - alpha)
            going = (left > _SPENT).nonzero()[:, 0]
            alive, left = alive[going], left[going]
            if len(alive) == 0:
                break
        loss, errors = photo_loss(batch, to_srgb(self.exposure(color, batch)), batch.alpha, 0)
        return Loss(loss + penalty, self.sampler.report(batch, errors))

    def _penalty(
        self, glow: Glow, samples: ops.Samples, weights: Tensor, alpha: Tensor, match: Tensor, reach: Tensor
    ) -> Tensor:
        """On fog, on what is within `reach` of a camera, and at first on rays that leave the box.

        A far box can paint each photo by itself, so the nearest whose colours `match` them must win.
        """
        if samples.density.requires_grad:
            # Space near a camera gets more rays, and would fill with floaters (Philip and Deschaintre 2023).
            scale = (samples.distances / self.framing.distance).square().clamp_max(1)
            samples.density.register_hook(lambda gradient: gradient * scale)
        soft = SoftRays(samples.offsets, samples.rays, samples.distances, samples.positions, weights, alpha)
        near = weights @ (1 - samples.distances / reach.index_select(0, samples.rays)).clamp_min(0) / len(alpha)
        fog, leak = soft.distortion(extent(glow.density.bounds) / 2), ((1 - alpha) * match).mean()
        return (_NEARNESS * near + _LEAK * leak) * (1 - 0.8 * self.sharpness) + _DISTORTION * self.sharpness * fog

    def finish(self) -> None:
        for glow in self.glows[:-1]:
            glow.prune()

    def lasting(self) -> dict[str, Tensor]:
        return {"sharpness": self.sharpness} | self.glows[0].density.state_dict(prefix="glows.0.density.")

    def object_pixels(self) -> TrainingPixels:
        """For the stages that fit only what lies in the box."""
        return cut_out(self.data, self.glows[0].density.field(), self.framing.box)

    def scene(self) -> Scene:
        return Scene([glow.volume() for glow in self.glows])
