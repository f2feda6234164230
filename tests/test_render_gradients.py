"""Gradients of `render` against finite differences, and those that it refuses."""

import pytest
import torch
from oracles import gradcheck, mean_is
from shapes import BOX, floor, lambertian, ray_down, runs, slab, spot, square, uniform_sky
from torch import nn

import wrender as wr
from wrender.model.grids import lattice
from wrender.transport import camera_gradients

SKY = torch.linspace(0.2, 2, 4 * 8 * 3).view(3, 8, 4).permute(2, 1, 0)


def camera_at(eye, size=8, fov_deg=40):
    return wr.Camera.look_at(eye, (0, 0, 0), fov_deg=fov_deg, width=size, height=size)


@pytest.mark.parametrize("material", [wr.Medium(0.3, 0.4), wr.Disney(0.3, 0.8)], ids=["medium", "soft surface"])
def test_each_cell_of_a_grid_gets_its_own_gradient(material, device):
    density = (
        6 - 3 * lattice((torch.full((3,), -1.0), torch.ones(3)), [2, 3, 2]).norm(dim=-1) + 0.3 * torch.rand(3, 4, 3)
    ).to(device)
    objects = [wr.Volume(density, (-1, 1), material), square(lambertian(0.7), -1.1)]
    scene, camera = wr.Scene(objects, [wr.EnvMap(SKY)]).to(device), camera_at((1, -4, 2), 4)
    weights = torch.linspace(-1, 2, 16, device=device).view(4, 4, 1)

    report = wr.check_gradients(
        lambda _: (wr.render(scene, camera, 1024, 2).rgb * weights).sum(), density, step=0.1, tolerance=0.1, max_runs=32
    )

    assert report.verdict != "fail" and report.comparisons[1].verdict == "pass", report


def test_a_marched_scene_passes_torchs_gradcheck_for_density_colour_light_and_rays(rand):
    def picture(density, color, texels, eye):
        scene = wr.Scene([wr.Volume(density, (-1, 1), color=color)], [wr.EnvMap(texels)])
        return wr.render(scene, wr.Camera.look_at(eye, (0, 0, 0), fov_deg=9 * eye[0], width=2, height=2))[:4]

    gradcheck(picture, 0.5 + rand(2, 3, 2), rand(2, 2, 2, 3), rand(2, 2, 3), 3 + rand(3))


def test_a_traced_scene_runs_in_double_precision(device):
    albedo = torch.tensor(0.5, dtype=torch.float64, device=device, requires_grad=True)
    scene = wr.Scene([square(lambertian(albedo))], [wr.PointLight((0, 0, 1), torch.pi)]).to(device, torch.float64)

    color = wr.render(scene, ray_down(1), spp=1).rgb.mean()

    assert color.dtype == torch.float64
    assert torch.autograd.grad(color, albedo)[0].item() == pytest.approx(1, abs=1e-3)


class TestCameraGradients:
    """Central differences of many samples are the truth here. They are good to about one percent."""

    def compare(self, scene, device, layer="rgb", spp=1024):
        weights = torch.linspace(0, 1, 8, device=device)
        weights, scene = (weights[:, None] + 2 * weights.square()).view(8, 8, 1), scene.to(device)
        move = torch.tensor([1.0, 0.6, -0.4], device=device)

        def total(x, seed, spp):
            pose = camera_at((0.5, -3.2, 2)).to_world.to(device) + torch.nn.functional.pad(
                x * move[:, None], (3, 0, 0, 1)
            )
            out = wr.render(scene, wr.Camera.from_fov(pose, 40, 8, 8), spp, 2, seed)
            return (getattr(out, layer).view(8, 8, -1) * weights).mean()

        x = torch.zeros((), device=device, requires_grad=True)
        gradients = runs(lambda seed: torch.autograd.grad(total(x, seed, spp), x)[0], 8)
        return gradients, (total(0.03, 0, 8192) - total(-0.03, 0, 8192)).item() / 0.06

    def agrees(self, scene, device, **options):
        gradients, truth = self.compare(scene, device, **options)
        assert gradients.std() < 0.1 * abs(truth), "the test could not tell"
        return mean_is(gradients, truth, slack=0.02 * abs(truth))

    @pytest.mark.parametrize("layer", ["rgb", "alpha"])
    def test_a_box_of_smoke_whose_edges_are_sharp(self, layer, device):
        box = wr.Volume(torch.full((2, 2, 2), 2.0), (-0.7, 0.7), wr.Medium(0.2, 0.5))
        assert self.agrees(wr.Scene([box], [wr.EnvMap(SKY)]), device, layer=layer)

    def test_a_camera_inside_the_smoke(self, device):
        fog = wr.Volume(torch.linspace(0.05, 0.3, 8).view(2, 2, 2), (-3.5, 3.5), wr.Medium(0.02))
        assert self.agrees(wr.Scene([fog], [uniform_sky()]), device)

    def test_a_fitted_shell_with_patterns_that_jump(self, device):
        assert self.agrees(wr.scenes.still_life(48).relit([wr.EnvMap(SKY)]), device)

    def test_a_colour_that_depends_on_the_direction(self, device):
        glow = wr.Volume(torch.full((2, 2, 2), 0.3), (-4, 4), color=lambda p, d: (3 * d).exp() * (p.sum(-1, True) > 0))
        assert self.agrees(wr.Scene([glow, slab(0.0, material=wr.Medium(0.0))]), device)

    def test_leaving_out_the_lines_between_pixels_is_rejected(self, device, monkeypatch):
        add = camera_gradients._add_gradient
        monkeypatch.setattr(camera_gradients, "_add_gradient", lambda *a: None if a[-1] is not None else add(*a))
        box = wr.Volume(torch.full((2, 2, 2), 2.0), (-0.7, 0.7), wr.Medium(0.2, 0.5))
        gradients, truth = self.compare(wr.Scene([box], [wr.EnvMap(SKY)]), device)
        assert not mean_is(gradients, truth, slack=0.02 * abs(truth))


