import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from oracles import directions_follow, ggx_lobe, gradcheck, mean_is, sphere_quadrature, unit

from wrender import ops

fraction = st.floats(0, 1)


def around(normal, rand, count):
    """Directions on the normal's side, and not too near its horizon."""
    return F.normalize(1.1 * normal + F.normalize(rand(count, 3) - 0.5, dim=-1), dim=-1)


def hemisphere(device):
    points, area = sphere_quadrature(1200, 600)
    return points[:600].reshape(-1, 3).to(device), area


@given(st.floats(0.05, 1))
def test_a_metal_is_the_ggx_lobe_with_schlicks_term(rand, device, roughness):
    n, albedo = unit(0.3, -0.5, 0.4, device=device), rand(3)
    wo, wi = around(n, rand, 64), around(n, rand, 64)
    lobe, grazing = ggx_lobe(n, wo, wi, roughness)

    actual = ops.disney_eval(n, wo, wi, albedo, roughness, metallic=1.0)

    torch.testing.assert_close(actual, (albedo + (1 - albedo) * grazing[:, None]) * lobe[:, None], rtol=1e-6, atol=0)


def test_a_black_dielectric_is_its_coat_and_one_without_a_coat_is_lambertian(rand, device):
    n, albedo = unit(0, 0, 1, device=device), rand(3)
    wo, wi = around(n, rand, 64), around(n, rand, 64)
    lobe, grazing = ggx_lobe(n, wo, wi, 0.4)

    torch.testing.assert_close(ops.disney_eval(n, wo, wi, 0 * albedo, 0.4)[:, 0], (0.04 + 0.96 * grazing) * lobe)
    torch.testing.assert_close(ops.disney_eval(n, wo, wi, albedo, 0.4, specular=0.0), (albedo / math.pi).expand(64, 3))
    assert not ops.disney_eval(n, wo, -wi, albedo, 0.4).any()


@given(fraction, fraction, fraction)
def test_it_is_reciprocal(rand, device, roughness, metallic, specular):
    n, material = unit(1, 2, -3, device=device), (rand(3), roughness, metallic, specular)
    a, b = around(n, rand, 64), around(n, rand, 64)

    torch.testing.assert_close(ops.disney_eval(n, a, b, *material), ops.disney_eval(n, b, a, *material))


@pytest.mark.parametrize("cosine", [0.15, 0.6, 0.95])
@pytest.mark.parametrize("roughness", [0.35, 0.7, 1.0])
def test_a_white_dielectric_reflects_one_and_a_white_metal_no_more(cosine, roughness, device):
    n, wo = unit(0, 0, 1, device=device), unit(math.sqrt(1 - cosine**2), 0, cosine, device=device)
    wi, area = hemisphere(device)

    def reflected(metallic):
        return float(
            (ops.disney_eval(n, wo, wi, torch.ones_like(n), roughness, metallic)[:, 0] * wi[:, 2]).sum() * area
        )

    assert reflected(0.0) == pytest.approx(1, abs=2e-3)  # The coat's albedo comes from a table.
    assert 0.3 < reflected(1.0) < 1


@pytest.mark.parametrize("op", [ops.disney_eval, ops.disney_pdf])
def test_gradients_match_finite_differences(op, rand, device):
    n = unit(0.2, 0.1, 0.9, device=device)
    scalars = 0.15 + 0.8 * rand(3, 3, 1)
    wi = around(n, rand, 6).view(3, 2, 3)
    gradcheck(op, n.repeat(3, 1, 1), around(n, rand, 3)[:, None], wi, rand(3, 1, 3), *scalars)


def test_gradients_stay_finite_at_the_extremes(device):
    n = unit(0, 0, 1, device=device).float()
    extremes = torch.cartesian_prod(*[n.new_tensor([0, 1])] * 4).requires_grad_()
    normal = n.clone().requires_grad_()
    for wo in n, unit(1, 0, 1e-4).to(n):
        wi = wo * wo.new_tensor([-1, 1, 1])
        ops.disney_eval(normal, wo, wi, extremes[:, :1].expand(-1, 3), *extremes.T[1:]).sum().backward()

    assert extremes.grad.isfinite().all() and normal.grad.isfinite().all()


@pytest.mark.parametrize(
    ("normal", "wo", "roughness", "metallic"),
    [
        ((0, 0, 1), (0.6, 0, 0.8), 0.3, 0.0),
        ((0, 0, -1), (0.1, 0.9, -0.2), 0.5, 1.0),
        ((1, 2, 0.5), (1, 0.4, 0.2), 1.0, 0.5),
    ],
)
def test_samples_follow_their_density_and_not_another(normal, wo, roughness, metallic, rand, device):
    n, wo, albedo = unit(*normal, device=device), unit(*wo, device=device), unit(1, 0.6, 0.3, device=device)
    wi, pdf = ops.disney_sample(n, wo, rand(200_000, 2), albedo, roughness, metallic)

    def follows(roughness):
        return directions_follow(wi[pdf > 0], lambda w: ops.disney_pdf(n, wo, w, albedo, roughness, metallic), len(wi))

    assert follows(roughness)
    assert not follows(0.85 * roughness)


def test_sampling_gives_the_integral_and_its_roughness_gradient(rand, device):
    n, wo, albedo = unit(0, 0, 1, device=device), unit(0.7, 0, 0.7, device=device), unit(1, 1, 1, device=device)
    points, area = hemisphere(device)

    def integral(roughness):
        return (ops.disney_eval(n, wo, points, albedo, roughness, 0.7)[:, 0] * points[:, 2]).sum() * area

    roughness = torch.full((200_000,), 0.6).to(n).requires_grad_()
    wi, pdf = ops.disney_sample(n, wo, rand(200_000, 2), albedo, roughness, 0.7)
    estimates = ops.disney_eval(n, wo, wi, albedo, roughness, 0.7)[:, 0] * wi[:, 2] / pdf.clamp_min(1e-30)
    estimates.sum().backward()

    assert mean_is(estimates, integral(0.6), slack=1e-4)
    assert mean_is(roughness.grad, (integral(0.601) - integral(0.599)) / 0.002, slack=1e-3)
    assert not mean_is(estimates[pdf > 0], integral(0.6), slack=1e-4)  # As if draws below the horizon were repeated
