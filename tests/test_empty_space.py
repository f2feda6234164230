"""The path tracer's shortcuts through empty space change no picture."""

from itertools import product

import pytest
import torch
from shapes import BOX, lambertian, square, uniform_sky

import wrender as wr
from wrender import ops
from wrender.model.grids import ShellDensity, lattice
from wrender.transport import paths
from wrender.transport.headroom import empty_cubes


def test_headroom_is_an_empty_cube_and_nearly_the_largest(device):
    occupied = torch.rand(7, 5, 9, generator=torch.Generator().manual_seed(0)) < 0.03
    cells, filled = torch.ones_like(occupied).nonzero(), occupied.nonzero()

    sides = empty_cubes(occupied.to(device)).cpu().flatten(1).long()

    for side, signs in zip(sides, product((1, -1), repeat=3), strict=True):
        ahead = (filled - cells[:, None]) * torch.tensor(signs)
        largest = ahead.amax(2).masked_fill(ahead.amin(2) < 0, 48).amin(1)
        assert (side <= largest).all() and (3 * side >= 2 * largest).all()


def specks(kind):
    """Small balls all over the box, whose cells are not cubes."""
    centres = torch.rand(12, 3, generator=torch.Generator().manual_seed(0)) * 2.4 - 1.2
    distance = (lattice(BOX, [48, 40, 56])[..., None, :] - centres).norm(dim=-1).amin(-1) - 0.1
    if kind == "medium":
        return wr.Volume((distance < 0) * 20.0, BOX, wr.Medium(0.8))
    density = ShellDensity.from_distance(distance, BOX, 0.005)
    density.relief = 1e-3 * (kind == "solid")
    return wr.Volume(density, material=lambertian(0.5))


@pytest.mark.parametrize("kind", ["solid", "shell", "medium"])
@pytest.mark.parametrize(("eye", "side", "background"), [((3, -4, 2), 24, 0), ((0.1, -1, 0.2), 12, None)])
def test_runs_of_samples_see_what_single_paths_do(kind, eye, side, background, device, monkeypatch):
    objects = [specks(kind)] + [square(lambertian(0.5), -1.0, 1.0)] * (background is None)
    scene = wr.Scene(objects, [uniform_sky()]).to(device)
    camera = wr.Camera.look_at(eye, (0, 0, 0), fov_deg=50, width=side, height=side)
    single = wr.render(scene, camera, 37, seed=0, background=background)

    monkeypatch.setitem(paths._PATHS, device.type, 100)
    summed = wr.render(scene, camera, 37, seed=0, background=background)

    torch.testing.assert_close(summed, single)
    assert (single.alpha > 0).sum() > 5 < (single.alpha == 0).sum()


def test_an_edit_of_a_solids_occupancy_shows_in_the_next_render(device):
    scene = wr.Scene([specks("solid")], [uniform_sky()]).to(device)
    camera, occupied = wr.Camera.look_at((3, -4, 2), (0, 0, 0), width=24, height=24), scene.objects[0].density.occupied
    whole, kept = wr.render(scene, camera, 2, seed=0).alpha, occupied.clone()

    occupied.data.zero_()
    assert whole.any() and not wr.render(scene, camera, 2, seed=0).alpha.any()
    occupied.data.copy_(kept)
    assert torch.equal(wr.render(scene, camera, 2, seed=0).alpha, whole)


@pytest.mark.parametrize("cells", [(3, 4, 5), (20, 17, 31)])
def test_occupancy_is_what_27_probes_of_each_cell_find(cells, device):
    layout = ops.HashLayout([4, 9, 30], max_rows=2**10)
    table = torch.randn(layout.rows, 1, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(device)
    gains, box = table.new_tensor([2, -0.7, 0.2]), ((0.0,) * 3, (1.0,) * 3)
    field = ops.DensityField(table, layout, gains, box, 0.1, exponential=True, floor=9.0)

    probes = torch.cartesian_prod(*(torch.linspace(0, 1, 2 * n + 1).to(table) for n in cells))
    density = (ops.hash_encode(probes, table, layout)[..., 0] @ gains).exp().view(1, *(2 * n + 1 for n in cells))
    expected = torch.max_pool3d(density, 3, 2)[0] >= 9

    assert expected.any() and not expected.all()
    assert torch.equal(ops.occupancy(field, cells), expected)
