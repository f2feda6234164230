"""Adjoints of the Disney-GGX value and density. Both are free of loops, so `wp.grad` of them is valid.

They stand apart so that a program that only renders never compiles them.
"""

from typing import TypeAlias

import warp as wp

from .disney import Material, Surfaces, body_towards, glossy_share, material_at, mixed_pdf, past_coat, tinted, with_lobe
from .disney_ops import frame_at, is_lit, put_if, share_at
from .fast import most
from .precision import ZERO, Real, Vec3
from .vectors import REORDERED, dense, get, put

wp.set_module_options(REORDERED)

# Sums over a point's directions: for the normal, `wo`, and two more. A loop with sums of type `Vec3` would stay scalar.
Sums: TypeAlias = wp.types.vector(8, Real)  # type: ignore[valid-type]


@wp.func
def weighted_brdf(body: Real, m: Material, n: Vec3, wo: Vec3, wi: Vec3, weight: Vec3) -> Real:
    return wp.dot(tinted(m.albedo, with_lobe(body, m, n, wo, wi)), weight)


@wp.func
def weighted_pdf(share: Real, roughness: Real, n: Vec3, wo: Vec3, wi: Vec3, weight: Real) -> Real:
    return mixed_pdf(share, roughness, n, wo, wi) * weight


@wp.func
def weighted_share(table: wp.array2d[Real], m: Material, cos_o: Real, weight: Real) -> Real:
    return glossy_share(table, m, cos_o) * weight


@wp.func
def only(wanted: bool, terms: Sums) -> Sums:
    """Zero unless wanted, without a branch, and even if they are NaN."""
    kept = Sums()
    for k in range(8):
        kept[k] = wp.where(wanted, terms[k], ZERO)
    return kept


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
    coats: wp.array2d[Real],
    d_coats_out: wp.array2d[Real],
) -> None:
    """`coats` are the forward pass's. Their gradient waits in `d_coats_out` for a loop of its own."""
    i = first + wp.tid()
    n, wo = frame_at(surfaces, i)
    material = material_at(surfaces, i)
    body = body_towards(table, material, most(wp.dot(n, wo), ZERO))
    d_towards = dense(d_wi_out[i], 3)
    d_coats = dense(d_coats_out[i])
    sums = Sums()
    paint = Sums()
    j = int(0)
    while j < wi.shape[1]:
        towards = get(dense(wi[i], 3), j)
        lit = is_lit(n, wo, towards)
        coat = dense(coats[i])[j]
        d_b, d_m, d_n, d_wo, d_wi, _d_weight = wp.grad(weighted_brdf)(
            body * coat, material, n, wo, towards, get(dense(d_values[i], 3), j)
        )
        sums += only(lit, Sums(d_n[0], d_n[1], d_n[2], d_wo[0], d_wo[1], d_wo[2], d_b * coat, d_m.roughness))
        paint += only(
            lit, Sums(d_m.albedo[0], d_m.albedo[1], d_m.albedo[2], d_m.metallic, d_m.specular, ZERO, ZERO, ZERO)
        )
        put_if(lit, d_towards, j, d_wi)
        d_coats[j] = wp.where(lit, d_b * body, ZERO)
        j += 1

    d_material = Material(Vec3(paint[0], paint[1], paint[2]), sums[7], paint[3], paint[4])
    d_normal = Vec3(sums[0], sums[1], sums[2])
    d_view = Vec3(sums[3], sums[4], sums[5])
    j = int(0)
    while j < wi.shape[1]:
        if is_lit(n, wo, wi[i, j]):
            _d_table, d_m, d_cosine = wp.grad(past_coat)(table, material, wp.dot(n, wi[i, j]))
            d_material.roughness += d_m.roughness * d_coats[j]
            d_material.specular += d_m.specular * d_coats[j]
            d_normal += wi[i, j] * (d_cosine * d_coats[j])
            put(d_towards, j, get(d_towards, j) + n * (d_cosine * d_coats[j]))
        j += 1
    if wp.dot(n, wo) > ZERO:
        _d_table, d_m, d_cosine = wp.grad(body_towards)(table, material, wp.dot(n, wo))
        d_material.roughness += d_m.roughness * sums[6]
        d_material.specular += d_m.specular * sums[6]
        d_normal += wo * (d_cosine * sums[6])
        d_view += n * (d_cosine * sums[6])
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
    sums = Sums()
    j = int(0)
    while j < wi.shape[1]:
        towards = get(dense(wi[i], 3), j)
        lit = is_lit(n, wo, towards)
        d_s, d_r, d_n, d_wo, d_wi, _d_weight = wp.grad(weighted_pdf)(
            share, material.roughness, n, wo, towards, dense(d_pdf[i])[j]
        )
        sums += only(lit, Sums(d_n[0], d_n[1], d_n[2], d_wo[0], d_wo[1], d_wo[2], d_s, d_r))
        put_if(lit, dense(d_wi_out[i], 3), j, d_wi)
        j += 1
    d_material = Material()
    d_cosine = Real(0.0)
    if wp.dot(n, wo) > ZERO:
        _d_table, d_m, d_c, _d_scale = wp.grad(weighted_share)(table, material, wp.dot(n, wo), sums[6])
        d_material = d_m
        d_cosine = d_c
    d_material.roughness += sums[7]
    d_normal = Vec3(sums[0], sums[1], sums[2])
    d_view = Vec3(sums[3], sums[4], sums[5])
    store_gradient(d_surfaces_out, i, d_material, d_normal + wo * d_cosine, d_view + n * d_cosine)
