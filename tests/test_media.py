"""Media, and the gradients of densities, against closed forms."""

import math

import numpy as np
import pytest
import torch
from oracles import mean_is
from scipy import integrate
from shapes import BOX, lambertian, ray_down, runs, slab, spot, square, uniform_sky

import wrender as wr
from wrender.model.grids import lattice
from wrender.transport.paths import PathTracer


def value_and_gradient(make_scene, value, device, rays=None, layer="rgb", **options):
    """For several seeds, a layer's mean and its derivative with respect to the scene's number."""
    x = torch.tensor(value, device=device, requires_grad=True)

    def run(seed):
        out = wr.render(make_scene(x).to(device), rays or ray_down(), **{"spp": 8, "seed": seed} | options)
        mean = getattr(out, layer).mean()
        return torch.stack([mean, torch.autograd.grad(mean, x)[0]])

    return runs(run)


@pytest.mark.parametrize("density", [0.0, 0.8, 3.0])
@pytest.mark.parametrize("look", [{"material": wr.Medium(0.0)}, {"material": lambertian(0.0)}, {"color": 0.0}])
def test_an_absorbing_slab_and_its_derivative(look, density, device):
    def scene(x):
        return wr.Scene([slab(x, 0.6, **look)], [uniform_sky()])

    through, rays = math.exp(-0.75 * density), ray_down(cosine=0.8)
    assert mean_is(value_and_gradient(scene, density, device, rays), (through, -0.75 * through), slack=1e-4)
    assert mean_is(value_and_gradient(scene, density, device, rays, "alpha"), (1 - through, 0.75 * through), slack=1e-4)


@pytest.mark.parametrize("others", [[], [square(lambertian(0.0), -5)]], ids=["marched", "traced"])
@pytest.mark.parametrize("density", [0.0, 1.5])
def test_an_emitting_slab_also_at_zero_density(density, others, device):
    found = value_and_gradient(lambda x: wr.Scene([slab(x, 0.6, color=2.0), *others]), density, device)
    assert mean_is(found, (2 - 2 * math.exp(-0.6 * density), 1.2 * math.exp(-0.6 * density)), slack=1e-4)


class TestAScatteringSlabAtZeroDensity:
    """To first order it dims the sky by its thickness, and gives the albedo of that back."""

    def gradient(self, device):
        found = value_and_gradient(
            lambda x: wr.Scene([slab(x, 0.6, material=wr.Medium(0.7))], [uniform_sky()]), 0.0, device
        )
        return found[:, 1]

    def test_it_gets_its_gradient(self, device):
        assert mean_is(self.gradient(device), -0.6 * 0.3, slack=1e-4)

    def test_an_estimator_that_only_learns_from_collisions_is_rejected(self, device, monkeypatch):
        follow = PathTracer.follow
        monkeypatch.setattr(PathTracer, "follow", lambda *a, **k: [] if "resume" in k else follow(*a, **k))
        assert not mean_is(self.gradient(device), -0.6 * 0.3, slack=1e-4)


def test_the_shadow_of_an_empty_volume_has_its_gradient(device):
    def scene(x):
        lamp = wr.PointLight((0, 0, 5), 36 * math.pi)
        return wr.Scene([square(lambertian(0.5), -1), slab(x, 0.5, material=wr.Medium(0.0))], [lamp])

    under = wr.Rays(torch.tensor([0, 0, -0.9]).expand(64, 3), torch.tensor([0.0, 0, -1]))
    assert mean_is(value_and_gradient(scene, 0.0, device, under, bounces=1), (0.5, -0.25), slack=1e-4)


@pytest.mark.parametrize("g", [-0.5, 0.0, 0.8])
def test_a_white_cloud_vanishes_in_a_furnace(g, device):
    def scene(x):
        return wr.Scene([wr.Volume(x * wr.scenes.cloud(12).to(x), (-1, 1), wr.Medium(1.0, g))], [uniform_sky()])

    assert mean_is(value_and_gradient(scene, 4.0, device, ray_down(256), bounces=200), (1, 0), slack=1e-4)
    assert not mean_is(value_and_gradient(scene, 4.0, device, ray_down(256), bounces=2), (1, 0), slack=1e-4)


def chandrasekhar(albedo, cosine):
    """What a deep, isotropic medium reflects of a uniform sky: 1 - H(μ) √(1 - albedo)."""
    nodes, weights = np.polynomial.legendre.leggauss(64)
    mu, h = (nodes + 1) / 2, np.ones(64)

    def updated(at):
        return 1 / (math.sqrt(1 - albedo) + albedo / 4 * (weights * mu * h / np.add.outer(at, mu)).sum(-1))

    for _ in range(200):
        h = updated(mu)
    return 1 - updated(cosine) * math.sqrt(1 - albedo)


