import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from oracles import SIGNIFICANCE, directions_follow, gradcheck, sphere_quadrature, unit
from scipy import stats

from wrender import ops


def one_lobe(mean, kappa):
    return mean[None], mean.new_full((1,), kappa), mean.new_ones(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kappa", [1e-6, 9e-4, 0.09, 0.11, 3.0, 95.0, 1e4])
def test_the_density_matches_scipy(kappa, dtype, device):
    lobe = stats.vonmises_fisher([0.0, 0.6, 0.8], kappa, seed=0)
    directions = lobe.rvs(256)
    tensors = [torch.tensor(x, dtype=dtype, device=device) for x in (directions, lobe.mu)]

    found = ops.vmf_mixture_pdf(tensors[0], *one_lobe(tensors[1], kappa))

    # Rounding a direction to float32 costs about sqrt(kappa) * 2e-7.
    np.testing.assert_allclose(found.cpu(), lobe.pdf(directions), rtol=5e-5 if dtype == torch.float32 else 1e-9)


@given(st.lists(st.floats(0, 200), min_size=1, max_size=128))
def test_any_mixture_integrates_to_one(rand, kappas):
    points, area = sphere_quadrature(400, 100)
    means = F.normalize(rand(len(kappas), 3) - 0.5, dim=-1) * rand(1).new_tensor([1, 1, 0.5])
    means, weights = F.normalize(means, dim=-1), rand(len(kappas)) + 0.01

    total = ops.vmf_mixture_pdf(points.view(-1, 3).to(means), means, means.new_tensor(kappas), weights).sum() * area

    assert total.item() == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("kappa", [0.0, 1e-5, 0.05, 2.0, 1e4])
@pytest.mark.parametrize("axis", [(0, 0, 1), (0, 0, -1), (1, 2, -2)])
def test_the_angles_of_samples_have_their_closed_form_distribution_in_float32(kappa, axis, device):
    mean = unit(*axis, device=device).float()

    def drops(kappa):
        drawn = ops.vmf_mixture_sample(torch.rand(20_000, 2, device=device), *one_lobe(mean, kappa))
        assert drawn.pdf.isfinite().all() and (drawn.wi.norm(dim=-1) - 1).abs().max() < 1e-5
        return (drawn.wi - mean).double().square().sum(-1).cpu().numpy() / 2

    def cdf(drop):
        return np.expm1(-kappa * drop) / math.expm1(-2 * kappa) if kappa else drop / 2

    assert stats.kstest(drops(kappa), cdf).pvalue > SIGNIFICANCE
    assert stats.kstest(drops(1.1 * kappa + 0.15), cdf).pvalue < SIGNIFICANCE


@pytest.mark.parametrize("count", [3, 128])
def test_samples_follow_the_whole_mixture(count, rand):
    means, kappas, weights = F.normalize(rand(count, 3) - 0.5, dim=-1), 60 * rand(count) ** 3, rand(count) ** 4
    weights[1] = 0
    drawn = ops.vmf_mixture_sample(rand(100_000, 2), means, kappas, weights)

    def pdf(weights):
        return lambda points: ops.vmf_mixture_pdf(points, means, kappas, weights)

    torch.testing.assert_close(drawn.pdf, pdf(weights)(drawn.wi))
    assert directions_follow(drawn.wi, pdf(weights), fine=12)
    assert not directions_follow(drawn.wi, pdf(weights + 0.02), fine=12)


@pytest.mark.parametrize("kappa", [2e-6, 5e-4, 0.5, 1e4])
def test_gradients_match_finite_differences(kappa, rand):
    means = F.normalize(rand(2, 3, 3), dim=-1)
    directions = F.normalize(means + (rand(2, 3, 3) - 0.5) / (1 + kappa) ** 0.5, dim=-1)
    gradcheck(ops.vmf_mixture_pdf, directions, means, kappa * (1 + rand(2, 3)), 0.1 + rand(3))


def test_a_uniform_lobe_has_its_closed_form_gradient(device):
    kappa, mean = torch.zeros(1, device=device, requires_grad=True), unit(0, 0, 1, device=device).float()
    ops.vmf_mixture_pdf(
        unit(0, 0.8, 0.6, device=device).float()[None], mean[None], kappa, torch.ones_like(kappa)
    ).backward()
    assert kappa.grad.item() == pytest.approx(0.6 / (4 * math.pi))


def test_impossible_mixtures_are_refused():
    directions, ones = torch.eye(3), torch.ones(3)
    with pytest.raises(ValueError, match="must not be negative"):
        ops.vmf_mixture_pdf(directions, directions, -ones, ones)
    with pytest.raises(ValueError, match="positive sum"):
        ops.vmf_mixture_sample(torch.rand(5, 2), directions, ones, 0 * ones)
