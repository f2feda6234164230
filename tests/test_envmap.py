import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from oracles import directions_follow, gradcheck, mean_is, sphere_quadrature
from scipy.stats import qmc

from wrender import ops


@given(st.integers(1, 9), st.integers(1, 9), st.floats(-7, 7))
def test_texel_centres_lie_where_blender_has_them(rand, height, width, rotation):
    texels = rand(height, width, 3)
    rows, columns = torch.meshgrid(torch.arange(height).to(texels), torch.arange(width).to(texels), indexing="ij")
    theta, phi = math.pi * (rows + 0.5) / height, math.pi - math.tau * (columns + 0.5) / width + rotation
    directions = torch.stack([theta.sin() * phi.cos(), theta.sin() * phi.sin(), theta.cos()], dim=-1)

    torch.testing.assert_close(ops.envmap_lookup(texels, directions, rotation=rotation), texels, atol=1e-5, rtol=0)


def test_the_map_wraps_around_behind(rand):
    texels = rand(1, 4, 3)
    behind = texels.new_tensor([[-1, 1e-9, 0], [-1, -1e-9, 0]])

    torch.testing.assert_close(ops.envmap_lookup(texels, behind), ((texels[0, 0] + texels[0, 3]) / 2).expand(2, 3))


def test_gradients_match_finite_differences(rand):
    directions = F.normalize(rand(20, 3) - 0.5, dim=-1)
    gradcheck(lambda texels, w: ops.envmap_lookup(texels, w, rotation=0.7), rand(4, 6, 3), directions)


def test_threads_lose_no_update_of_a_contended_map(rand):
    texels = rand(2, 2, 3).requires_grad_()
    ops.envmap_lookup(texels, rand(300_000, 3) - 0.5).sum().backward()
    assert texels.grad.sum().item() == pytest.approx(900_000, rel=1e-9)


def test_samples_follow_their_density_and_not_a_turned_one(rand):
    texels = rand(6, 12, 3) ** 4
    texels[[0, -1]] = 0  # At the poles the density has a singularity, which would defeat the harness's quadrature.
    table = ops.envmap_distribution(texels, above=0.5)
    wi, _ = ops.envmap_sample(table, rand(100_000, 2), rotation=math.pi / 2)

    assert directions_follow(wi, lambda w: ops.envmap_pdf(table, w, rotation=math.pi / 2))
    assert not directions_follow(wi, lambda w: ops.envmap_pdf(table, w, rotation=math.pi / 2 + 0.1))


def test_sampling_a_sun_gives_the_maps_integral_with_little_variance(rand, device):
    texels = 0.1 * rand(16, 32, 3)
    texels[4, 7] = 5000
    points, area = sphere_quadrature(1500, 1500)
    integral = ops.envmap_lookup(texels, points.to(device)).sum((0, 1)) * area

    wi, pdf = ops.envmap_sample(ops.envmap_distribution(texels), rand(100_000, 2))
    estimates = ops.envmap_lookup(texels, wi) / pdf[:, None]

    assert mean_is(estimates, integral, slack=1e-3)
    assert not mean_is(estimates * (1 - wi[:, 2:] ** 2).sqrt(), integral, slack=1e-3)  # A stray sin θ
    assert (estimates.std(0) < 0.2 * integral).all()  # Uniform directions give 14 times the integral.


def test_a_black_map_is_sampled_over_the_whole_sphere(rand):
    pdf = ops.envmap_sample(ops.envmap_distribution(0 * rand(4, 8, 3)), rand(10_000, 2)).pdf
    assert mean_is(1 / pdf, 4 * math.pi)


@given(st.integers(0, 2**32 - 1), st.integers(0, 10**6))
def test_sobol_points_are_as_even_as_scipys(device, seed, stream):
    points = ops.sobol(torch.tensor(stream, device=device), torch.arange(256, device=device), 4, seed).cpu()
    for pair in points.split(2, dim=1):
        for rows in 1, 4, 16, 256:
            cells = (pair[:, 0] * rows).long() * (256 // rows) + (pair[:, 1] * (256 // rows)).long()
            assert len(cells.unique()) == 256
        assert qmc.discrepancy(pair) < 2 * qmc.discrepancy(qmc.Sobol(2, seed=0).random(256))


def test_sobol_streams_are_uniform_and_independent(device):
    points = ops.sobol(torch.arange(100_001, device=device), torch.tensor(3, device=device), 4, seed=1)

    assert mean_is(points, 0.5) and mean_is(points**2, 1 / 3)
    assert mean_is(points[1:, :, None] * points[:-1, None], 0.25) and mean_is(points[:, :2] * points[:, 2:], 0.25)
    assert not mean_is(points * points, 0.25)
