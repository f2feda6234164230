"""The kernels of `ops.disney_*`; one thread per surface point, over its dense row of directions."""

import warp as wp

from .disney import (
    Material,
    Surfaces,
    body_towards,
    glossy_share,
    lobes_pdf,
    material_at,
    past_coat,
    sample_lobes,
    tinted,
    with_lobe,
)
from .fast import FUSED, most
from .precision import ZERO, Real, Vec2, Vec3
from .vectors import dense, get, put

wp.set_module_options(FUSED)


@wp.func
def share_at(table: wp.array2d[Real], surfaces: Surfaces, i: int) -> Real:
    return glossy_share(table, material_at(surfaces, i), most(wp.dot(surfaces.normal[i], surfaces.wo[i]), ZERO))


@wp.func
def frame_at(surfaces: Surfaces, i: int) -> tuple[Vec3, Vec3]:
    """The normal and `wo`."""
    return get(dense(surfaces.normal, 3, i), 0), get(dense(surfaces.wo, 3, i), 0)


@wp.func
def is_lit(n: Vec3, wo: Vec3, wi: Vec3) -> bool:
    return (int(wp.dot(n, wo) <= ZERO) | int(wp.dot(n, wi) <= ZERO)) == 0


@wp.func
def put_if(wanted: bool, numbers: wp.array[Real], j: int, v: Vec3) -> None:
    """Or else zero, without a branch."""
    put(numbers, j, Vec3(wp.where(wanted, v[0], ZERO), wp.where(wanted, v[1], ZERO), wp.where(wanted, v[2], ZERO)))


@wp.func
def note_coats(table: wp.array2d[Real], m: Material, n: Vec3, wi: wp.array[Vec3], notes: wp.array[Real]) -> None:
    """`past_coat` for each direction. Its lookups in the table would keep the main loop scalar."""
    j = int(0)
    while j < wi.shape[0]:
        notes[j] = past_coat(table, m, most(wp.dot(n, get(dense(wi, 3), j)), ZERO))
        j += 1


@wp.kernel
def evaluate(
    first: int,
    table: wp.array2d[Real],
    surfaces: Surfaces,
    wi: wp.array2d[Vec3],
    values_out: wp.array2d[Vec3],
    coats_out: wp.array2d[Real],
) -> None:
    i = first + wp.tid()
    n, wo = frame_at(surfaces, i)
    material = material_at(surfaces, i)
    body = body_towards(table, material, most(wp.dot(n, wo), ZERO))
    values = dense(values_out[i], 3)
    note_coats(table, material, n, wi[i], dense(coats_out[i]))
    j = int(0)
    while j < wi.shape[1]:
        towards = get(dense(wi[i], 3), j)
        value = tinted(material.albedo, with_lobe(body * dense(coats_out[i])[j], material, n, wo, towards))
        put_if(is_lit(n, wo, towards), values, j, value)
        j += 1


@wp.kernel
def density(
    first: int, table: wp.array2d[Real], surfaces: Surfaces, wi: wp.array2d[Vec3], pdf_out: wp.array2d[Real]
) -> None:
    i = first + wp.tid()
    n, wo = frame_at(surfaces, i)
    share = share_at(table, surfaces, i)
    roughness = surfaces.roughness[i]
    pdf = dense(pdf_out[i])
    j = int(0)
    while j < wi.shape[1]:
        pdf[j] = lobes_pdf(share, roughness, n, wo, get(dense(wi[i], 3), j))
        j += 1


@wp.kernel
def sample(
    first: int,
    table: wp.array2d[Real],
    surfaces: Surfaces,
    u: wp.array2d[Vec2],
    wi_out: wp.array2d[Vec3],
    pdf_out: wp.array2d[Real],
) -> None:
    i = first + wp.tid()
    n, wo = frame_at(surfaces, i)
    share = share_at(table, surfaces, i)
    roughness = surfaces.roughness[i]
    numbers = dense(u[i], 2)
    pdf = dense(pdf_out[i])
    j = int(0)
    while j < u.shape[1]:
        wi = sample_lobes(share, roughness, n, wo, Vec2(numbers[2 * j], numbers[2 * j + 1]))
        put(dense(wi_out[i], 3), j, wi)
        pdf[j] = lobes_pdf(share, roughness, n, wo, wi)
        j += 1
