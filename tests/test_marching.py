import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from oracles import counts_fit, gradcheck
from scipy.ndimage import distance_transform_cdt

from wrender import ops

BOUNDS = (-1.0, -0.5, 0.0), (1.0, 1.0, 2.0)


def rays_into_the_box(rand, count):
    origins = 6 * rand(count, 3) - 3
    low, high = torch.tensor(BOUNDS).to(origins)
    return origins, F.normalize(low + (high - low) * rand(count, 3) - origins, dim=-1)


def test_a_linear_density_has_its_closed_form_transmittance(rand, device):
    grid = torch.linspace(0, 3, 5, device=device).double()[:, None, None].expand(5, 2, 2)  # σ = 1.5 (x + 1)
    origins = torch.tensor([[-4.0, 0, 1], [0, 0, 1], [0, 5, 1], [2, 0, 1]]).to(grid)

    through = ops.transmittance(ops.DensityField.from_grid(grid, BOUNDS), origins, grid.new_tensor([1, 0, 0]))

    torch.testing.assert_close(through, grid.new_tensor([-3, -2.25, 0, 0]).exp())


@given(st.integers(0, 1000), st.sampled_from([0.002, 0.05]))
def test_skipping_empty_space_changes_no_sample(rand, seed, filled):
    torch.manual_seed(seed)
    field = replace(ops.DensityField.from_grid((rand(20, 13, 31) < filled) * rand(20, 13, 31), BOUNDS), floor=1e-9)
    origins, directions = rays_into_the_box(rand, 300)
    directions[:3], jitter = torch.eye(3), rand(300)

    skipping, plain = (
        ops.march(f, origins, directions, jitter=jitter) for f in (field, replace(field, clearance=None))
    )

    assert len(plain.density) > 0
    torch.testing.assert_close(skipping, plain)


def test_clearance_is_the_chessboard_distance(rand):
    occupied = rand(17, 9, 22) < 0.004
    assert (ops.clearance(occupied).cpu().numpy() == distance_transform_cdt(~occupied.cpu().numpy())).all()


def test_a_ray_ends_with_the_sample_that_makes_it_opaque(rand):
    field = ops.DensityField.from_grid(4 + rand(3, 3, 3), BOUNDS, step=0.01)
    origins, directions = rays_into_the_box(rand, 100)
    whole, cut = (ops.march(field, origins, directions, max_depth=depth) for depth in (math.inf, 3))

    total = ops.accumulate(whole.lengths, whole.density, whole.offsets)
    reached = ops.accumulate(cut.lengths, cut.density, cut.offsets)

    assert (total > 4).any() and (reached >= total.clamp_max(3) - 1e-12).all() and (reached < 3.05).all()
    torch.testing.assert_close(cut.positions, origins[cut.rays] + cut.distances[:, None] * directions[cut.rays])


@pytest.mark.parametrize("exponential", [False, True])
def test_gradients_match_finite_differences(exponential, rand):
    layout, gains = ops.HashLayout([2, 5], max_rows=32), rand(2) + 0.5
    origins, directions = rays_into_the_box(rand, 6)

    def marched(table):
        field = ops.DensityField(table, layout, gains, BOUNDS, step=0.3, bias=0.1, exponential=exponential)
        slopes = ops.density_slope(field, origins / 4)
        return ops.march(field, origins, directions).density, ops.transmittance(field, origins, directions), slopes

    gradcheck(marched, 0.5 * rand(layout.rows, 1))


@pytest.mark.parametrize("exponential", [False, True])
def test_ray_gradients_match_finite_differences(exponential, rand):
    layout, gains, jitter = ops.HashLayout([2, 5], max_rows=32), rand(2) + 0.5, rand(7)
    field = ops.DensityField(0.5 * rand(layout.rows, 1), layout, gains, BOUNDS, 0.3, 0.1, exponential)
    origins, directions = rays_into_the_box(rand, 7)
    # From inside the box; parallel to an axis, from inside and outside; and a miss.
    origins[:4] = torch.tensor([[0.1, 0.2, 0.9], [0.1, 0.2, 0.7], [0.3, 0.3, 3.0], [0.0, 4.0, 1.0]])
    directions[1:4] = torch.tensor([[0, 1, 0], [0, 0, -1], [1, 0, 0]])

    def marched(origins, directions):
        samples = ops.march(field, origins, directions, jitter=jitter)
        return *samples[2:], ops.transmittance(field, origins, directions, jitter=jitter)

    gradcheck(marched, origins, directions)
    moving = marched(origins.clone().requires_grad_(), directions)
    assert all(map(torch.equal, moving[:4], marched(origins, directions)))


