"""A scene whose object is a NeRF, which places its own samples along each ray."""

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.io.color import to_linear
from wrender.model.lights import EnvMap
from wrender.model.nerf import NeRF
from wrender.nerf import cone_radii, midpoints
from wrender.ops._checks import refuse_gradient
from wrender.transport import layers
from wrender.transport.chunks import Chunk
from wrender.transport.scene import Scene
from wrender.transport.views import Viewed

_MOVES_SAMPLES = "it moves the fine samples, which have none (call the NeRF itself to hold them constant)"
_FAINT = 1e-6  # An accumulation below which float32 no longer tells a ray's colour from its background


class NeRFMarcher:
    """Sums rays spread over each beam or, without a seed, the one through its centre. Their edges never jitter."""

    def __init__(self, scene: Scene, model: NeRF, viewed: Viewed, show_sky: bool) -> None:
        self.model, self.beams, self.chunk_size = model, viewed.beams, model.chunk_size
        frames = self.beams.frames
        placing = {name: x for name, x in model.named_parameters("nerf") if not name.startswith("nerf.fine.")}
        refuse_gradient(_MOVES_SAMPLES, camera=frames, **placing if model.shows_fine else {})
        self.skies = [light for light in scene.lights if isinstance(light, EnvMap) and show_sky]
        moments = [camera.time for camera in viewed.cameras] or [0.0]
        self.times = frames.new_tensor(moments).repeat_interleave(len(frames) // len(moments))
        origins, corners, across, down = frames.unbind(1)
        self.radii = cone_radii(corners + (across + down) / 2, across, down)
        distance = (origins - frames.new_tensor(model.centre)).norm(dim=1)
        self.shift = distance - (distance if model.distances is None else distance.clamp(*model.distances))

    def __call__(self, chunk: Chunk, seed: int | None) -> Tensor:
        """Shape (len(chunk.beams), layers.COLUMNS)."""
        frames = self.beams.frames
        u = frames.new_full((len(chunk.beams), 1, 2), 0.5)
        if seed is not None:
            indices = torch.arange(chunk.samples.start, chunk.samples.stop, device=frames.device)
            u = ops.sobol(chunk.part(self.beams.numbers)[:, None], indices, 2, seed, frames.dtype)
        per_ray = (chunk.part(x).repeat_interleave(u.shape[1]) for x in (self.times, self.radii, self.shift))
        return chunk.sum(self._along(*self.beams.rays(chunk.beams, u), *per_ray))

    def _along(self, origins: Tensor, directions: Tensor, times: Tensor, radii: Tensor, shift: Tensor) -> Tensor:
        out = self.model(origins, directions, times=times, radii=radii, shift=shift).fine
        alpha, color = out.accumulation[:, None], out.color
        depth = alpha * out.expected_depth[:, None]
        if self.model.options.background == "white":
            color = color - (1 - alpha)
        elif self.model.options.background == "last-sample":  # It is part of the model, and hides all behind it.
            alpha, depth = torch.ones_like(alpha), depth + (1 - alpha) * midpoints(out.edges[:, -2:])
        # The network blends sRGB values. Decoding their mean, and not each, keeps the picture that it was trained for.
        rgb = alpha * to_linear((color / alpha.clamp_min(_FAINT)).clamp(0, 1))
        rgb = rgb + (1 - alpha) * sum(sky(directions) for sky in self.skies)
        normal = alpha * self.model.normals(origins + out.expected_depth[:, None] * directions, directions, times)
        return F.pad(torch.cat([rgb, alpha, depth, normal], dim=1), (0, layers.COLUMNS - layers.NORMAL.stop))
