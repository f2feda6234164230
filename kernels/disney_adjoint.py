"""Adjoints of the Disney-GGX value and density. Both are free of loops, so `wp.grad` of them is valid.

They stand apart so that a program that only renders never compiles them.
"""

import warp as wp

from .disney import Material, Surfaces, brdf, glossy_share, lobes_pdf, material_at
from .disney_ops import frame_at, share_at
from .fast import FUSED
from .precision import ZERO, Real, Vec3
from .vectors import dense, get, put

wp.set_module_options(FUSED)


@wp.func
def weighted_brdf(table: wp.array2d[Real], m: Material, n: Vec3, wo: Vec3, wi: Vec3, weight: Vec3) -> Real:
    return wp.dot(brdf(table, m, n, wo, wi), weight)


@wp.func
def weighted_pdf(share: Real, roughness: Real, n: Vec3, wo: Vec3, wi: Vec3, weight: Real) -> Real:
    return lobes_pdf(share, roughness, n, wo, wi) * weight


@wp.func
def weighted_share(table: wp.array2d[Real], m: Material, cos_o: Real, weight: Real) -> Real:
    return glossy_share(table, m, cos_o) * weight


@wp.func
def store_gradient(d_surfaces: Surfaces, i: int, m: Material, n: Vec3, wo: Vec3) -> None:
    d_surfaces.normal[i] = n
    d_surfaces.wo[i] = wo
    d_surfaces.albedo[i] = m.albedo
    d_surfaces.roughness[i] = m.roughness
    d_surfaces.metallic[i] = m.metallic
    d_surfaces.specular[i] = m.specular


@wp.kernel
def evaluate(
    first: int,
    table: wp.array2d[Real],
    surfaces: Surfaces,
    wi: wp.array2d[Vec3],
    d_values: wp.array2d[Vec3],
    d_surfaces_out: Surfaces,
    d_wi_out: wp.array2d[Vec3],
) -> None:
    i = first + wp.tid()
    n, wo = frame_at(surfaces, i)
    material = material_at(surfaces, i)
    d_material = Material()
    d_normal = Vec3()
    d_view = Vec3()
    j = int(0)
    while j < wi.shape[1]:
        _d_table, d_m, d_n, d_wo, d_wi, _d_weight = wp.grad(weighted_brdf)(
            table, material, n, wo, get(dense(wi[i], 3), j), get(dense(d_values[i], 3), j)
        )
        d_material.albedo += d_m.albedo
        d_material.roughness += d_m.roughness
        d_material.metallic += d_m.metallic
        d_material.specular += d_m.specular
        d_normal += d_n
        d_view += d_wo
        put(dense(d_wi_out[i], 3), j, d_wi)
        j += 1
    store_gradient(d_surfaces_out, i, d_material, d_normal, d_view)


@wp.kernel
def density(
    first: int,
    table: wp.array2d[Real],
    surfaces: Surfaces,
    wi: wp.array2d[Vec3],
    d_pdf: wp.array2d[Real],
    d_surfaces_out: Surfaces,
    d_wi_out: wp.array2d[Vec3],
) -> None:
    i = first + wp.tid()
    n, wo = frame_at(surfaces, i)
    material = material_at(surfaces, i)
    share = share_at(table, surfaces, i)
    d_share = Real(0.0)
    d_roughness = Real(0.0)
    d_normal = Vec3()
    d_view = Vec3()
    j = int(0)
    while j < wi.shape[1]:
        d_s, d_r, d_n, d_wo, d_wi, _d_weight = wp.grad(weighted_pdf)(
            share, material.roughness, n, wo, get(dense(wi[i], 3), j), dense(d_pdf[i])[j]
        )
        d_share += d_s
        d_roughness += d_r
        d_normal += d_n
        d_view += d_wo
        put(dense(d_wi_out[i], 3), j, d_wi)
        j += 1
    d_material = Material()
    d_cosine = Real(0.0)
    if wp.dot(n, wo) > ZERO:
        _d_table, d_m, d_c, _d_scale = wp.grad(weighted_share)(table, material, wp.dot(n, wo), d_share)
        d_material = d_m
        d_cosine = d_c
    d_material.roughness += d_roughness
    store_gradient(d_surfaces_out, i, d_material, d_normal + wo * d_cosine, d_view + n * d_cosine)
