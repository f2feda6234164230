"""The fit's scattering step, with several directions a point and in torch, so that a cache can stand in for bounces.

Light that comes straight from the sky is found both by aiming at it and by sampling the BRDF, and the two are
weighed by the power heuristic. Light from other surfaces is found by sampling the BRDF alone. Directions, their
densities and these weights are constants, so gradients for materials, normals and lights are unbiased.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wrender import ops
from wrender.fitting.world import Surface, World


def _brdf_arguments(surface: Surface, per_direction: Tensor) -> tuple[Tensor, ...]:
    return surface.normal[:, None], surface.wo[:, None], per_direction, *(x[:, None] for x in surface.finish)


def _weigh(surface: Surface, drawn: ops.Directions) -> Tensor:
    """f cos θ / p for (N, M) directions."""
    cosine = torch.linalg.vecdot(surface.normal[:, None], drawn.wi)
    inverse = torch.where(drawn.pdf > 0, drawn.pdf.reciprocal(), 0)
    return ops.disney_eval(*_brdf_arguments(surface, drawn.wi)) * (cosine * inverse)[..., None]


def _power_heuristic(pdf: Tensor, other: Tensor) -> Tensor:
    return torch.where(pdf > 0, 1 / (1 + (other / pdf).square()), 0)


def aimed_light(world: World, surface: Surface, u: Tensor, jitter: Tensor) -> Tensor:
    """Aiming's share of the sky light that the surface reflects, (N, 3), from (N, M, 2) and (N, M) uniform numbers."""
    total = torch.zeros_like(surface.wo)
    for index, (light, distribution) in enumerate(zip(world.lights, world.distributions, strict=True)):
        with torch.no_grad():
            drawn = ops.envmap_sample(distribution, u, rotation=light.rotation)
            brdf_pdf = ops.disney_pdf(*_brdf_arguments(surface, drawn.wi))
            above = drawn.wi * (brdf_pdf > 0)[..., None]
            share = world.transmittance(surface.origins[:, None], above, jitter) * _power_heuristic(drawn.pdf, brdf_pdf)
        total = total + (_weigh(surface, drawn) * world.radiance(index, drawn.wi) * share[..., None]).mean(1)
    return total


class Bounce(NamedTuple):
    wi: Tensor  # (N, M, 3)
    pdf: Tensor  # (N, M); zero below the horizon
    weight: Tensor  # (N, M, 3), f cos θ / pdf


def bounce(surface: Surface, u: Tensor) -> Bounce:
    """Sample the BRDF with (N, M, 2) uniform numbers."""
    drawn = ops.disney_sample(*_brdf_arguments(surface, u))
    return Bounce(*drawn, _weigh(surface, drawn))


def escaped_light(world: World, wi: Tensor, pdf: Tensor) -> Tensor:
    """A bounce's share of the sky's radiance, for bounces that hit nothing."""
    total = torch.zeros_like(wi)
    for index, (light, distribution) in enumerate(zip(world.lights, world.distributions, strict=True)):
        share = _power_heuristic(pdf, ops.envmap_pdf(distribution, wi, rotation=light.rotation))
        total = torch.addcmul(total, world.radiance(index, wi), share[..., None])
    return total
