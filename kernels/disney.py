"""The Disney-GGX BRDF of docs/conventions.md: value, sampling and density."""

import warp as wp

from .ggx import (
    distribution,
    on_sphere,
    reflection_pdf,
    sample_reflection,
    schlick,
    tangents,
    to_alpha,
    unit,
    visibility,
)
from .hash_grid import mix, split
from .precision import BELOW_ONE, HALF, ONE, PI, TWO, ZERO, Real, Vec2, Vec3

wp.set_module_options({"enable_backward": False})

DIELECTRIC = 0.04
# The table of E has a row per roughness and a column per square root of the cosine; one more column holds its mean.
TABLE_CELLS = 32
TABLE_SAMPLES = 1024


@wp.struct
class Material:
    albedo: Vec3
    roughness: Real
    metallic: Real
    specular: Real


@wp.struct
class Surfaces:
    normal: wp.array[Vec3]
    wo: wp.array[Vec3]
    albedo: wp.array[Vec3]
    roughness: wp.array[Real]
    metallic: wp.array[Real]
    specular: wp.array[Real]


@wp.func
def material_at(surfaces: Surfaces, i: int) -> Material:
    m = Material()
    m.albedo = surfaces.albedo[i]
    m.roughness = surfaces.roughness[i]
    m.metallic = surfaces.metallic[i]
    m.specular = surfaces.specular[i]
    return m


@wp.func
def coat_albedo(table: wp.array2d[Real], roughness: Real, cosine: Real) -> Real:
    """E, the directional albedo of the dielectric lobe."""
    row, f = split(roughness, TABLE_CELLS)
    column, g = split(wp.sqrt(cosine), TABLE_CELLS)
    smoother = mix(table[row, column], table[row, column + 1], g)
    rougher = mix(table[row + 1, column], table[row + 1, column + 1], g)
    return mix(smoother, rougher, f)


@wp.func
def mean_coat_albedo(table: wp.array2d[Real], roughness: Real) -> Real:
    row, f = split(roughness, TABLE_CELLS)
    return mix(table[row, TABLE_CELLS + 1], table[row + 1, TABLE_CELLS + 1], f)


@wp.func
def past_coat(table: wp.array2d[Real], m: Material, cosine: Real) -> Real:
    return ONE - m.specular * coat_albedo(table, m.roughness, cosine)


@wp.func
def body_towards(table: wp.array2d[Real], m: Material, cos_o: Real) -> Real:
    """The white diffuse lobe, but for the light's way `past_coat`."""
    return past_coat(table, m, cos_o) / (PI * (ONE - m.specular * mean_coat_albedo(table, m.roughness)))


@wp.func
def with_lobe(body: Real, m: Material, n: Vec3, wo: Vec3, wi: Vec3) -> Vec2:
    """`brdf_terms` above the horizon, given the white diffuse lobe. It has no branch and reads no table."""
    alpha = to_alpha(m.roughness)
    h = unit(wo + wi)
    grazing = schlick(wp.dot(wi, h))
    coat = m.specular * mix(Real(DIELECTRIC), ONE, grazing)
    lobe = distribution(n, h, alpha) * visibility(wp.dot(n, wo), alpha) * visibility(wp.dot(n, wi), alpha)
    return Vec2(body, coat * lobe) * (ONE - m.metallic) + Vec2(ONE - grazing, grazing) * (m.metallic * lobe)


@wp.func
def brdf_terms(table: wp.array2d[Real], m: Material, n: Vec3, wo: Vec3, wi: Vec3) -> Vec2:
    """The BRDF is the albedo times the first term, plus the second. Neither depends on the albedo."""
    cos_o = wp.dot(n, wo)
    cos_i = wp.dot(n, wi)
    if cos_o <= ZERO or cos_i <= ZERO:
        return Vec2()
    return with_lobe(past_coat(table, m, cos_i) * body_towards(table, m, cos_o), m, n, wo, wi)


@wp.func
def tinted(albedo: Vec3, terms: Vec2) -> Vec3:
    return albedo * terms[0] + Vec3(terms[1])


