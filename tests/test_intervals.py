"""The samplers and the median depth, against NumPy and closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import counts_fit, gradcheck

from wrender import ops

WARPS = {
    "uniform": lambda t: t,
    "disparity": lambda t: 1 / t,
    "sqrt": np.sqrt,
    "log": np.log,
    "piecewise": lambda t: np.where(t < 1, t / 2, 1 - 1 / (2 * t)),
}


def shares(edges, spacing, near, far):
    """How far along the ray the edges lie, as the spacing measures it."""
    g = WARPS[spacing]
    return (g(edges.cpu().numpy()) - g(near)) / (g(far) - g(near))


@pytest.fixture
def tensor(device):
    return lambda x: torch.tensor(x, dtype=torch.float64, device=device)


@pytest.mark.parametrize("spacing", WARPS)
def test_edges_are_even_in_their_spacing_and_jitter_between_midpoints(spacing, tensor):
    def found(u):
        return shares(ops.sample_spaced(tensor(0.3), tensor(40.0), 4, u, spacing=spacing), spacing, 0.3, 40.0)

    np.testing.assert_allclose(found(None), [0, 1 / 4, 2 / 4, 3 / 4, 1], atol=1e-12)
    np.testing.assert_allclose(8 * found(tensor([[0], [1]])), [[0, 1, 3, 5, 7], [1, 3, 5, 7, 8]], atol=1e-12)
    np.testing.assert_allclose(8 * found(tensor([0.5, 0, 0.25, 1, 0.5])), [0.5, 1, 3.5, 7, 7.5], atol=1e-12)


@pytest.mark.parametrize("spacing", WARPS)
@pytest.mark.parametrize("jitter", [False, True])
def test_the_pdf_sampler_inverts_the_distribution(spacing, jitter, rand, tensor):
    edges = ops.sample_spaced(tensor(0.3), tensor(9.0), 7, rand(5, 8), spacing=spacing)
    weights, u = rand(5, 7) ** 4, rand(5, 12) if jitter else None

    alone = ops.sample_pdf(edges, weights, 11, u, spacing=spacing, include_original=False)
    merged = ops.sample_pdf(edges, weights, 11, u, spacing=spacing)

    quantiles = (np.arange(12) + (u.cpu().numpy() if jitter else np.full((5, 1), 0.5))) / 12
    for ray in range(5):
        cdf = np.append(0, np.cumsum(weights[ray].cpu().numpy() + 0.01))
        expected = np.interp(quantiles[ray], cdf / cdf[-1], shares(edges[ray], spacing, 0.3, 9.0))
        np.testing.assert_allclose(shares(alone[ray], spacing, 0.3, 9.0), expected, atol=1e-12)
    assert torch.equal(merged, torch.cat([edges, alone], dim=1).sort().values)


def test_drawn_edges_follow_the_weights_and_a_broken_sampler_does_not(rand, tensor):
    edges, weights = tensor([2, 2.5, 4, 4.2, 6]), tensor([0.1, 0, 0.6, 0.2])
    cells = np.interp(np.arange(17) / 4, np.arange(5), edges.cpu().numpy())  # Four to an interval
    expected = np.repeat((weights.cpu().numpy() + 0.01) / 0.94, 4) * 5000

    def fits(u, **options):
        drawn = ops.sample_pdf(edges, weights, 8, u, include_original=False, **options)
        one = drawn.gather(1, torch.randint(9, (20000, 1), device=drawn.device))  # Strata are not independent.
        return counts_fit(np.histogram(one.cpu().numpy(), cells)[0], expected)

    assert fits(rand(20000, 9)) and fits(rand(20000, 1))
    assert not fits(rand(20000, 9) ** 2) and not fits(rand(20000, 9), padding=0.0)


@given(
    st.lists(st.sampled_from([0.0, 1e-30, 1e-6, 0.3, 1.0, 1e6]), min_size=1, max_size=9),
    st.integers(1, 20),
    st.sampled_from(list(WARPS)),
    st.sampled_from([(1e-3, 1e6), (2.0, 2.0), (5.0, 5.000001), (0.5, 1.5)]),
    st.sampled_from([0.0, 0.4, 1.0]),
    st.sampled_from([0.0, 0.01]),
)
def test_float32_edges_stay_sorted_and_keep_the_originals(device, weights, count, spacing, ends, u, padding):
    near, far, weights, u = (torch.tensor(x, device=device) for x in (*ends, weights, [u]))
    edges = ops.sample_spaced(near, far, len(weights), u, spacing=spacing)
    merged = ops.sample_pdf(edges, weights, count, u, spacing=spacing, padding=padding)

    assert len(merged) == len(weights) + count + 2 and torch.isin(edges, merged).all()
    assert (merged.diff() >= 0).all() and near <= merged[0] and merged[-1] <= far


def test_an_empty_ray_is_resampled_evenly(tensor):
    drawn = ops.sample_pdf(tensor([0, 1, 2]), tensor([0, 0]), 3, padding=0, include_original=False)
    torch.testing.assert_close(drawn, tensor([0.25, 0.75, 1.25, 1.75]))


def test_the_median_is_where_the_weights_reach_a_half_or_else_the_last(tensor):
    weights = tensor([[0.25, 0.25, 0.4], [0.6, 0.1, 0.1], [0.1, 0.2, 0.1], [0.2, 0.2, 0.2]])
    assert ops.median_depth(weights, tensor([3, 4, 5])).tolist() == [4, 3, 5, 5]
    gradcheck(ops.median_depth, weights[1:], tensor([3, 4, 5]))


def test_bad_arguments_and_missing_gradients_are_errors():
    edges, weights = torch.tensor([0.0, 1, 2]), torch.ones(2)
    for call, problem in [
        (lambda: ops.sample_spaced(edges[2], edges[1], 4), "near and far must be finite, in rising order"),
        (lambda: ops.sample_spaced(edges[1], edges[1] / 0, 4), "near and far must be finite"),
        (lambda: ops.sample_spaced(edges[0], edges[1], 4, spacing="log"), "above 0 for log"),
        (lambda: ops.sample_spaced(edges[0], edges[1], 4, spacing="cubic"), "spacing must be one of"),
        (lambda: ops.sample_spaced(edges[0], edges[1], 0), "count must be"),
        (lambda: ops.sample_spaced(edges[0], edges[1], 4, torch.rand(4)), r"u must have shape \(..., 5\)"),
        (lambda: ops.sample_pdf(edges, edges, 4), "weights must have shape"),
        (lambda: ops.sample_pdf(edges.flip(0), weights, 4), "edges must be"),
        (lambda: ops.median_depth(weights[:0], weights[:0]), "N > 0"),
    ]:
        with pytest.raises(ValueError, match=problem):
            call()
    with pytest.raises(NotImplementedError, match="weights requires a gradient"):
        ops.sample_pdf(edges, weights.requires_grad_(), 4)
