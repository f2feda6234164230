import pytest
import torch
from shapes import bowl, spot, uniform_sky

import wrender as wr


def with_gradient_times(factor, x):
    return factor * x + (1 - factor) * x.detach()


def exact(x):
    return (3 * x).sin() + x.square().sum()


def monte_carlo(x):
    return (x * torch.rand(400, *x.shape).to(x)).exp().mean(0)


@pytest.mark.parametrize("function", [exact, monte_carlo])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("spoil", "verdict"),
    [
        pytest.param(lambda x: x, "pass", id="right"),
        pytest.param(lambda x: with_gradient_times(1.05, x), "fail", id="five percent"),
        pytest.param(lambda x: x + 0.2 * x.detach(), "fail", id="missing term"),
        pytest.param(torch.Tensor.detach, "fail", id="no gradient"),
        pytest.param(lambda x: x + (0 * x).sqrt(), "fail", id="NaN"),
    ],
)
def test_it_tells_right_from_wrong(function, dtype, spoil, verdict, rand):
    assert wr.check_gradients(lambda x: function(spoil(x)), rand(3, 2).to(dtype)).verdict == verdict


def test_it_reports_the_closed_form_within_its_standard_errors(device):
    report = wr.check_gradients(lambda x: (x * torch.rand(50).to(x)).square().mean(), torch.tensor(3.0, device=device))

    (found,) = report.comparisons  # The derivative of x² / 3 is 2.
    assert 0 < abs(found.autograd - 2) < 4 * found.autograd_error < 0.5
    assert 0 < abs(found.difference - 2) < 4 * found.difference_error < 0.5
    assert f"{found.autograd:.6g} ±" in str(report)


def test_noise_that_hides_the_answer_is_not_a_pass(rand):
    report = wr.check_gradients(lambda x: (x > torch.rand_like(x)) + x - x.detach(), rand(1) / 4 + 0.3, step=0.1)
    assert report.verdict == "too noisy to tell" and not report


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "pass"), (1.05, "fail")])
def test_it_checks_the_renderer_through_a_scene_that_holds_the_tensors(factor, verdict, device):
    albedo, light = torch.tensor(0.7, device=device), uniform_sky().to(device)
    scene = wr.Scene([bowl(wr.Disney(albedo))], [light]).to(device)
    state = torch.get_rng_state()

    def picture(*_):
        return with_gradient_times(factor, wr.render(scene, spot((0, 0, 4), fov_deg=12, size=16), 32, bounces=2).rgb)

    assert wr.check_gradients(picture, albedo).verdict == verdict
    assert (
        albedo.item() == pytest.approx(0.7) and not albedo.requires_grad and torch.equal(state, torch.get_rng_state())
    )


def test_first_runs_that_all_miss_a_rare_term_are_not_a_failure():
    """The right derivative of the mean is two. Half of it comes from one run in eleven."""
    x = torch.tensor(1.0, dtype=torch.float64)

    def skewed(x):
        return (
            x + (11 * x.detach() if torch.initial_seed() % 11 == 10 else 0) + (x - x.detach()) + 1e-6 * torch.rand(())
        )

    assert wr.check_gradients(skewed, x, max_runs=8).verdict == "fail"
    assert wr.check_gradients(skewed, x, max_runs=32).verdict == "too noisy to tell"
