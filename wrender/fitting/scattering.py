"""The fit's scattering step: several directions a point, with a radiance cache in place of further bounces.

Light that comes straight from the sky is found both by aiming at it and by scattered rays, and the two are weighed by
the power heuristic. Light from other surfaces is found by scattered rays alone. Those follow the BRDF or, if there is
a light sampler, half of them follow its lobes, under the balance heuristic. Directions, their densities and these
weights are constants, so gradients for materials, normals and lights are unbiased.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from wrender import ops
from wrender.fitting.fast_cache import FastCache, fast_cache_loss
from wrender.fitting.light_sampler import LightSampler, Lobes, sampler_loss
from wrender.fitting.world import Surface, World
from wrender.model.grids import cells_over
from wrender.model.options import FlashCacheOptions
from wrender.ops.density import Bounds

# The radiance at (K, 3) positions, for rays with these directions that left these (K,) points of the surface
Cache = Callable[[Tensor, Tensor, Tensor], Tensor]


def _brdf_arguments(surface: Surface, per_direction: Tensor) -> tuple[Tensor, ...]:
    return surface.normal[:, None], surface.wo[:, None], per_direction, *(x[:, None] for x in surface.finish)


def _weigh(surface: Surface, drawn: ops.Directions) -> Tensor:
    """f cos θ / p for (N, M) directions."""
    cosine = torch.linalg.vecdot(surface.normal[:, None], drawn.wi)
    inverse = torch.where(drawn.pdf > 0, drawn.pdf.reciprocal(), 0)
    return ops.disney_eval(*_brdf_arguments(surface, drawn.wi)) * (cosine * inverse)[..., None]


def _power_heuristic(pdf: Tensor, other: Tensor) -> Tensor:
    return torch.where(pdf > 0, 1 / (1 + (other / pdf).square()), 0)


def _uniform(surface: Surface, count: int, dimensions: int) -> Tensor:
    streams, indices = (torch.arange(n, device=surface.wo.device) for n in (len(surface.wo), count))
    return ops.sobol(streams[:, None], indices, dimensions, int(torch.randint(2**32, ())))


@torch.no_grad()
def _scatter_pdf(surface: Surface, lobes: Lobes | None, wi: Tensor) -> Tensor:
    """Zero below the horizon."""
    pdf = ops.disney_pdf(*_brdf_arguments(surface, wi))
    return pdf if lobes is None else (pdf + ops.vmf_mixture_pdf(wi, *lobes)) * (pdf > 0) / 2


@torch.no_grad()
def _scatter(surface: Surface, lobes: Lobes | None, u: Tensor) -> ops.Directions:
    if lobes is None:
        return ops.disney_sample(*_brdf_arguments(surface, u))
    first, second = u.chunk(2, dim=1)
    drawn = ops.disney_sample(*_brdf_arguments(surface, first)), ops.vmf_mixture_sample(second, *lobes)
    wi = torch.cat([half.wi for half in drawn], dim=1)
    return ops.Directions(wi, _scatter_pdf(surface, lobes, wi))


def _aimed_light(world: World, surface: Surface, lobes: Lobes | None, u: Tensor, jitter: Tensor) -> Tensor:
    """Aiming's share of the sky light that the surface reflects, (N, 3), from (N, M, 2) and (N, M) uniform numbers."""
    total = torch.zeros_like(surface.wo)
    for index, (light, distribution) in enumerate(zip(world.lights, world.distributions, strict=True)):
        with torch.no_grad():
            aimed = ops.envmap_sample(distribution, u, rotation=light.rotation)
            drawn = aimed._replace(wi=surface.from_lights(aimed.wi))
            other = _scatter_pdf(surface, lobes, drawn.wi)
            above = drawn.wi * (other > 0)[..., None]
            share = world.transmittance(surface.origins[:, None], above, jitter) * _power_heuristic(drawn.pdf, other)
        total = total + (_weigh(surface, drawn) * world.radiance(index, aimed.wi) * share[..., None]).mean(1)
    return total


