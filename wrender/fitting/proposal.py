"""The proposal sampler of mip-NeRF 360, which places a ray's samples without an occupancy grid."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import ops
from wrender.fitting.shape import Shape
from wrender.fitting.soft_rays import SoftRays, weigh
from wrender.model.camera import Rays
from wrender.model.grids import HashGrid, cells_over, extent
from wrender.ops.density import Bounds

_ROUNDS = (48, 64), (128, 64)  # Each proposal's resolution and samples
_SAMPLES = 32
_GAIN = 10.0  # On the grids' values, so that they learn at the rate of the others


def interlevel_loss(edges: Tensor, proposed: Tensor, soft: SoftRays) -> Tensor:
    """How far (R, N) weights between (R, N + 1) edges fall short of the final weights that lie in their intervals."""
    count = proposed.shape[1]
    interval = (edges[soft.rays, 1:-1] < soft.distances[:, None]).sum(1)
    wanted = proposed.new_zeros(proposed.numel()).index_add_(0, soft.rays * count + interval, soft.weights.detach())
    return ((wanted.view_as(proposed) - proposed).clamp_min(0).square() / (proposed + 1e-5)).sum(1).mean()


class Proposal(nn.Module):
    """Two coarse densities. Each resamples the intervals of the one before, and learns to cover the final weights."""

    def __init__(self, bounds: Bounds) -> None:
        super().__init__()
        self.bounds = bounds
        levels = ([cells_over(bounds, cells // 4), cells_over(bounds, cells)] for cells, _ in _ROUNDS)
        self.grids = nn.ModuleList(HashGrid(bounds, resolutions, None, 1) for resolutions in levels)

    def forward(self, shape: Shape, width: float, rays: Rays) -> tuple[SoftRays, Tensor]:
        """The weighted samples, and the loss that trains the proposals and nothing else."""
        (origins, directions), (near, far) = rays, rays.span(self.bounds)
        near = near.clamp_min(0)
        far, count = far.maximum(near), len(near)

        def at(distances: Tensor) -> Tensor:
            return torch.addcmul(origins[:, None], directions[:, None], distances[..., None])

        def offsets(samples: int) -> Tensor:
            return torch.arange(count + 1, device=near.device) * samples

        edges, rounds = ops.sample_spaced(near, far, _ROUNDS[0][1], torch.rand_like(near[:, None])), []
        for grid, following in zip(self.grids, [samples for _, samples in _ROUNDS[1:]] + [_SAMPLES], strict=True):
            logs = _GAIN * grid(at((edges[:, 1:] + edges[:, :-1]) / 2)).sum(-1)
            density, lengths = logs.clamp_max(10).exp() / extent(self.bounds), edges.diff()
            weights = ops.volume_weights(density.flatten(), lengths.flatten(), offsets(lengths.shape[1]))
            rounds.append((edges, weights.view_as(lengths)))
            u = torch.rand_like(near[:, None])
            edges = ops.sample_pdf(edges, rounds[-1][1].detach(), following, u, padding=2e-3, include_original=False)

        z = torch.where((far > near)[:, None], shape.solid.depth(at(edges)) / width, -20).clamp(-20, 20)
        owners = torch.arange(count, device=near.device).repeat_interleave(_SAMPLES + 1)
        lengths = F.pad(edges.diff(), (1, 0))
        soft = weigh(rays, offsets(_SAMPLES + 1), owners, edges.flatten(), lengths.flatten(), z.flatten())
        return soft, torch.stack([interlevel_loss(*proposed, soft) for proposed in rounds]).sum()
