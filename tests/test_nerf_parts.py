"""The parts in `wr.nerf`, against closed forms, quadrature and finite differences."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from oracles import gradcheck, mean_is
from scipy.integrate import quad

import wrender as wr
from wrender import nerf


def test_the_encoding_has_the_classic_frequencies_and_order(rand):
    x = 4 * rand(3) - 2
    angles = [math.tau * 2 ** (8 * k / 9) * a for a in x.tolist() for k in range(10)]
    expected = [*map(math.sin, angles), *map(math.cos, angles), *x.tolist()]

    np.testing.assert_allclose(nerf.FrequencyEncoding()(x).cpu(), expected, atol=1e-11)


def test_the_integrated_encoding_is_the_mean_over_its_gaussian(rand):
    encode, x, variances = nerf.FrequencyEncoding(4, 3), rand(3), 0.01 * rand(3)
    draws = encode(x + variances.sqrt() * torch.randn(20000, 3).to(x))

    assert mean_is(draws, encode(x, variances))
    assert not mean_is(draws, encode(x, variances / math.tau**2))  # Without the (2π)²
    gradcheck(encode, x, variances)


@pytest.mark.parametrize("ends", [(0.0, 0.5), (2.0, 2.1), (1.0, 7.0)])
def test_a_frustum_has_the_moments_of_its_volume(ends, rand):
    origin, axis, radius = rand(3), F.normalize(rand(3), dim=0), 0.2
    mean, square = (quad(lambda t, k=k: t ** (2 + k), *ends)[0] / quad(lambda t: t**2, *ends)[0] for k in (1, 2))

    (centre,), (covariance,) = nerf.cone_gaussians(origin, axis, axis.new_tensor(ends), axis.new_tensor(radius))

    aside = torch.linalg.cross(axis, origin)
    torch.testing.assert_close(centre, origin + mean * axis)
    torch.testing.assert_close(covariance @ axis, (square - mean**2) * axis)
    torch.testing.assert_close(covariance @ aside, radius**2 * square / 4 * aside)  # That of a disc


def test_the_cones_of_a_cube_face_share_a_sixth_of_the_sphere(device):
    steps = (torch.arange(100, dtype=torch.float64, device=device) + 0.5) / 50 - 1
    centres, (across, down, _) = F.pad(torch.cartesian_prod(steps, steps), (0, 1), value=1), torch.eye(3).to(steps) / 50
    total = (math.pi * nerf.cone_radii(centres, across, down) ** 2).sum()
    assert total.item() == pytest.approx(4 * math.pi / 6, rel=1e-4)  # The midpoint rule's error


@given(st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=3), st.sampled_from([("l2", 2), ("linf", np.inf)]))
def test_contraction_keeps_the_direction_and_maps_the_length(device, point, norm):
    length = np.linalg.norm(point, norm[1])
    found = nerf.contract(torch.tensor(point, dtype=torch.float64, device=device), norm[0])
    np.testing.assert_allclose(found.cpu(), np.array(point) * (1 if length < 1 else (2 - 1 / length) / length))


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("mean", [(0.0, 0, 0), (0.7, -0.8, 0.6), (1.0, -3, 2)])
def test_a_contracted_covariance_follows_the_jacobian(norm, mean, rand):
    root = rand(3, 3)
    x, covariance, steps = root.new_tensor(mean), root @ root.T, 1e-6 * torch.eye(3).to(root)
    jacobian = (nerf.contract(x + steps, norm) - nerf.contract(x - steps, norm)).T / 2e-6

    found = nerf.contract_gaussians(nerf.Gaussians(x, covariance), norm)

    torch.testing.assert_close(tuple(found), (nerf.contract(x, norm), jacobian @ covariance @ jacobian.T))
    gradcheck(lambda *given: tuple(nerf.contract_gaussians(nerf.Gaussians(*given), norm)), x, covariance)


@pytest.mark.parametrize(("background", "behind"), [("white", 1), ("black", 0), ("random", 0), ("last-sample", 0.2)])
def test_a_slab_composites_as_on_paper(background, behind, device):
    edges = torch.linspace(2, 6, 4001, dtype=torch.float64, device=device)
    inside = (nerf.midpoints(edges) - 3.5).abs() < 0.5
    color = torch.full((4000, 3), 0.2).to(edges).masked_fill(inside[:, None], 0.7)

    out = nerf.composite(2 * inside.double(), color, edges, background)

    alpha = 1 - math.exp(-2)
    assert out.accumulation.item() == pytest.approx(alpha)
    assert out.color.tolist() == pytest.approx([0.7 * alpha + (1 - alpha) * behind] * 3)
    assert out.median_depth.item() == pytest.approx(3 + math.log(2) / 2, abs=5e-4)  # Half an interval
    assert out.expected_depth.item() == pytest.approx(3.5 - math.exp(-2) / alpha)


@pytest.mark.parametrize("background", ["white", "last-sample"])
def test_compositing_has_the_gradients_of_finite_differences(background, rand):
    inputs = rand(2, 1, 4), rand(2, 1, 4, 3), rand(2, 1, 5).cumsum(-1)
    gradcheck(lambda *given: nerf.composite(*given, background)[:5], *inputs)


def test_an_empty_ray_has_its_depths_at_its_own_ends(rand):
    edges = rand(3, 5).cumsum(-1)
    out = nerf.composite(0 * rand(3, 4), rand(3, 4, 3), edges)
    torch.testing.assert_close([out.expected_depth, out.median_depth], list(nerf.midpoints(edges).T[[0, -1]]))


def test_a_random_background_exposes_a_wrong_alpha_that_a_fixed_one_hides(rand):
    edges, photo = rand(500, 3).cumsum(-1), F.pad(1 + 0 * rand(500, 3), (0, 1))  # Transparent
    density, white = rand(500, 2), 1 + 0 * rand(500, 2, 3)

    def residual(background, photo):
        return torch.sub(*nerf.over_background(nerf.composite(density, white, edges, background), photo, background))

    alpha = nerf.composite(density, white, edges).accumulation[:, None]
    assert residual("white", photo).abs().max() < 1e-12
    assert residual("random", torch.cat([photo[:, :3], alpha], dim=1)).abs().max() < 1e-12
    shares = residual("random", photo) / alpha  # One less the colour drawn
    assert mean_is(shares, 0.5) and mean_is(shares**2, 1 / 3) and not mean_is(residual("black", photo) / alpha, 0.5)
    torch.testing.assert_close(residual("last-sample", photo), photo[:, :3])


def test_gradient_scaling_changes_gradients_only(rand):
    given = rand(3).requires_grad_(), rand(3, 3).requires_grad_()
    scaled = nerf.scale_gradients(*given, given[0].new_tensor([0, 0.2, 0.8, 3]))
    sum(x.sum() for x in scaled).backward()

    assert all(map(torch.equal, scaled, given))
    expected = given[0].new_tensor([0.01, 0.25, 1])
    torch.testing.assert_close([x.grad for x in given], [expected, expected[:, None].expand(3, 3)])


def test_the_field_is_the_classic_network(rand, device):
    field, x, d = nerf.Field().to(device, torch.float64), rand(2, 5, 3), F.normalize(rand(2, 1, 3), dim=-1)
    assert [layer.in_features for layer in field.trunk] == [63, 256, 256, 256, 319, 256, 256, 256]
    assert [tuple(layer.weight.shape) for layer in field.head] == [(128, 283), (128, 128)]

    hidden = encoded = nerf.FrequencyEncoding(10, 8)(x)
    for index, layer in enumerate(field.trunk):
        hidden = layer(torch.cat([encoded, hidden], dim=-1) if index == 4 else hidden).relu()
    head = field.head[0](torch.cat([nerf.FrequencyEncoding(4, 4)(d).expand(2, 5, 27), hidden], dim=-1)).relu()
    expected = F.softplus(field.to_density(hidden))[..., 0], field.to_color(field.head[1](head).relu()).sigmoid()

    torch.testing.assert_close(field(x, d), expected)
    torch.testing.assert_close(field(x[1, 2], d[1, 0]), tuple(y[1, 2] for y in expected))


def test_the_temporal_distortion_is_a_plain_network_that_ignores_autocast(device):
    motion, x, t = nerf.TemporalDistortion().to(device), torch.rand(4, 5, 3).to(device), torch.rand(4, 1).to(device)
    hidden = torch.cat([nerf.FrequencyEncoding()(x), nerf.FrequencyEncoding()(t[..., None]).expand(4, 5, 21)], dim=-1)
    for layer in motion.layers[:3]:
        hidden = layer(hidden).relu()
    expected = motion.layers[3](hidden)

    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(motion(x, t), expected)


def test_the_default_model_reads_64_and_193_intervals_with_separate_networks(device):
    model, rays = wr.NeRF().to(device), wr.scenes.dome(1, size=2)[0].to(device).rays()
    still, again, jittered = model(*rays), model(*rays), model(*rays, model.jitter(2, 2))

    assert [out.weights.shape for out in still] == [(2, 2, 64), (2, 2, 193)]
    assert still.fine.edges[0, 0, [0, -1]].tolist() == [2, 6] and torch.equal(still.fine.color, again.fine.color)
    assert (jittered.coarse.edges != still.coarse.edges).float().mean() > 0.99
    jittered.fine.color.sum().backward()
    assert all((x.grad is not None) == name.startswith("fine") for name, x in model.named_parameters())
