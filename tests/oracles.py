"""Independent truth, and the statistical harnesses that compare with it."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats

SIGNIFICANCE = 0.01 / 50  # One percent, shared by up to fifty statistical tests


def gradcheck(function, *inputs):
    """Autograd against central differences in float64. CUDA's atomic sums may differ in their last bits."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    assert torch.autograd.gradcheck(function, inputs, atol=1e-6, rtol=1e-4, nondet_tol=1e-10)


def mean_is(samples, expected, slack=1e-6):
    """Whether independent samples along the first axis have this mean, by a t-test on each other element.

    `slack` is an absolute allowance for rounding and for the oracle's own quadrature.
    """
    samples = samples.detach().double().cpu()
    expected = torch.as_tensor(expected).detach().double().cpu()
    bound = stats.t.isf(SIGNIFICANCE / 2 / samples[0].numel(), len(samples) - 1)
    return bool(((samples.mean(0) - expected).abs() <= bound * samples.std(0) / len(samples) ** 0.5 + slack).all())


def sphere_quadrature(rows, columns):
    """Midpoints (rows, columns, 3) of equal-area cells in z and φ, from the top, and the area of one."""
    z = 1 - (torch.arange(rows, dtype=torch.float64) + 0.5) * 2 / rows
    phi = (torch.arange(columns, dtype=torch.float64) + 0.5) * math.tau / columns - math.pi
    z, phi = torch.meshgrid(z, phi, indexing="ij")
    ring = (1 - z * z).sqrt()
    return torch.stack([ring * phi.cos(), ring * phi.sin(), z], dim=-1), 4 * math.pi / rows / columns


def counts_fit(observed, expected):
    """Pearson's test, with the cells that expect fewer than five pooled."""
    observed, expected = np.ravel(observed), np.ravel(expected)
    rare = expected < 5
    observed, expected = (np.append(x[~rare], x[rare].sum()) for x in (observed, expected))
    statistic = ((observed - expected) ** 2 / np.maximum(expected, 5)).sum()
    return bool(stats.chi2.sf(statistic, len(observed) - 1) > SIGNIFICANCE)


def directions_follow(directions, pdf, total=None, bins=(12, 24), fine=48):
    """Whether (N, 3) directions have the density `pdf`. Of `total` draws, those left out count as one more cell."""
    total = total or len(directions)
    points, area = sphere_quadrature(bins[0] * fine, bins[1] * fine)
    density = pdf(points.to(directions)).double().cpu()
    expected = density.view(bins[0], fine, bins[1], fine).sum((1, 3)).numpy() * area * total
    x, y, z = directions.cpu().numpy().T
    observed = np.histogram2d(-z, np.arctan2(y, x), bins, [(-1 - 1e-6, 1 + 1e-6), (-math.pi, math.pi)])[0]
    lost = total - len(directions), max(total - expected.sum(), 0)
    return counts_fit(np.append(observed, lost[0]), np.append(expected, lost[1]))


def unit(*vector, device=None):
    return F.normalize(torch.tensor(vector, dtype=torch.float64, device=device), dim=0)


def ggx_lobe(n, wo, wi, roughness):
    """D G / (4 cos cos) in the tangent form of Walter et al. 2007, and Schlick's factor."""
    alpha2, h = roughness**4, F.normalize(wo + wi, dim=-1)
    cos_o, cos_i, cos_h = ((n * w).sum(-1) for w in (wo, wi, h))
    d = alpha2 / (math.pi * cos_h**4 * (alpha2 + 1 / cos_h**2 - 1) ** 2)
    g = math.prod(2 / (1 + (1 + alpha2 * (1 / c**2 - 1)).sqrt()) for c in (cos_o, cos_i))
    return d * g / (4 * cos_o * cos_i), (1 - (wi * h).sum(-1)) ** 5
