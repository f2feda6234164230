"""The fit's scattering step, with its light sampler and its fast cache."""

import pytest
import torch
from oracles import mean_is, sphere_quadrature
from shapes import BOX, bowl, lambertian, runs, uniform_sky

import wrender as wr
from wrender import ops
from wrender.fitting import scattering
from wrender.fitting.scattering import Estimator
from wrender.fitting.world import World
from wrender.io.archive import read_archive
from wrender.model.materials import Finish
from wrender.scenes import lamp

CHOICES = {
    "plain": {},
    "vMF": {"lobes": 5},
    "fast": {"fast_directions": 8},
    "both": {"lobes": 128, "fast_directions": 8},
}


def spoiled(estimator):
    """Its networks give sharp lobes in wrong directions, and light where there is none."""
    with torch.no_grad():
        for parameter in estimator.parameters():
            parameter.add_(0.15 * torch.randn_like(parameter))
    return estimator


def test_the_physical_estimate_is_unbiased_given_a_true_cache(device):
    volume, inside = bowl(lambertian(0.8)).to(device), 0.4 / 0.6
    world = World([volume], [uniform_sky().to(device)])
    bottom = torch.tensor([0.0, 0, -1], device=device).repeat(20_000, 1)
    surface, _ = world.surface(0, bottom, bottom)

    def estimate(cached):
        return Estimator(BOX)(world, lambda positions, *_: torch.full_like(positions, cached), surface).radiance

    assert mean_is(estimate(inside), inside, slack=4e-3)
    assert not mean_is(estimate(0.9 * inside), inside, slack=4e-3)


class TestAgainstBruteForce:
    """At one glossy point under the lamp and a sky: the radiance, and its gradients for roughness and the sky."""

    def setup(self, device, count):
        world = lamp.lamp_world(device, 48)
        brightness, roughness = (torch.tensor(x, device=device, requires_grad=True) for x in (1.0, 0.5))
        world.texels[0] = brightness * torch.linspace(0.1, 1, 24, device=device).view(2, 4, 3)
        origin, direction = torch.tensor([[[-0.9, -0.6, 0.8]], [[0.6, 0.48, -0.64]]], device=device).expand(2, count, 3)
        surface, _ = lamp.visible_points(world, origin, direction)
        finish = surface.finish._replace(roughness=roughness.expand(count))
        return world, surface._replace(finish=finish), (roughness, brightness)

    def measure(self, radiance, tensors):
        return torch.stack([radiance, *torch.autograd.grad(radiance, tensors, retain_graph=True)])

    def brute_force(self, device):
        world, surface, tensors = self.setup(device, 1)
        wi, area = sphere_quadrature(700, 700)
        wi, finish = wi.view(-1, 3).to(surface.wo), Finish(*(x[0] for x in surface.finish))
        samples = ops.march(world.fields[0], surface.origins, wi, jitter=torch.rand(len(wi), device=device))
        weights = ops.volume_weights(samples.density, samples.lengths, samples.offsets)
        incoming = ops.accumulate(weights, lamp.lamp_cache(samples.positions, wi), samples.offsets)
        incoming = incoming + (1 - ops.accumulate(weights, None, samples.offsets))[:, None] * world.radiance(0, wi)
        reflected = ops.disney_eval(surface.normal, surface.wo, wi, *finish) * (wi @ surface.normal.T) * incoming
        return self.measure(reflected.mean(1).sum() * area, tensors)

    def estimates(self, device, **options):
        world, surface, tensors = self.setup(device, 4096)
        estimator = spoiled(Estimator(lamp.BOUNDS, **options).to(device))
        return runs(lambda _: self.measure(estimator(world, lamp.lamp_cache, surface).radiance.mean(), tensors), 16)

    @pytest.mark.parametrize("name", CHOICES)
    def test_the_mean_and_its_gradients_match_however_bad_the_networks(self, name, device):
        assert mean_is(self.estimates(device, **CHOICES[name]), self.brute_force(device), slack=2e-3)

    def test_the_lobes_density_alone_is_rejected(self, device, monkeypatch):
        monkeypatch.setattr(scattering, "_scatter_pdf", lambda _, lobes, wi: ops.vmf_mixture_pdf(wi, *lobes) + 0.05)
        assert not mean_is(self.estimates(device, lobes=5), self.brute_force(device), slack=2e-3)

    def test_a_fast_cache_without_its_correction_is_rejected(self, device, monkeypatch):
        guess = scattering._reflected_guess
        monkeypatch.setattr(scattering, "_reflected_guess", lambda w, *rest: guess(w, *rest) * (w.shape[1] == 8))
        assert not mean_is(self.estimates(device, fast_directions=8), self.brute_force(device), slack=2e-3)


def test_the_sampler_learns_to_aim_at_the_lamp(device):
    world, estimator = lamp.lamp_world(device, 48), Estimator(lamp.BOUNDS, lobes=4).to(device)
    surface, _ = lamp.visible_points(world, *(x.flatten(0, 1).to(device) for x in lamp.lamp_camera(64).rays()))

    def variance(estimator):
        return runs(lambda _: estimator(world, lamp.lamp_cache, surface).radiance).var(0).mean()

    lamp.train(estimator, world, lamp.lamp_cache, lambda: surface, steps=150)

    assert variance(estimator) < 0.25 * variance(Estimator(lamp.BOUNDS))


def test_the_networks_loss_reaches_nothing_else(device):
    world, surface, tensors = TestAgainstBruteForce().setup(device, 64)
    estimator = Estimator(lamp.BOUNDS, lobes=2, fast_directions=2).to(device)

    estimate = estimator(world, lamp.lamp_cache, surface)

    assert torch.autograd.grad(estimate.loss, tensors, retain_graph=True, allow_unused=True) == (None, None)
    assert not any(
        x is not None
        for x in torch.autograd.grad(estimate.radiance.sum(), list(estimator.parameters()), allow_unused=True)
    )


def test_a_fit_trains_both_networks_and_resumes_only_with_them(photos, device, tmp_path):
    def fit(steps, **options):
        wr.fit(photos, steps=steps, device=device, out=tmp_path, resume=steps > 10, progress=False, **options)
        saved = read_archive(tmp_path / "checkpoint.safetensors", "checkpoint")[1]
        return [saved[f"stage.estimator.{name}.table"] for name in ("sampler.grid", "fast_cache.features")]

    first, second = (fit(steps, lobes=2, fast_directions=4) for steps in (10, 14))

    assert not any(map(torch.equal, first, second))
    with pytest.raises(ValueError, match="was fitted with lobes 2"):
        fit(16)
    with pytest.raises(ValueError, match="must be even"):
        fit(16, lobes=2, directions=3)
