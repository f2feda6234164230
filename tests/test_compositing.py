import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import counts_fit, gradcheck, mean_is

from wrender import ops


def offsets_of(counts, device):
    return torch.tensor([0, *counts], device=device).cumsum(0)


@given(st.lists(st.integers(0, 40), max_size=6), st.sampled_from([1e-6, 1.0, 1e4]))
def test_weights_and_sums_match_plain_torch(rand, device, counts, scale):
    offsets, density, lengths = offsets_of(counts, device), scale * rand(sum(counts)), rand(sum(counts))
    values = rand(sum(counts), 3)

    weights = ops.volume_weights(density, lengths, offsets)
    sums, alpha = ops.accumulate(weights, values, offsets), ops.accumulate(weights, None, offsets)

    for ray, (depth, color) in enumerate(zip((density * lengths).split(counts), values.split(counts), strict=True)):
        expected = -torch.expm1(-depth) * (depth - depth.cumsum(0)).exp()
        torch.testing.assert_close(sums[ray], expected @ color, rtol=1e-8, atol=1e-14)
        torch.testing.assert_close(alpha[ray], -torch.expm1(-depth.sum()), rtol=1e-8, atol=1e-14)


def test_gradients_match_finite_differences_also_at_zero_and_opaque_samples(rand, device):
    offsets, density = offsets_of([20, 0, 3, 1], device), rand(24)
    density[[0, 5, 23]], density[21] = 0, 1e4

    def composite(density, lengths, values):
        weights = ops.volume_weights(density, lengths, offsets)
        return weights, ops.accumulate(weights, values, offsets)

    gradcheck(composite, density, rand(24), rand(24, 3))


def test_offsets_that_would_read_out_of_bounds_are_refused():
    for offsets in [0, 5], [1, 4], [0, 9, 4]:
        with pytest.raises(ValueError, match="offsets must rise from 0"):
            ops.volume_weights(torch.ones(4), torch.ones(4), torch.tensor(offsets))


class TestCategoricalDraw:
    RAYS = 40_000

    @pytest.fixture
    def copies(self, device):
        """Many copies of one ray, which has a sample of zero density."""
        density = torch.tensor([0.3, 0.0, 0.8, 0.1, 0.5], dtype=torch.float64, device=device)
        density = density.repeat(self.RAYS).requires_grad_()
        offsets = offsets_of([5] * self.RAYS, device)
        colors = torch.tensor([0.2, 0.9, 0.5, 1.0, 0.1]).to(density).repeat(self.RAYS)
        return density, ops.volume_weights(density, torch.ones_like(density), offsets), offsets, colors

    def agrees(self, estimate, copies):
        density, weights, offsets, colors = copies
        exact = ops.accumulate(weights, colors, offsets)
        ours, truth = (
            torch.autograd.grad(x.sum(), density, retain_graph=True)[0].view(-1, 5) for x in (estimate, exact)
        )
        return mean_is(estimate, exact[0]), mean_is(ours, truth[0])

    @pytest.mark.parametrize("count", [1, 3])
    def test_mean_and_mean_gradient_match_the_full_sum(self, copies, count, rand):
        _, weights, offsets, colors = copies
        draws = ops.draw_samples(weights, offsets, rand(self.RAYS, count))

        assert self.agrees((draws.weights * colors[draws.indices]).sum(1), copies) == (True, True)

    def test_the_harness_rejects_an_attached_probability_and_a_dropped_weight(self, copies, rand):
        _, weights, offsets, colors = copies
        drawn = colors[ops.draw_samples(weights.detach(), offsets, rand(self.RAYS, 1), uniform_share=0).indices[:, 0]]
        alpha = ops.accumulate(weights, None, offsets)

        assert self.agrees(alpha * drawn, copies) == (True, False)
        assert self.agrees(drawn + 0 * alpha, copies) == (False, False)

    def test_the_expected_gradient_matches_finite_differences_of_the_expected_value(self, rand, device):
        offsets, colors, density = offsets_of([4], device), rand(4), (rand(4) + 0.1).requires_grad_()
        u = (torch.arange(200_000).to(colors)[None] + 0.5) / 200_000  # A quadrature of the expectation

        def mean(density):
            draws = ops.draw_samples(ops.volume_weights(density, torch.ones_like(density), offsets), offsets, u)
            return (draws.weights * colors[draws.indices]).sum()

        differences = torch.stack([mean(density + h) - mean(density - h) for h in 0.02 * torch.eye(4).to(u)]) / 0.04
        # The quadrature is good to 1e-5, which the difference magnifies by 25.
        torch.testing.assert_close(torch.autograd.grad(mean(density), density)[0], differences, atol=5e-4, rtol=0)

    def test_draws_follow_the_weights(self, copies, rand):
        _, weights, offsets, _ = copies
        weights = weights.detach()
        expected = (weights[:5] / weights[:5].sum() * self.RAYS).cpu()

        def counts(share):
            indices = ops.draw_samples(weights, offsets, rand(self.RAYS, 1), uniform_share=share).indices
            return (indices[:, 0] % 5).bincount().cpu()

        assert counts_fit(counts(0), expected)
        assert not counts_fit(counts(0.02), expected)

    def test_an_empty_ray_draws_nothing(self, rand, device):
        draws = ops.draw_samples(rand(2), offsets_of([0, 2], device), rand(2, 1))
        assert draws.indices[0] == -1 and draws.weights[0] == 0
