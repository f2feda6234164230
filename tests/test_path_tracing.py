import math

import pytest
import torch
from oracles import mean_is, sphere_quadrature
from shapes import BOX, bowl, floor, lambertian, solid, spot, uniform_sky

import wrender as wr
from wrender import ops
from wrender.model.grids import lattice
from wrender.transport import paths

INTO_THE_BOWL = spot((0, 0, 4), fov_deg=12)
SHELL = 4e-3  # Rays leave a surface about 0.01 above it, which changes what they see of a unit shape by this much.


def pixels(scene, camera, device, **options):
    return wr.render(scene.to(device), camera, **{"spp": 64, "seed": 0} | options).rgb.view(-1, 3)


def in_the_bowl(albedo, bounces=math.inf):
    return albedo / 2 * (1 - (albedo / 2) ** bounces) / (1 - albedo / 2)


@pytest.mark.parametrize("bounces", [1, 2, 30])
def test_a_bowl_sums_its_geometric_series_of_bounces(bounces, device):
    scene = wr.Scene([bowl(lambertian(0.8))], [uniform_sky()])
    seen = pixels(scene, INTO_THE_BOWL, device, bounces=bounces)

    assert mean_is(seen, in_the_bowl(0.8, bounces), SHELL)
    assert not mean_is(seen, in_the_bowl(0.8, 3), SHELL)


def test_white_glossy_things_vanish_in_a_furnace(device):
    things = wr.scenes.still_life(48).objects[0]
    scene = wr.Scene([wr.Volume(things.density, material=wr.Disney(1.0, roughness=0.4))], [uniform_sky()])
    camera = wr.Camera.look_at((0, -3, 1.5), (0, 0, 0), fov_deg=25, width=32, height=32)

    assert mean_is(pixels(scene, camera, device, bounces=200), 1, slack=2e-3)
    assert not mean_is(pixels(scene, camera, device, bounces=2), 1, slack=2e-3)


@pytest.mark.parametrize("softness", [0.12, 0.4])
def test_a_soft_convex_surface_does_not_shadow_itself(softness, device):
    density = 200 * ((0.9 - lattice(BOX, [48] * 3).norm(dim=-1)) / softness).clamp(0, 1)
    scene = wr.Scene([wr.Volume(density, BOX, lambertian(0.5))], [uniform_sky()])

    assert mean_is(pixels(scene, spot((1, 2, 3), fov_deg=15), device, bounces=1), 0.5, SHELL)


def test_a_second_volume_casts_its_closed_form_shadow(device):
    ball = solid(lambda p: (p - torch.tensor([0, 0, 0.8])).norm(dim=-1) - 0.3, lambertian(0.0))
    scene = wr.Scene([floor(lambertian(0.9)), ball], [uniform_sky()])

    # The ball's shell makes it about 0.012 larger.
    assert mean_is(pixels(scene, spot((3, 0, 1)), device), 0.9 * (1 - (0.312 / 0.8) ** 2), slack=0.01)