def test_a_network_behind_a_material_gets_its_gradient_beside_a_texture(device):
    network = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid()).to(device)
    roughness = (0.5 + 0.2 * torch.rand(2, 2)).to(device)
    scene = wr.Scene([wr.scenes.torus(wr.Disney(network, roughness, 1.0), segments=12)], [wr.EnvMap(SKY)]).to(device)
    camera = camera_at((0, -2, 2), 6)

    report = wr.check_gradients(
        lambda *_: wr.render(scene, camera, 1024, 3).rgb,
        network[0].bias,
        roughness,
        step=0.1,
        tolerance=0.1,
        max_runs=16,
    )

    assert report.verdict != "fail" and [c.verdict for c in report.comparisons[1::3]] == ["pass"] * 2, report


def test_a_squared_error_gives_the_background_no_mean_gradient_at_the_truth(device):
    background = torch.tensor(1.0, device=device, requires_grad=True)
    scene = wr.Scene([slab(torch.tensor(2.0).log(), material=wr.Medium(0.0))]).to(device)

    def gradient(seed):
        error = wr.render(scene, ray_down(), spp=1, seed=seed, background=background).rgb - 0.5
        return torch.autograd.grad(error.square().mean(), background)[0]

    assert mean_is(runs(gradient), 0) and not mean_is(runs(gradient), 0.5)


def test_a_squared_error_gives_a_density_no_mean_gradient_at_the_truth(device):
    density = torch.tensor(2.0, device=device).log().requires_grad_()

    def gradient(seed):
        scene = wr.Scene([slab(density, material=wr.Medium(0.0))], [uniform_sky()]).to(device)
        return torch.autograd.grad((wr.render(scene, ray_down(), spp=1, seed=seed).rgb - 0.5).square().mean(), density)[
            0
        ]

    assert mean_is(runs(gradient), 0) and not mean_is(runs(gradient), -0.5)


def wanting(*numbers):
    return torch.tensor(numbers, requires_grad=True)


def flat_with(name):
    flat = square(lambertian(0.5))
    parts = {"vertices": flat.vertices, "uv": flat.uv, "normals": torch.ones(4, 3)}
    parts[name].requires_grad_()
    return wr.Scene([wr.Mesh(faces=flat.faces, material=flat.material, **parts)])


@pytest.mark.parametrize(
    ("scene", "view", "message"),
    [
        (lambda: flat_with("vertices"), ray_down, "vertices .*silhouette.*wr.Volume"),
        (lambda: flat_with("uv"), ray_down, "uv .*callable"),
        (lambda: flat_with("normals"), ray_down, "normals .*normal_map"),
        (lambda: wr.Scene([square(lambertian(1))]), lambda: spot(wanting(0.0, 0, 3)), "camera .*silhouette.*wr.Volume"),
        (
            lambda: wr.Scene([square(lambertian(1))], [wr.PointLight(wanting(0.0, 0, 3), 1)]),
            ray_down,
            "point light's position .*shadow edge",
        ),
        (lambda: wr.Scene([floor(lambertian(1))]), lambda: (wanting(0.0, 0, 3), -torch.eye(3)[2]), "rays .*Camera"),
        (lambda: wr.Scene([floor(lambertian(1))]).requires_grad_(), ray_down, "fitted density .*callable"),
    ],
)
def test_a_gradient_that_would_be_partial_is_an_error_that_says_what_to_use(scene, view, message):
    with pytest.raises(NotImplementedError, match=message):
        wr.render(scene(), view(), spp=1)
    with torch.no_grad():
        assert wr.render(scene(), view(), spp=1).alpha.min() == 1


def test_a_fitted_density_has_a_gradient_through_the_callable_that_the_error_suggests(device):
    density = floor(lambertian(1)).density.to(device).requires_grad_()
    volume = wr.Volume(lambda x: density(x), density.bounds, lambertian(0.0), resolution=8)

    out = wr.render(wr.Scene([volume], [uniform_sky()]).to(device), camera_at((0, -4, 0.1)))

    assert torch.autograd.grad(out.alpha.sum(), density.grid.table)[0].sum() > 0


@pytest.mark.parametrize(
    "objects",
    [
        lambda x: [square(lambertian(x))],
        lambda x: [square(lambertian(lambda p: x * torch.ones_like(p)))],
        lambda x: [wr.Volume(x.expand(2, 2, 2), BOX, color=1.0)],
    ],
)
def test_a_second_derivative_is_an_error(objects):
    x = torch.tensor(0.5, requires_grad=True)
    loss = wr.render(wr.Scene(objects(x), [uniform_sky()]), ray_down(4)).rgb.square().sum()
    with pytest.raises(RuntimeError, match="differentiated only once"):
        torch.autograd.grad(loss, x, create_graph=True)


def test_forward_mode_is_an_error():
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        wr.render(wr.Scene([square(lambertian(0.5))]), ray_down(1))


def test_layers_that_show_nothing_have_no_gradient(device):
    density = torch.zeros(2, 2, 2, device=device, requires_grad=True)
    out = wr.render(wr.Scene([wr.Volume(density, BOX, lambertian(0.5))]), ray_down(8))
    assert not torch.autograd.grad(sum(layer.sum() for layer in out[2:]), density)[0].any()
