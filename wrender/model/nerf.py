"""The classic NeRF: sample, query, composite, and resample for a second network."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import nerf
from wrender.model.nerf_options import NeRFOptions
from wrender.ops._checks import broadcast, check

USUAL_DISTANCE = 4.0  # Of Blender-Synthetic's cameras, for which NeRF's frequencies and its near and far were chosen
# Values in one layer of one chunk. A CPU's chunk stays in its caches, and a GPU takes a default batch whole.
_ACTIVATIONS = {"cpu": 2**21, "cuda": 2**26}
_FRAMED = math.sin(math.radians(20))  # The radius that a 40° camera frames, per unit of distance


class Passes(NamedTuple):
    coarse: nerf.Composite
    fine: nerf.Composite


class NeRF(nn.Module):
    """A coarse and a fine field, which a `Scene` can hold as its only object.

    Args:
        centre, unit: The networks see a position x as (x - centre) / unit. All else is in the world's own units.
        distances: The least and the greatest distance of the training cameras from `centre`. For a camera that is
            nearer or further than these, `render` moves `near` and `far` along with it.
        options: Those of `NeRFOptions`. `near` and `far` default to 2 and 6 units.
    """

    material = None  # It only emits.

    def __init__(
        self,
        centre: Sequence[float] = (0.0, 0.0, 0.0),
        unit: float = 1.0,
        distances: Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if len(centre) != 3 or not math.isfinite(sum(centre)) or not 0 < unit < math.inf:
            raise ValueError(f"centre must be three finite numbers and unit positive, but they are {centre}, {unit}")
        if distances is not None and not (len(distances) == 2 and 0 <= distances[0] <= distances[1] < math.inf):
            raise ValueError(f"distances must be the least and the greatest of some distances, but is {distances}")
        self.centre, self.unit = [float(x) for x in centre], float(unit)
        self.distances = None if distances is None else [float(x) for x in distances]
        given: NeRFOptions = NeRFOptions.of(options)
        self.near = 2 * self.unit if given.near is None else given.near
        self.far = 6 * self.unit if given.far is None else given.far
        self.options = o = replace(given, near=self.near, far=self.far)

        positions = nerf.FrequencyEncoding(o.position_bands, o.position_exponent)
        directions = nerf.FrequencyEncoding(o.direction_bands, o.direction_exponent)
        sizes = o.width, o.depth, o.head_width, o.head_depth
        self.coarse, self.fine = (nerf.Field(*sizes, positions, directions) for _ in range(2))
        times = nerf.FrequencyEncoding(o.time_bands, o.time_exponent)
        self.motion = (
            nerf.TemporalDistortion(o.temporal_width, o.temporal_depth, positions, times) if o.temporal else None
        )
        self.shows_fine = True

    def config(self) -> dict[str, Any]:
        return {"centre": self.centre, "unit": self.unit, "distances": self.distances} | asdict(self.options)

    def geometry(self) -> Iterable[Tensor]:
        return self.parameters()

    def filled_points(self) -> Tensor:
        """Points on the sphere that the training cameras framed, since an orbit must stay where they were."""
        distance = (self.near + self.far) / 2 if self.distances is None else sum(self.distances) / 2
        return torch.tensor(self.centre) + _FRAMED * distance * torch.cat([torch.eye(3), -torch.eye(3)])

    def coarse_only(self) -> "NeRF":
        """The same networks, whose fine pass is skipped and repeats the coarse one."""
        view = copy.copy(self)
        view.shows_fine = False
        return view

    @property
    def chunk_size(self) -> int:
        """How many rays are best rendered at once."""
        o, budget = self.options, _ACTIVATIONS[self.fine.to_color.weight.device.type]
        return max(1, budget // ((o.coarse_samples + o.importance_samples) * max(o.width, 64)))

    def jitter(self, *shape: int) -> Tensor:
        """Random numbers from torch's generator, with which `forward` trains on rays of this shape."""
        o, like = self.options, self.fine.to_color.weight
        counts = (1, 1) if o.single_jitter else (o.coarse_samples + 1, o.importance_samples + 1)
        return torch.cat([torch.rand(*shape, n, dtype=like.dtype, device=like.device) for n in counts], dim=-1)

    def _local(self, positions: Tensor) -> Tensor:
        if self.unit == 1 and not any(self.centre):
            return positions
        return torch.stack([x - c for x, c in zip(positions.unbind(-1), self.centre, strict=True)], -1) / self.unit

    def _warped(self, positions: Tensor, times: Tensor) -> Tensor:
        """Where the fields are read for local positions."""
        if self.motion is not None:
            positions = positions + self.motion(positions, times)
        return positions if self.options.contraction == "none" else nerf.contract(positions, self.options.contraction)

    def _pass(
        self, field: nerf.Field, origins: Tensor, directions: Tensor, edges: Tensor, times: Tensor, radii: Tensor
    ) -> nerf.Composite:
        o, along = self.options, directions[..., None, :]
        if o.integrated:
            cones = nerf.cone_gaussians(origins, directions, edges, radii)
            cones = cones if o.contraction == "none" else nerf.contract_gaussians(cones, o.contraction)
            density, color = field(cones.means, along, cones.variances)
        else:
            positions = origins[..., None, :] + nerf.midpoints(edges)[..., None] * along
            density, color = field(self._warped(positions, times[..., None]), along)
        if o.gradient_scaling:
            density, color = nerf.scale_gradients(density, color, edges)
        return nerf.composite(density / self.unit, color, edges * self.unit, o.background)

    def forward(
        self,
        origins: Tensor,
        directions: Tensor,
        u: Tensor | None = None,
        *,
        times: Tensor | None = None,
        radii: Tensor | None = None,
        shift: Tensor | None = None,
    ) -> Passes:
        """Render rays with both networks, in sRGB values over the options' background.

        As in every NeRF, gradients hold the intervals' edges constant. Leading dimensions broadcast.

        Args:
            origins, directions: Shape (..., 3). Directions have unit length.
            u: From `jitter`, for training. Without it nothing is random.
            times: Shape (...), for a temporal NeRF; by default 0.
            radii: Of the pixels' cones at unit distance, shape (...), for an integrated NeRF; by default 0.
            shift: Added to near and far, shape (...).
        """
        o, like = self.options, self.fine.to_color.weight
        check("origins", origins, (..., 3), like=like)
        check("directions", directions, (..., 3), like=like)
        times, radii, shift = (like.new_zeros(()) if x is None else x for x in (times, radii, shift))
        per_ray = {"times": times, "radii": radii, "shift": shift}
        for name, values in per_ray.items():
            check(name, values, (...,), like=like)
        shapes = {name: values.shape for name, values in per_ray.items()}
        shape = broadcast(origins=origins.shape[:-1], directions=directions.shape[:-1], **shapes)
        u_coarse = u_fine = None
        if u is not None:
            first = 1 if o.single_jitter else o.coarse_samples + 1
            check("u", u, (*shape, first + (1 if o.single_jitter else o.importance_samples + 1)), like=like)
            u_coarse, u_fine = u[..., :first], u[..., first:]

        origins = self._local(origins)
        near = (self.near + shift).clamp_min(self.near / 16)  # Still in front of the camera
        far = (self.far + shift).maximum(near)
        edges = nerf.sample_spaced(
            near.expand(shape) / self.unit, far / self.unit, o.coarse_samples, u_coarse, spacing=o.spacing
        )
        coarse = self._pass(self.coarse, origins, directions, edges, times, radii)
        if not self.shows_fine:
            return Passes(coarse, coarse)
        weights, count = coarse.weights.detach(), o.importance_samples
        edges = nerf.sample_pdf(edges, weights, count, u_fine, spacing=o.spacing, include_original=o.include_original)
        return Passes(coarse, self._pass(self.fine, origins, directions, edges, times, radii))

    def normals(self, positions: Tensor, directions: Tensor, times: Tensor) -> Tensor:
        """Down the shown density's slope over about a coarse interval, or facing the (N, 3) rays where it is flat."""
        step = 2 / self.options.coarse_samples * torch.eye(3, dtype=positions.dtype, device=positions.device)
        around = self._warped(self._local(positions)[:, None] + torch.cat([step, -step]), times[:, None])
        density = (self.fine if self.shows_fine else self.coarse).density(around)
        slope = density[:, :3] - density[:, 3:]
        flat = slope.abs().amax(1, keepdim=True) < 1e-9
        return -F.normalize(torch.where(flat, directions, slope), dim=1)