def test_a_deep_medium_and_its_albedo_gradient_follow_chandrasekhar(device):
    def scene(x):
        return wr.Scene([slab(torch.tensor(3.0).to(x), 10, material=wr.Medium(x))], [uniform_sky()])

    slope = (chandrasekhar(0.801, 0.6) - chandrasekhar(0.799, 0.6)) / 0.002
    found = value_and_gradient(scene, 0.8, device, ray_down(cosine=0.6), bounces=100)

    assert mean_is(found, (chandrasekhar(0.8, 0.6), slope), slack=1e-4)
    assert not mean_is(found, (chandrasekhar(0.8, 1.0), slope), slack=1e-4)


@pytest.mark.parametrize("g", [-0.4, 0.6])
def test_single_scattering_of_a_point_light_matches_quadrature(g, device):
    def once(depth, g):
        distance = math.hypot(1.5, 1 + depth)
        phase = (1 - g * g) / (4 * math.pi * (1 + g * g + 2 * g * (1 + depth) / distance) ** 1.5)
        return 2 * 0.9 * phase * 30 / distance**2 * math.exp(-2 * depth * (1 + distance / (1 + depth)))

    def scene(x):
        return wr.Scene([slab(torch.tensor(2.0).to(x), material=wr.Medium(0.9, x))], [wr.PointLight((1.5, 0, 1), 30)])

    behind, value, ahead = (integrate.quad(once, 0, 1, (g + h,))[0] for h in (-1e-4, 0, 1e-4))
    assert mean_is(value_and_gradient(scene, g, device, bounces=1), (value, (ahead - behind) / 2e-4), slack=1e-4)


def test_sampled_directions_follow_the_phase_function(device):
    """A thin layer under a glowing ceiling, which is found by sampling alone, gives back its backward share."""
    g, ceiling = 0.5, square(wr.Disney(0.0, specular=0.0, emission=lambda p: 1 + 0 * p), 3, 1e4)
    backward = (1 - g) / (2 * g) * ((1 + g) / math.hypot(1, g) - 1)

    def scene(x):
        return wr.Scene([slab(x, material=wr.Medium(1.0, g)), ceiling])

    found = value_and_gradient(scene, 0.0, device, bounces=1)[:, 1]
    assert mean_is(found, backward, slack=5e-4) and not mean_is(found, 0.5 - g * 0.75, slack=5e-4)


@pytest.mark.parametrize("look", [{"material": wr.Medium(0.0)}, {"color": 0.0}], ids=["traced", "marched"])
def test_a_callable_density_and_its_captured_tensor(look, device):
    def scene(x):
        blob = wr.Volume(lambda p: 2 * (-(p / x).square().sum(-1)).exp(), BOX, resolution=48, **look)
        return wr.Scene([blob], [uniform_sky()])

    through = math.exp(-2 * 0.4 * math.pi**0.5)
    assert mean_is(value_and_gradient(scene, 0.4, device), (through, -2 * math.pi**0.5 * through), slack=5e-4)


def test_a_grid_of_colours_spans_the_bounds(device):
    colors = (lattice(BOX, [3, 4, 5]) / 2.4 + 0.5).to(device)
    rays = wr.Rays(torch.tensor([0.3, -0.6, 5]), torch.tensor([0.0, 0, -1]))
    dense = torch.full((2, 2, 2), 1e4, device=device)

    marched = wr.render(wr.Scene([wr.Volume(dense, BOX, color=colors)]), rays).rgb
    traced = wr.render(wr.Scene([wr.Volume(dense, BOX, wr.Medium(colors))]), rays).albedo

    for found in marched, traced:
        torch.testing.assert_close(found.cpu()[:2], torch.tensor([0.625, 0.25]))


@pytest.mark.parametrize(("sharpness", "loss"), [(15, 0.02), (60, 0.02), (1000, 0.08)])
def test_a_ball_of_coarse_cells_hardly_shadows_itself(sharpness, loss, device):
    """The sharpest jumps within one cell. That makes a staircase, which is not convex and does cast shadows."""
    density = 300 * (sharpness * (0.8 - lattice(BOX, [48] * 3).norm(dim=-1))).sigmoid()
    scene = wr.Scene([wr.Volume(density, BOX, lambertian(0.5))], [uniform_sky()]).to(device)

    found = wr.render(scene, spot((1, 2, 3), fov_deg=15), spp=16, bounces=1, seed=0).rgb.mean()

    assert found.item() == pytest.approx(0.5, rel=loss)
