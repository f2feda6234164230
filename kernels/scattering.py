"""Scattering at a surface or in a medium, behind one set of functions: response, sampling and density."""

import warp as wp

from .disney import Material, brdf_terms, glossy_share, lobes_pdf, sample_lobes
from .ggx import on_sphere, tangents
from .precision import HALF, ONE, TAU, TWO, ZERO, Real, Vec2, Vec3
from .world import ALBEDO, MEDIUM, METALLIC, ROUGHNESS, SPECULAR, Look

wp.set_module_options({"enable_backward": False})

MAX_ANISOTROPY = 0.99


@wp.func
def unit_interval(x: Real) -> Real:
    """A clamp that lets NaN through."""
    return wp.where(x < ZERO, ZERO, wp.where(x > ONE, ONE, x))


@wp.func
def material_of(look: Look) -> Material:
    albedo = Vec3(unit_interval(look[ALBEDO]), unit_interval(look[ALBEDO + 1]), unit_interval(look[ALBEDO + 2]))
    return Material(
        albedo, unit_interval(look[ROUGHNESS]), unit_interval(look[METALLIC]), unit_interval(look[SPECULAR])
    )


@wp.func
def anisotropy(m: Material) -> Real:
    return wp.clamp(TWO * m.roughness - ONE, -Real(MAX_ANISOTROPY), Real(MAX_ANISOTROPY))


@wp.func
def phase(g: Real, wo: Vec3, wi: Vec3) -> Real:
    """Henyey and Greenstein's phase function. A positive g scatters forwards."""
    spread = wp.length_sq(wi + wo * g)
    return (ONE - g * g) / (TWO * TAU * spread * wp.sqrt(spread))


@wp.func
def sample_phase(g: Real, wo: Vec3, u: Vec2) -> Vec3:
    """The usual inverse, multiplied out so that it does not divide by g."""
    x = TWO * u[0] - ONE
    cosine = x + g * (HALF * (x * x + Real(3.0)) + g * (x + HALF * g * (x * x - ONE)))
    local = on_sphere(wp.clamp(cosine / ((ONE + g * x) * (ONE + g * x)), -ONE, ONE), u[1])
    s, t = tangents(wo)
    return s * local[0] + t * local[1] - wo * local[2]


@wp.func
def facing(normal: Vec3, wo: Vec3, least_cosine: Real) -> Vec3:
    """Tilt a normal that points away from the viewer, as where a ray skims a soft surface, until it does not."""
    shortfall = least_cosine - wp.dot(normal, wo)
    if shortfall <= ZERO:
        return normal
    return wp.normalize(normal + wo * shortfall)


@wp.func
def response(table: wp.array2d[Real], kind: int, m: Material, n: Vec3, wo: Vec3, wi: Vec3) -> Vec2:
    """The terms, as in `brdf_terms`, of the BRDF times the cosine or of the phase function."""
    if kind == MEDIUM:
        return Vec2(phase(anisotropy(m), wo, wi), ZERO)
    return brdf_terms(table, m, n, wo, wi) * wp.dot(n, wi)


@wp.struct
class Scatterer:
    kind: int
    material: Material
    normal: Vec3
    wo: Vec3
    share: Real  # Of the glossy lobe in sampling


@wp.func
def make_scatterer(table: wp.array2d[Real], kind: int, m: Material, n: Vec3, wo: Vec3, all_lobes: bool) -> Scatterer:
    """A lobe that reflects nothing is left out, unless `all_lobes` says that it may be owed a gradient."""
    share = Real(0.0)
    if m.metallic == ONE and not all_lobes:
        share = ONE
    elif kind != MEDIUM and (all_lobes or m.metallic != ZERO or m.specular != ZERO):
        share = glossy_share(table, m, wp.max(wp.dot(n, wo), ZERO))
    return Scatterer(kind, m, n, wo, share)


@wp.func
def scatter_pdf(s: Scatterer, wi: Vec3) -> Real:
    if s.kind == MEDIUM:
        return phase(anisotropy(s.material), s.wo, wi)
    return lobes_pdf(s.share, s.material.roughness, s.normal, s.wo, wi)


@wp.func
def scatter_terms(table: wp.array2d[Real], s: Scatterer, wi: Vec3, pdf: Real) -> Vec2:
    """`response`. Media and Lambertian surfaces are sampled exactly, so theirs is the density."""
    if s.share == ZERO:
        return Vec2(pdf, ZERO)
    return response(table, s.kind, s.material, s.normal, s.wo, wi)


@wp.func
def sample_scatter(s: Scatterer, u: Vec2) -> Vec3:
    if s.kind == MEDIUM:
        return sample_phase(anisotropy(s.material), s.wo, u)
    return sample_lobes(s.share, s.material.roughness, s.normal, s.wo, u)
