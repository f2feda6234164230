"""The kernels of `ops.disney_*`; one thread per surface point, over its dense row of directions."""

import warp as wp

from .disney import Surfaces, brdf, glossy_share, lobes_pdf, material_at, sample_lobes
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


@wp.kernel
def evaluate(
    first: int, table: wp.array2d[Real], surfaces: Surfaces, wi: wp.array2d[Vec3], values_out: wp.array2d[Vec3]
) -> None:
    i = first + wp.tid()
    n, wo = frame_at(surfaces, i)
    material = material_at(surfaces, i)
    j = int(0)
    while j < wi.shape[1]:
        put(dense(values_out[i], 3), j, brdf(table, material, n, wo, get(dense(wi[i], 3), j)))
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