@wp.func
def glossy_share(table: wp.array2d[Real], m: Material, cos_o: Real) -> Real:
    """How often to sample the GGX lobe. Neither lobe is ever left out, since either may be owed a gradient."""
    coat = m.specular * coat_albedo(table, m.roughness, cos_o)
    mean = (m.albedo[0] + m.albedo[1] + m.albedo[2]) / Real(3.0)
    glossy = mix(coat, mix(mean, ONE, schlick(cos_o)), m.metallic)
    diffuse = (ONE - m.metallic) * (ONE - coat) * mean
    return mix(Real(0.15), Real(0.95), glossy / (glossy + diffuse + Real(1e-6)))


@wp.func
def mixed_pdf(share: Real, roughness: Real, n: Vec3, wo: Vec3, wi: Vec3) -> Real:
    """`lobes_pdf` above the horizon, without a branch."""
    return mix(wp.dot(n, wi) / PI, reflection_pdf(n, wo, wi, to_alpha(roughness)), share)


@wp.func
def lobes_pdf(share: Real, roughness: Real, n: Vec3, wo: Vec3, wi: Vec3) -> Real:
    """The density of `sample_lobes`."""
    cos_i = wp.dot(n, wi)
    if wp.dot(n, wo) <= ZERO or cos_i <= ZERO:
        return ZERO
    if share == ZERO:
        return cos_i / PI
    return mixed_pdf(share, roughness, n, wo, wi)


@wp.func
def parts(v: Vec3) -> tuple[Real, Real, Real]:
    """A loop can use vector instructions only if its branches choose between numbers, and not between vectors."""
    return v[0], v[1], v[2]


@wp.func
def sample_lobes(share: Real, roughness: Real, n: Vec3, wo: Vec3, u: Vec2) -> Vec3:
    """`u[0]` picks the lobe and is then stretched and used again, which keeps stratified points stratified."""
    s, t = tangents(n)
    if u[0] < share:
        local_wo = Vec3(wp.dot(s, wo), wp.dot(t, wo), wp.max(wp.dot(n, wo), ZERO))
        x, y, z = parts(sample_reflection(local_wo, to_alpha(roughness), Vec2(wp.min(u[0] / share, BELOW_ONE), u[1])))
    else:
        x, y, z = parts(on_sphere(wp.sqrt((ONE - u[0]) / (ONE - share)), u[1]))
    return s * x + t * y + n * z


@wp.kernel
def tabulate_coat(first: int, table_out: wp.array2d[Real]) -> None:
    """Integrate the dielectric lobe over a Fibonacci lattice of visible normals; one thread per roughness."""
    row = first + wp.tid()
    alpha = to_alpha(Real(row) / Real(TABLE_CELLS))
    for column in range(TABLE_CELLS + 1):
        root = Real(column) / Real(TABLE_CELLS)
        wo = on_sphere(wp.max(root * root, Real(1e-4)), ZERO)
        total = Real(0.0)
        for k in range(TABLE_SAMPLES):
            u = Vec2((Real(k) + HALF) / Real(TABLE_SAMPLES), wp.frac(Real(k) * Real(0.6180339887)))
            wi = sample_reflection(wo, alpha, u)
            if wi[2] > ZERO:
                fresnel = mix(Real(DIELECTRIC), ONE, schlick(wp.dot(wi, unit(wo + wi))))
                total += fresnel * TWO * wi[2] * visibility(wi[2], alpha)
        table_out[row, column] = total / Real(TABLE_SAMPLES)

    # The mean of the interpolated table, not of the true E, so that a white surface reflects exactly one.
    mean = Real(0.0)
    for k in range(TABLE_SAMPLES):
        cosine = (Real(k) + HALF) / Real(TABLE_SAMPLES)
        cell, g = split(wp.sqrt(cosine), TABLE_CELLS)
        mean += TWO * cosine * mix(table_out[row, cell], table_out[row, cell + 1], g)
    table_out[row, TABLE_CELLS + 1] = mean / Real(TABLE_SAMPLES)