class TestGlossyFloorUnderASun:
    EYE = (-2.0, 0.5, 2.0)

    def light(self):
        texels = torch.linspace(0.1, 0.5, 16)[:, None, None].repeat(1, 32, 3)
        texels[4, 13] = torch.tensor([80.0, 50, 20])
        return wr.EnvMap(texels, rotation_deg=-40)

    def quadrature(self, roughness, metallic):
        wi, area = sphere_quadrature(800, 800)
        wo, up = torch.nn.functional.normalize(wi.new_tensor(self.EYE), dim=0), wi.new_tensor([0, 0, 1])
        brdf = ops.disney_eval(up, wo, wi, wi.new_tensor([0.7, 0.5, 0.2]), roughness, metallic)
        return (brdf * self.light()(wi) * wi[..., 2:]).sum((0, 1)) * area

    def rendered(self, roughness, metallic, device, seed=0):
        scene = wr.Scene([floor(wr.Disney((0.7, 0.5, 0.2), roughness, metallic))], [self.light()])
        return pixels(scene, spot(self.EYE, fov_deg=0.01), device, spp=16, seed=seed)

    @pytest.mark.parametrize(("roughness", "metallic"), [(0.25, 0.0), (0.5, 1.0)])
    def test_it_matches_quadrature(self, roughness, metallic, device):
        assert mean_is(self.rendered(roughness, metallic, device), self.quadrature(roughness, metallic), slack=1e-3)
        assert not mean_is(
            self.rendered(roughness, metallic, device), 1.05 * self.quadrature(roughness, metallic), 1e-3
        )

    def test_roughness_and_metalness_gradients_match_finite_differences(self, device):
        values = torch.tensor([0.4, 0.5], device=device, requires_grad=True)
        gradients = [torch.autograd.grad(self.rendered(*values, device, seed).mean(), values)[0] for seed in range(12)]
        steps = [(0.4001, 0.5), (0.3999, 0.5), (0.4, 0.5001), (0.4, 0.4999)]
        ahead, behind = torch.stack([self.quadrature(*step).mean() for step in steps]).view(2, 2).T

        assert mean_is(torch.stack(gradients), (ahead - behind) / 2e-4, slack=2e-3)
        assert not mean_is(torch.stack(gradients), 1.1 * (ahead - behind) / 2e-4, slack=2e-3)


@pytest.mark.parametrize("value", [0.0, 0.7])
def test_a_captured_albedo_gets_the_gradient_of_every_bounce(value, device):
    albedo = torch.tensor(value, device=device, requires_grad=True)
    scene = wr.Scene([bowl(lambertian(lambda positions: albedo.expand(len(positions))))], [uniform_sky()])

    def gradient(seed):
        return torch.autograd.grad(pixels(scene, INTO_THE_BOWL, device, spp=8, bounces=20, seed=seed).mean(), albedo)[0]

    difference = (in_the_bowl(value + 1e-4) - in_the_bowl(value - 1e-4)) / 2e-4
    assert mean_is(torch.stack([gradient(seed) for seed in range(12)]), difference, 3 * SHELL)


def test_a_black_sky_gets_its_gradient(device):
    texels = torch.zeros(4, 8, 3, device=device, requires_grad=True)
    scene = wr.Scene([floor(lambertian(0.6))], [wr.EnvMap(texels)])

    pixels(scene, spot((1, 0, 3)), device).mean().backward()

    assert texels.grad.sum().item() == pytest.approx(0.6, abs=3e-3)
    assert not texels.grad[3].any()  # Wholly below the horizon


def test_a_squared_error_has_no_mean_gradient_at_the_truth_even_with_one_sample(device):
    albedo = torch.tensor(0.8, device=device, requires_grad=True)
    scene = wr.Scene([bowl(lambertian(albedo))], [uniform_sky()])
    gradients, same_numbers = [], []
    for seed in range(16):
        seen = pixels(scene, INTO_THE_BOWL, device, spp=1, bounces=1, seed=seed)
        gradients.append(torch.autograd.grad((seen - 0.4).square().mean(), albedo)[0])
        same_numbers.append((2 * (seen - 0.4) * seen / albedo).mean())

    assert mean_is(torch.stack(gradients), 0, SHELL)
    assert not mean_is(torch.stack(same_numbers), 0, SHELL)


def test_chunks_change_nothing_and_seeds_change_the_noise(device, monkeypatch):
    scene, camera = wr.Scene([bowl(wr.Disney(0.6))], [uniform_sky()]), spot((0, 0, 4), fov_deg=40, size=5)
    whole = pixels(scene, camera, device, spp=24)
    assert not torch.equal(pixels(scene, camera, device, seed=None), pixels(scene, camera, device, seed=None))

    for size in 10, 100:
        monkeypatch.setitem(paths._PATHS, device.type, size)
        torch.testing.assert_close(pixels(scene, camera, device, spp=24), whole)