def test_a_slab_dims_a_ray_by_its_chord(device):
    field = ops.DensityField.from_grid(torch.full((2, 2, 2), 0.5, device=device), BOUNDS)
    origins = field.table.new_tensor([[-0.5, 0, -1], [0, 0, 0.5], [0, 0, 1], [0, 0, 1], [math.nan, 0, 1]])
    directions = field.table.new_tensor([[0.28, 0, 0.96], [1e-19, 0, 1], [0, 0, 0], [math.inf, 0, 1], [0, 0, 1]])

    depth = -ops.transmittance(field, origins.requires_grad_(), directions.requires_grad_()).log()
    d_origins, d_directions = torch.autograd.grad(depth.sum(), (origins, directions))

    # The depths are σ 2 / d_z from outside and σ (2 - o_z) / d_z from inside. The other rays hit nothing.
    up = origins.new_tensor([0, 0, 1])
    torch.testing.assert_close(d_origins, origins.new_tensor([0, -0.5, 0, 0, 0])[:, None] * up)
    torch.testing.assert_close(d_directions, origins.new_tensor([-1 / 0.96**2, -0.75, 0, 0, 0])[:, None] * up)


def test_a_negative_density_names_the_remedies(rand):
    with pytest.raises(ValueError, match=r"clamp_.*softplus"):
        ops.DensityField.from_grid(rand(2, 2, 2) - 1, BOUNDS)


def test_an_empty_grid_still_gets_its_gradient(device):
    grid = torch.zeros(4, 4, 4, device=device, requires_grad=True)
    ray = grid.new_tensor([0, 0, -1]), grid.new_tensor([0, 0, 1])

    ops.transmittance(ops.DensityField.from_grid(grid, BOUNDS), *ray).backward()

    assert grid.grad.sum().item() == pytest.approx(-2)  # d exp(-σ L) / dσ, for a length of two


def test_free_flights_follow_the_weights(rand):
    field, count = ops.DensityField.from_grid(2 * rand(4, 4, 4), BOUNDS), 50_000
    origin, direction = field.table.new_tensor([[0.1, 0.2, -1], [0, 0, 1]])
    samples = ops.march(field, origin, direction)
    weights = ops.volume_weights(samples.density, samples.lengths, samples.offsets)
    expected = (torch.cat([weights, 1 - weights.sum(0, keepdim=True)]) * count).cpu()

    def counts(u):
        distances = ops.free_flight(field, origin.expand(count, 3), direction, u)
        return torch.bucketize(distances - 1e-9, samples.distances).bincount().cpu()

    assert counts_fit(counts(rand(count)), expected)
    assert not counts_fit(counts(rand(count) ** 1.1), expected)


def test_rays_that_are_not_finite_hit_nothing(rand):
    field = ops.DensityField.from_grid(rand(3, 3, 3), BOUNDS)
    directions = field.table.new_tensor([[0, 0, 0], [math.nan, 0, 1], [math.inf, 0, 0]])

    assert len(ops.march(field, field.table.new_tensor([0, 0, 1]), directions).density) == 0


def test_gradients_that_marching_cannot_give_are_errors(rand):
    origins, directions = rays_into_the_box(rand, 2)
    field = ops.DensityField.from_grid(rand(2, 2, 2), BOUNDS)
    with pytest.raises(NotImplementedError, match="jitter requires a gradient"):
        ops.march(field, origins, directions, jitter=rand(2).requires_grad_())
    with pytest.raises(NotImplementedError, match="origins requires a gradient"):
        ops.free_flight(field, origins.clone().requires_grad_(), directions, rand(2))
    with pytest.raises(NotImplementedError, match="draw_samples"):
        ops.free_flight(
            ops.DensityField.from_grid(rand(2, 2, 2).requires_grad_(), BOUNDS), origins, directions, rand(2)
        )
