"""Scenes that only emit and absorb, integrated along each ray without noise."""

import torch
from torch import Tensor

from wrender import ops
from wrender.model.camera import Camera
from wrender.model.radiance import SHELL_DEPTH, RadianceField
from wrender.ops.marching import OPAQUE_DEPTH
from wrender.transport import layers
from wrender.transport.world import World


def _shared_weights(marched: list[ops.Samples]) -> tuple[Tensor, ...]:
    """Each volume's weights, with the other volumes' samples in between."""
    if len(marched) == 1:
        return (ops.volume_weights(marched[0].density, marched[0].lengths, marched[0].offsets),)
    rays, _, distances, lengths, density = (torch.cat(x) for x in zip(*(s[1:] for s in marched), strict=True))
    order = distances.argsort()
    order = order[rays[order].argsort(stable=True)]
    offsets = torch.stack([samples.offsets for samples in marched]).sum(0)
    weights = ops.volume_weights(density[order], lengths[order], offsets)
    return weights[order.argsort()].split([len(samples.rays) for samples in marched])


class EmissionMarcher:
    """Sums one ray through each pixel's centre or, if not `centred`, rays spread over the pixel."""

    def __init__(self, world: World, camera: Camera, centred: bool, show_sky: bool) -> None:
        self.world, self.camera, self.centred, self.show_sky = world, camera, centred, show_sky

    def __call__(self, pixels: range, samples: range, seed: int) -> Tensor:
        """Sum these samples of these pixels, which are numbered row by row; shape (pixels, layers.COLUMNS)."""
        like = self.world.like
        numbers, indices = (torch.arange(r.start, r.stop, device=like.device) for r in (pixels, samples))
        if self.centred:
            u = like.new_full((len(pixels), 1, 3), 0.5)
        else:
            u = ops.sobol(numbers[:, None], indices, 3, seed, like.dtype)
        rays = self.camera.rays((self.camera.corners(numbers)[:, None] + u[..., :2]).view(-1, 2))
        sums = self._along(*rays, u[..., 2].flatten())
        return sums if len(samples) == 1 else sums.view(len(pixels), len(samples), -1).sum(1)

    def _along(self, origins: Tensor, directions: Tensor, jitter: Tensor) -> Tensor:
        world = self.world
        sums = origins.new_zeros(len(origins), layers.COLUMNS)
        depths = [SHELL_DEPTH if isinstance(v.color, RadianceField) else OPAQUE_DEPTH for v in world.volumes]
        marched = [
            ops.march(field, origins, directions, jitter=jitter, max_depth=depth)
            for field, depth in zip(world.fields, depths, strict=True)
        ]
        for index, weights in enumerate(_shared_weights(marched) if marched else ()):
            samples = marched[index]
            # Most rays meet nothing, and are left out from here on.
            seen = samples.offsets.diff().nonzero()[:, 0]
            samples = samples._replace(offsets=torch.cat([samples.offsets[seen], samples.offsets[-1:]]))
            sums.index_add_(0, seen, self._volume_sums(index, samples, weights, directions, seen))
        if self.show_sky and world.lights:
            sums[:, layers.RGB] += (1 - sums[:, layers.ALPHA, None]) * world.sky(directions)
        return sums

    def _volume_sums(
        self, index: int, samples: ops.Samples, weights: Tensor, directions: Tensor, seen: Tensor
    ) -> Tensor:
        """One volume's part of the rays that are `seen`, which alone have `samples.offsets`."""
        volume, field, offsets = self.world.volumes[index], self.world.fields[index], samples.offsets
        alpha, depth = (ops.accumulate(weights, x, offsets)[:, None] for x in (None, samples.distances))
        if isinstance(volume.color, RadianceField):
            # Its colour is decoded once a ray, and its normal is read at the ray's median sample.
            along = directions.index_select(0, seen)
            rgb = alpha * volume.color.decode(volume.color.mean_features(samples, weights), along)
            median = ops.draw_samples(weights, offsets, torch.full_like(alpha, 0.5), uniform_share=0).indices[:, 0]
            normal = alpha * volume.normals_at(field, samples.positions[median], along)
        else:
            along = directions.index_select(0, samples.rays)
            rgb = ops.accumulate(weights, volume.color_at(samples.positions, along), offsets)
            normal = ops.accumulate(weights, volume.normals_at(field, samples.positions, along), offsets)
        return torch.cat([rgb, alpha, depth, normal, rgb.new_zeros(len(rgb), layers.COLUMNS - layers.NORMAL.stop)], 1)
