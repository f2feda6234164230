"""Fields with a hard surface, as a flash-cache fit has, and fitted materials inside the path tracer's kernel."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from oracles import mean_is
from shapes import BOX, lambertian, runs, spot, uniform_sky

import wrender as wr
from wrender import ops
from wrender.model.grids import ShellDensity, lattice
from wrender.model.materials import ScaledAlbedo
from wrender.model.surface_fields import MaterialField


def hard(distance, bump=0.0):
    """Two levels, of which the finer raises the whole surface by `bump`."""
    grid = {"bounds": BOX, "resolutions": [[64] * 3, [128] * 3], "max_rows": 2**19, "width": 1}
    density = ShellDensity(grid, [32] * 3, width=1e-3, step=0.015, relief=0.02).requires_grad_(False)
    density.grid.level(0).copy_(-distance(lattice(BOX, [64] * 3)).view(-1, 1))
    density.grid.level(1).fill_(bump)
    density.occupied = distance(lattice(BOX, [32] * 3, centres=True)) < 0.1
    return density


def ball(p):
    return p.norm(dim=-1) - 0.8


@pytest.mark.parametrize("bump", [-0.015, 0, 0.015])
def test_rays_end_on_the_sphere_and_its_normals_are_smooth(bump, device):
    volume, radius = wr.Volume(hard(ball, bump), material=lambertian(1)).to(device), 0.8 + bump
    origins, directions = (x.flatten(0, 1) for x in spot((1, -3, 2), fov_deg=30, size=64).to(device).rays())
    along = -torch.linalg.vecdot(origins, directions)
    miss = (origins.square().sum(1) - along.square()).sqrt()
    inside, outside = miss < radius - 0.03, miss > radius + 1e-3
    field, jitter = volume.field(), torch.rand_like(along)

    found = ops.free_flight(field, origins, directions, torch.rand_like(along), jitter=jitter)

    assert (found - (along - (radius**2 - miss**2).sqrt()))[inside].abs().max() < 2e-3
    assert found[outside].isinf().all() and inside.sum() > 1000 < outside.sum()
    assert torch.equal(ops.transmittance(field, origins, directions, jitter=jitter), found.isinf().float())
    ends = (origins + directions * found[:, None])[inside]
    assert (volume.normals_at(field, ends, directions[inside]) - F.normalize(ends, dim=1)).norm(dim=1).max() < 0.012


@given(st.floats(0.02, 0.2), st.floats(-0.5, 0.5), st.integers(0, 2**31))
def test_no_ray_leaps_through_a_wall_that_is_thicker_than_a_step(thickness, height, seed):
    density = ShellDensity.from_distance((lattice(BOX, [2, 2, 256])[..., 2] - height).abs() - thickness / 2, BOX, 1e-3)
    density.occupied.fill_(True)
    u = torch.rand(256, 3, generator=torch.Generator().manual_seed(seed))
    directions = F.normalize(F.pad(u[:, :2] - 0.5, (0, 1), value=-1.0), dim=1)
    field = replace(density.field(), relief=0.01, step=0.015)

    assert not ops.transmittance(field, torch.tensor([0, 0, 1.0]), directions, jitter=u[:, 2]).any()


def test_a_white_solid_vanishes_in_a_furnace_and_a_bowl_lights_itself(device):
    def seen(distance, albedo, bounces):
        scene = wr.Scene([wr.Volume(hard(distance), material=lambertian(albedo))], [uniform_sky()]).to(device)
        return runs(lambda seed: wr.render(scene, spot((0, 0, 3)), 4, bounces, seed).rgb.mean())

    def bowl(p):
        return torch.maximum(1 - p.norm(dim=-1), p[..., 2])

    assert mean_is(seen(ball, 1.0, 1), 1.0, slack=2e-3)
    assert mean_is(seen(bowl, 0.8, 24), 0.4 / 0.6, slack=5e-3) and not mean_is(seen(bowl, 0.8, 2), 0.4 / 0.6, 5e-3)


def test_a_solid_refuses_the_gradients_that_it_does_not_have():
    field, origin = hard(ball).field(), torch.tensor([0, 0, 2.0], requires_grad=True)
    with pytest.raises(NotImplementedError, match="origins"):
        ops.transmittance(field, origin, torch.tensor([0, 0, -1.0]))
    with pytest.raises(ValueError, match="relief"):
        replace(field, exponential=False)


def test_the_documented_soft_stand_in_for_a_solid_has_a_gradient(device):
    density = hard(ball).to(device).requires_grad_()
    camera, paint = spot((0, 0, 4), fov_deg=30, size=16), lambertian(0.5)
    with pytest.raises(NotImplementedError, match=r"density\.depth"):
        wr.render(wr.Scene([wr.Volume(density, material=paint)], [uniform_sky()]).to(device), camera)
    soft = wr.Volume(lambda x: 300 * torch.sigmoid(300 * density.depth(x)), density.bounds, paint, resolution=48)

    alpha = wr.render(wr.Scene([soft], [uniform_sky()]).to(device), camera, 16, bounces=1, seed=0).alpha.mean()

    assert 0.45 < alpha < 0.55 and torch.autograd.grad(alpha, density.grid.table)[0].sum() > 0


def test_the_kernel_decodes_a_fitted_material_as_torch_does_and_leaves_gradients_to_it(device):
    material = MaterialField(
        {"bounds": BOX, "resolutions": [[3] * 3, [9] * 3, [20] * 3], "max_rows": 2**10, "width": 5}, 2
    )
    torch.nn.init.normal_(material.grid.table, std=2)
    material.reveal(2.5, gloss=0.7)
    scaled = ScaledAlbedo(material, torch.tensor([3.0, 1, 0.5]))
    scene = wr.Scene([wr.Volume(hard(ball), material=scaled)]).relit([uniform_sky()], (0.6, 1.5, 1)).to(device)
    camera = spot((1, -3, 2), fov_deg=25, size=16)

    in_torch = wr.render(scene, camera, 2, seed=0)
    with torch.no_grad():
        in_kernel = wr.render(scene, camera, 2, seed=0)

    for name in "albedo", "roughness", "metallic":
        torch.testing.assert_close(getattr(in_kernel, name), getattr(in_torch, name), atol=1e-4, rtol=0)
    assert (in_kernel.rgb - in_torch.rgb).abs().median() < 1e-4
    assert torch.autograd.grad(in_torch.rgb.sum(), material.grid.table)[0].any()
