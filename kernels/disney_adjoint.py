"""Adjoints of the Disney-GGX value and density. Both are free of loops, so `wp.grad` of them is valid.

They stand apart so that a program that only renders never compiles them.
"""

import warp as wp

from .disney import Material, Surfaces, brdf, brdf_pdf, material_at
from .precision import Real, Vec3

wp.set_module_options({"enable_backward": False})


@wp.func
def weighted_brdf(table: wp.array2d[Real], m: Material, n: Vec3, wo: Vec3, wi: Vec3, weight: Vec3) -> Real:
    return wp.dot(brdf(table, m, n, wo, wi), weight)


@wp.func
def add_gradient(d_surfaces: Surfaces, i: int, m: Material, n: Vec3, wo: Vec3, scale: Real) -> None:
    d_surfaces.normal[i] = d_surfaces.normal[i] + n * scale
    d_surfaces.wo[i] = d_surfaces.wo[i] + wo * scale
    d_surfaces.albedo[i] = d_surfaces.albedo[i] + m.albedo * scale
    d_surfaces.roughness[i] = d_surfaces.roughness[i] + m.roughness * scale
    d_surfaces.metallic[i] = d_surfaces.metallic[i] + m.metallic * scale
    d_surfaces.specular[i] = d_surfaces.specular[i] + m.specular * scale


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
    for j in range(wi.shape[1]):
        _d_table, d_m, d_n, d_wo, d_wi, _d_weight = wp.grad(weighted_brdf)(
            table, material_at(surfaces, i), surfaces.normal[i], surfaces.wo[i], wi[i, j], d_values[i, j]
        )
        add_gradient(d_surfaces_out, i, d_m, d_n, d_wo, Real(1.0))
        d_wi_out[i, j] = d_wi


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
    for j in range(wi.shape[1]):
        _d_table, d_m, d_n, d_wo, d_wi = wp.grad(brdf_pdf)(
            table, material_at(surfaces, i), surfaces.normal[i], surfaces.wo[i], wi[i, j]
        )
        add_gradient(d_surfaces_out, i, d_m, d_n, d_wo, d_pdf[i, j])
        d_wi_out[i, j] = d_wi * d_pdf[i, j]
