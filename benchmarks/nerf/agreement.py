"""Compare the NeRF and each of its parts with nerfstudio's, in float64, on the same weights, rays and jitter."""

import math
import sys
from collections.abc import Iterator
from functools import partial

import peer
import torch
import torch.nn.functional as F
from nerfstudio.field_components.encodings import NeRFEncoding
from nerfstudio.field_components.spatial_distortions import SceneContraction
from nerfstudio.model_components import ray_samplers
from nerfstudio.model_components.renderers import DepthRenderer
from nerfstudio.utils import math as their_math
from torch import Tensor

import wrender as wr
from wrender import nerf
from wrender.fitting.all_pixels import RayBatch

TOLERANCE, RAYS = 1e-5, 48
Row = tuple[str, float]
SAMPLERS = {
    "uniform": ray_samplers.UniformSampler,
    "disparity": ray_samplers.LinearDisparitySampler,
    "sqrt": ray_samplers.SqrtSampler,
    "log": ray_samplers.LogSampler,
    "piecewise": ray_samplers.UniformLinDispPiecewiseSampler,
}


def error(*pairs: tuple[Tensor, Tensor]) -> float:
    """The largest difference, relative to the largest value of nerfstudio's tensor; of the worst pair."""
    pairs = tuple((a.detach().flatten(), b.detach().flatten()) for a, b in pairs)
    return float(torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max())


def random_rays() -> RayBatch:
    origins = 4 * F.normalize(torch.randn(RAYS, 3), dim=1)
    directions = F.normalize(torch.randn(RAYS, 3) / 2 - origins, dim=1)
    return RayBatch(origins, directions, torch.rand(RAYS), torch.rand(RAYS) / 50, torch.rand(RAYS, 4))


def edges_of(samples: ray_samplers.RaySamples) -> Tensor:
    return torch.cat([samples.frustums.starts[..., 0], samples.frustums.ends[:, -1]], dim=1)


def samplers() -> Iterator[Row]:
    rays = peer.bundle(*random_rays()[:2])
    rays.nears, rays.fars = 0.1 + torch.rand(RAYS, 1), 3 + 50 * torch.rand(RAYS, 1)
    weights = torch.rand(RAYS, 64) ** 8 * torch.linspace(0, 1, RAYS)[:, None]
    for spacing, sampler in SAMPLERS.items():
        spaced, drawn, depths = [], [], []
        for training, single, original in (False, False, True), (True, False, True), (True, True, False):
            with torch.random.fork_rng():
                first = sampler(64, single_jitter=single).train(training)(rays)
                resample = ray_samplers.PDFSampler(128, single_jitter=single, include_original=original)
                second = resample.train(training)(rays, first, weights[..., None])
            u = [torch.rand(RAYS, 1 if single else n) if training else None for n in (65, 129)]
            edges = nerf.sample_spaced(rays.nears[:, 0], rays.fars[:, 0], 64, u[0], spacing=spacing)
            spaced.append((edges, edges_of(first)))
            fine = nerf.sample_pdf(edges, weights, 128, u[1], spacing=spacing, include_original=original)
            drawn.append((fine, edges_of(second)))
            density = weights + 0.01
            out = nerf.composite(density, torch.rand(RAYS, 64, 3), edges)
            for method, depth in ("median", out.median_depth), ("expected", out.expected_depth):
                depths.append((depth, DepthRenderer(method)(first.get_weights(density[..., None]), first)))
        yield from (
            (f"{spacing} sampler", error(*spaced)),
            (f"PDF sampler, {spacing}", error(*drawn)),
            (f"median and expected depth, {spacing}", error(*depths)),
        )


def encodings() -> Iterator[Row]:
    batch = random_rays()
    for name, axes, bands, exponent in ("position", 3, 10, 8), ("direction", 3, 4, 4), ("time", 1, 10, 8):
        x, theirs = 2 * torch.randn(RAYS, axes), NeRFEncoding(axes, bands, 0, exponent, True)
        yield f"{name} encoding", error((nerf.FrequencyEncoding(bands, exponent)(x), theirs(x)))

    edges = nerf.sample_spaced(torch.full((RAYS,), 2.0), torch.tensor(6.0), 64)
    cones = nerf.cone_gaussians(batch.origins, batch.directions, edges, batch.radii)
    rays = (x[:, None] for x in batch[:2])
    ends = edges[:, :-1, None], edges[:, 1:, None]
    blobs = their_math.conical_frustum_to_gaussian(*rays, *ends, batch.radii[:, None, None])
    yield "cones as Gaussians", error((cones.means, blobs.mean), (cones.covariances, blobs.cov))
    ours, theirs = nerf.FrequencyEncoding()(cones.means, cones.variances), NeRFEncoding(3, 10, 0, 8, True)
    yield "integrated encoding, given the missing (2π)²", error((ours, theirs(blobs.mean, math.tau**2 * blobs.cov)))
    print(f"Without that factor, nerfstudio's is off by {(ours - theirs(blobs.mean, blobs.cov)).abs().max():.2f}.")

    for norm, order in ("l2", None), ("linf", math.inf):
        yield f"contraction, {norm}", error((nerf.contract(cones.means, norm), SceneContraction(order)(cones.means)))
    contracted, other = nerf.contract_gaussians(cones), SceneContraction()(blobs)
    yield "contraction of Gaussians, l2", error((contracted.means, other.mean), (contracted.covariances, other.cov))


def model(name: str, training: bool, **options: object) -> Iterator[Row]:
    ours, batch = wr.NeRF(**options), random_rays()
    with torch.no_grad():  # As initialised, a field is an almost even fog, which would hide mistakes.
        for field in ours.coarse, ours.fine:
            for layer in *field.trunk, *field.head, field.to_density, field.to_color:
                layer.weight.mul_(2.4)
    theirs = peer.twin(ours).train(training)
    theirs.collider.reset_near_plane = ours.near == 0
    with torch.random.fork_rng():
        if training:
            outputs = peer.backward(theirs, batch)[0]
        else:
            with torch.no_grad():
                outputs = theirs(peer.bundle(*batch[:3]))
    passes = ours(batch.origins, batch.directions, ours.jitter(RAYS) if training else None, times=batch.times)
    for key, member in ("rgb", "color"), ("accumulation", "accumulation"), ("depth", "median_depth"):
        pairs = ((getattr(x, member), outputs[f"{key}_{which}"]) for which, x in passes._asdict().items())
        yield f"{name}: {member}", error(*pairs)
    if training:
        blend = partial(nerf.over_background, photo=batch.photo, background=ours.options.background)
        sum(F.mse_loss(*blend(x)) for x in passes).backward()
        yield f"{name}: gradients", error(*((a.grad, b.grad) for a, b in peer.paired(ours, theirs)))


def main() -> None:
    torch.set_default_dtype(torch.float64)  # nerfstudio makes its frequencies and bins in the default.
    torch.manual_seed(0)
    rows = [*samplers(), *encodings(), *model("training", True)]
    rows += [*model("evaluation", False), *model("evaluation from near 0", False, near=0)]
    for background in "black", "random", "last-sample":
        rows += model(f"{background} background", True, background=background)
    rows += model("gradient scaling", True, gradient_scaling=True, near=0.1, far=1.5)
    rows += model("temporal", True, temporal=True)
    for name, value in rows:
        print(f"{name:48}{value:9.1e}{'' if value <= TOLERANCE else '  too large'}")
    sys.exit(not all(value <= TOLERANCE for _, value in rows))


if __name__ == "__main__":
    main()