def _escaped_light(world: World, surface: Surface, drawn: ops.Directions) -> Tensor:
    """Scattering's share of the sky's radiance, for rays that hit nothing."""
    total, wi = torch.zeros_like(drawn.wi), surface.to_lights(drawn.wi)
    for index, (light, distribution) in enumerate(zip(world.lights, world.distributions, strict=True)):
        share = _power_heuristic(drawn.pdf, ops.envmap_pdf(distribution, wi, rotation=light.rotation))
        total = torch.addcmul(total, world.radiance(index, wi), share[..., None])
    return total


@torch.no_grad()
def _cached_light(
    world: World, cache: Cache, surface: Surface, drawn: ops.Directions, u: Tensor
) -> tuple[Tensor, Tensor]:
    """The volume cache's radiance at one drawn point of each ray, and whether the ray has one."""
    origins, wi = surface.origins[:, None].expand_as(drawn.wi), drawn.wi
    distance, _ = world.intersect(origins, wi * (drawn.pdf > 0)[..., None], u)
    hit = distance.isfinite()
    where = hit.nonzero(as_tuple=True)
    found = cache(torch.addcmul(origins[where], wi[where], distance[where][:, None]), wi[where], where[0])
    return torch.zeros_like(wi).index_put(where, found), hit


class Estimate(NamedTuple):
    radiance: Tensor  # (N, 3). With a fast cache it may be negative.
    loss: Tensor | float  # Trains the light sampler and the fast cache, and nothing else


class Estimator(nn.Module):
    """An unbiased estimate of the radiance that leaves points, however badly its two networks are trained.

    The bounds are the object's, and the options those of `FlashCacheOptions`.
    """

    def __init__(self, bounds: Bounds, directions: int = 4, lobes: int = 0, fast_directions: int = 0) -> None:
        super().__init__()
        FlashCacheOptions(directions=directions, lobes=lobes, fast_directions=fast_directions)  # Checks them.

        def grid(*resolutions: int) -> dict[str, Any]:
            cells = [cells_over(bounds, resolution) for resolution in resolutions]
            return {"bounds": bounds, "resolutions": cells, "max_rows": None, "width": 4}

        self.directions, self.fast_directions = directions, fast_directions
        self.sampler = LightSampler(grid(6, 24), lobes) if lobes else None
        self.fast_cache = FastCache(grid(6, 24), grid(24)) if fast_directions else None

    def forward(self, world: World, cache: Cache, surface: Surface) -> Estimate:
        lobes = None if self.sampler is None else self.sampler(surface.origins)
        u = _uniform(surface, self.directions, 6)
        drawn = _scatter(surface, lobes, u[..., 2:4])
        weight, sky = _weigh(surface, drawn), _escaped_light(world, surface, drawn)
        cached, hit = _cached_light(world, cache, surface, drawn, u[..., 4:6])
        incoming = torch.where(hit[..., None], cached, sky)
        radiance = _aimed_light(world, surface, lobes, u[..., 0:2], u[..., 5]) + (weight * incoming).mean(1)

        loss: Tensor | float = 0.0
        if lobes is not None and torch.is_grad_enabled():
            loss = sampler_loss(lobes, drawn.wi, (weight * incoming).sum(-1))
        if self.fast_cache is not None:
            guess, opacity = self.fast_cache(surface.origins, drawn.wi)
            if torch.is_grad_enabled():
                loss = loss + fast_cache_loss(guess, opacity, cached, hit, weight.detach())
            more = _scatter(surface, lobes, _uniform(surface, self.fast_directions, 2))
            with torch.no_grad():
                more_guesses = self.fast_cache(surface.origins, more.wi)
            radiance = radiance + _reflected_guess(
                _weigh(surface, more), _escaped_light(world, surface, more), *more_guesses
            )
            radiance = radiance - _reflected_guess(weight, sky, guess.detach(), opacity.detach())
        return Estimate(radiance, loss)


def _reflected_guess(weight: Tensor, sky: Tensor, radiance: Tensor, opacity: Tensor) -> Tensor:
    return (weight * torch.addcmul(radiance, 1 - opacity[..., None], sky)).mean(1)
