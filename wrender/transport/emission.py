"""Scenes that only emit and absorb, integrated along each ray without noise."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from wrender import ops
from wrender.model.beams import Beams
from wrender.model.grids import ShellDensity
from wrender.model.lights import EnvMap
from wrender.model.radiance import SHELL_DEPTH, RadianceField
from wrender.model.volume import Volume
from wrender.ops.marching import OPAQUE_DEPTH
from wrender.transport import layers
from wrender.transport.chunks import Chunk
from wrender.transport.scene import Scene
from wrender.transport.snapshot import check_finite

_SAMPLES = {"cpu": 2**19, "cuda": 2**23}  # Along all the rays of a chunk
_SHELL_SAMPLES = 16  # A ray's, in a fitted density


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


def _marched_field(volume: Volume, like: Tensor) -> ops.DensityField:
    """A callable is read at the samples themselves, so marching only has to place them."""
    if volume.is_callable:
        return replace(ops.DensityField.from_grid(like.new_ones(2, 2, 2), volume.bounds), step=volume.step)
    return volume.field(like)


def _usual_steps(field: ops.DensityField) -> float:
    """Along twice the box's mean chord, which is four times its volume over its area."""
    return 4 / sum(1 / (b - a) for a, b in zip(*field.bounds, strict=True)) / field.step


class EmissionMarcher:
    """Sums rays spread over each beam or, without a seed, the one through its centre."""

    def __init__(self, scene: Scene, like: Tensor, beams: Beams, show_sky: bool) -> None:
        self.beams, self.volumes = beams, [member for member in scene.objects if isinstance(member, Volume)]
        self.fields = [_marched_field(volume, like) for volume in self.volumes]
        skies = {f"lights[{index}]": light for index, light in enumerate(scene.lights) if isinstance(light, EnvMap)}
        check_finite(**{name: light.texels.to(like) for name, light in skies.items()})
        self.skies = list(skies.values()) if show_sky else []
        # A trace of a far backdrop would outweigh the object in a plain mean, so such scenes take a geometric one.
        self.geometric = scene.box is not None
        steps = (
            _SHELL_SAMPLES if isinstance(volume.density, ShellDensity) else _usual_steps(field)
            for volume, field in zip(self.volumes, self.fields, strict=True)
        )
        self.chunk_size = max(1, int(_SAMPLES[like.device.type] / max(sum(steps), _SHELL_SAMPLES)))

    def __call__(self, chunk: Chunk, seed: int | None) -> Tensor:
        """Shape (len(chunk.beams), layers.COLUMNS)."""
        frames = self.beams.frames
        if seed is None:
            u = frames.new_full((len(chunk.beams), 1, 3), 0.5)
        else:
            indices = torch.arange(chunk.samples.start, chunk.samples.stop, device=frames.device)
            u = ops.sobol(chunk.part(self.beams.numbers)[:, None], indices, 3, seed, frames.dtype)
        return chunk.sum(self._along(*self.beams.rays(chunk.beams, u[..., :2]), u[..., 2].flatten()))

    def _march(self, index: int, origins: Tensor, directions: Tensor, jitter: Tensor) -> ops.Samples:
        volume = self.volumes[index]
        depth = (
            math.inf if volume.is_callable else SHELL_DEPTH if isinstance(volume.color, RadianceField) else OPAQUE_DEPTH
        )
        samples = ops.march(self.fields[index], origins, directions, jitter=jitter, max_depth=depth)
        if not volume.is_callable:
            return samples
        density = volume.density_at(samples.positions)
        if not ((density >= 0) & density.isfinite()).all():
            raise ValueError("the result of density must be finite and not negative; pass it through softplus or exp")
        return samples._replace(density=density)

    def _along(self, origins: Tensor, directions: Tensor, jitter: Tensor) -> Tensor:
        sums = origins.new_zeros(len(origins), layers.COLUMNS)
        marched = [self._march(index, origins, directions, jitter) for index in range(len(self.volumes))]
        for index, weights in enumerate(_shared_weights(marched) if marched else ()):
            samples = marched[index]
            # Most rays meet nothing, and are left out from here on.
            seen = samples.offsets.diff().nonzero()[:, 0]
            samples = samples._replace(offsets=torch.cat([samples.offsets[seen], samples.offsets[-1:]]))
            sums = sums.index_add(0, seen, self._volume_sums(index, samples, weights, directions, seen))
        if self.geometric:
            alpha, logs = sums[:, layers.ALPHA], sums[:, layers.DEPTH]
            sums = sums.select_scatter(alpha * (logs / torch.where(alpha > 0, alpha, 1)).exp(), 1, layers.DEPTH)
        if self.skies:
            behind = (1 - sums[:, layers.ALPHA, None]) * sum(sky(directions) for sky in self.skies)
            sums = sums + torch.nn.functional.pad(behind, (0, layers.COLUMNS - 3))
        return sums

    def _volume_sums(
        self, index: int, samples: ops.Samples, weights: Tensor, directions: Tensor, seen: Tensor
    ) -> Tensor:
        """One volume's part of the rays that are `seen`, which alone have `samples.offsets`."""
        volume, field, offsets = self.volumes[index], self.fields[index], samples.offsets
        distances = samples.distances.clamp_min(field.step / 2).log() if self.geometric else samples.distances
        alpha, depth = (ops.accumulate(weights, x, offsets)[:, None] for x in (None, distances))
        along = directions.index_select(0, seen)
        if isinstance(volume.color, RadianceField):
            # Its colour is decoded once a ray, and its normal is read at the ray's median sample.
            rgb = alpha * volume.color.decode(volume.color.mean_features(samples.positions, weights, offsets), along)
            half = torch.full_like(alpha, 0.5)
            median = ops.draw_samples(weights.detach(), offsets, half, uniform_share=0).indices[:, 0]
            normal = alpha * volume.normals_at(field, samples.positions[median], along)
        else:
            per_sample = directions.index_select(0, samples.rays)
            rgb = ops.accumulate(weights, volume.color_at(samples.positions, per_sample), offsets)
            if volume.is_callable:  # A slope costs six more calls, so it is read at the ray's mean point only.
                mean = ops.accumulate(weights, samples.positions, offsets) / torch.where(alpha > 1e-9, alpha, 1)
                normal = alpha * volume.normals_at(field, mean, along)
            else:
                normal = ops.accumulate(weights, volume.normals_at(field, samples.positions, per_sample), offsets)
        return torch.cat([rgb, alpha, depth, normal, rgb.new_zeros(len(rgb), layers.COLUMNS - layers.NORMAL.stop)], 1)
