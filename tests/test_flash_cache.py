"""The parts of a flash-cache fit, and its switches."""

import math
from dataclasses import asdict, replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import mean_is
from scipy.interpolate import BSpline
from shapes import runs, spot

import wrender as wr
from wrender.cli import main
from wrender.fitting import fit as fit_module
from wrender.fitting.material_stage import MaterialStage
from wrender.fitting.physical import compare, shading_points
from wrender.fitting.pixels import Batch, TrainingPixels
from wrender.fitting.proposal import Proposal
from wrender.fitting.pyramid import Pyramid
from wrender.fitting.shape import Shape
from wrender.fitting.soft_rays import march_shell
from wrender.fitting.surface_stage import SurfaceStage
from wrender.model.grids import lattice
from wrender.model.options import FlashCacheOptions

RADIUS, CENTRE, WIDTH = 0.3, torch.tensor([0, 0, 0.05]), 0.012


@pytest.fixture(scope="module")
def pixels(photos, device):
    return TrainingPixels(photos, device)


def as_ball(shape):
    points = lattice(shape.solid.bounds, shape.solid.grid.layout.resolutions[0])
    shape.solid.grid.level(0).copy_((RADIUS - (points - CENTRE).norm(dim=-1)).view(-1, 1) / shape.solid.relief)
    shape.allowed.fill_(True)
    shape.prune(WIDTH)
    return shape


def rays_at_ball(device, size=24):
    return wr.Rays(*(x.flatten(0, 1) for x in spot((1, -3, 2), CENTRE, 12, size).to(device).rays()))


@given(st.tuples(*[st.integers(2, 30)] * 3))
def test_the_pyramid_gathers_by_the_transpose_of_what_it_spreads(halves):
    shape = (51, *(2 * n + 1 for n in halves[1:])) if halves[0] < 12 else tuple(2 * n + 1 for n in halves)
    pyramid, gradient, grid = Pyramid(shape), torch.randn(shape), torch.zeros(shape)
    changes = [torch.nn.init.normal_(change).detach().clone() for change in pyramid.changes]

    pyramid.gather(gradient)
    pyramid.spread(grid)

    expected = sum((change * level.grad).sum() for change, level in zip(changes, pyramid.changes, strict=True))
    assert (grid * gradient).sum() == pytest.approx(float(expected), abs=1e-3 * grid.numel() ** 0.5)
    assert not any(change.any() for change in pyramid.changes)


def test_a_coarse_level_moves_the_grid_by_a_quadratic_spline():
    pyramid, grid = Pyramid((49, 49, 49)), torch.zeros(49, 49, 49)
    pyramid.changes[1].data[5, 6, 7] = 1

    pyramid.spread(grid)

    bump = BSpline.basis_element([-1.5, -0.5, 0.5, 1.5], extrapolate=False)
    x, y, z = (torch.tensor(bump(torch.arange(49) / 4 - (i - 0.5))).nan_to_num().float() for i in (5, 6, 7))
    torch.testing.assert_close(grid, x[:, None, None] * y[:, None] * z, atol=1e-4, rtol=0)


class TestSoftRays:
    def check(self, soft, rays):
        """Opacity is the logistic function of the closest approach, and the mean depth is the surface's."""
        offsets = rays.origins - CENTRE.to(rays.origins)
        along = -torch.linalg.vecdot(offsets, rays.directions)
        miss = (offsets.square().sum(1) - along.square()).sqrt()
        depth, inside = soft.mean(soft.distances[:, None])[:, 0], miss < 0.7 * RADIUS
        assert (soft.alpha - torch.sigmoid((RADIUS - miss) / WIDTH)).abs().max() < 0.06
        assert (depth - (along - (RADIUS**2 - miss**2).sqrt()))[inside].mean().abs() < 0.3 * WIDTH

    def test_marched(self, pixels, device):
        shape, rays = as_ball(Shape(pixels).to(device)), rays_at_ball(device)
        self.check(march_shell(shape, WIDTH, rays), rays)

    def test_proposed_once_the_interlevel_loss_has_found_the_surface(self, pixels, device):
        shape, rays = as_ball(Shape(pixels).to(device)), rays_at_ball(device, 16)
        proposal, losses = Proposal(shape.solid.bounds).to(device), []
        optimizer = torch.optim.Adam(proposal.parameters(), 1e-2, fused=True)
        for _ in range(60):
            optimizer.zero_grad()
            losses.append(proposal(shape, WIDTH, rays)[1])
            losses[-1].backward()
            optimizer.step()

        assert losses[-1] < 0.1 * losses[0] and shape.solid.grid.table.grad is None
        self.check(proposal(shape, WIDTH, rays)[0], rays)

    def test_the_distortion_is_the_double_sum(self, pixels, device):
        soft = march_shell(as_ball(Shape(pixels).to(device)), WIDTH, rays_at_ball(device, 8))
        pairs = (soft.rays[:, None] == soft.rays) * (soft.distances[:, None] - soft.distances).abs()
        torch.testing.assert_close(
            soft.distortion(2.0), soft.weights @ pairs @ soft.weights / 2 / 64, rtol=2e-3, atol=0
        )


def stage_two(pixels, device, **options):
    options = FlashCacheOptions(**options)
    return MaterialStage(SurfaceStage(pixels, options), options).to(device)


def test_the_categorical_draw_matches_the_full_sum_and_the_heaviest_sample_does_not(pixels, device):
    stage, rays = stage_two(pixels, device), rays_at_ball(device)
    as_ball(stage.geometry.shape)
    world = stage.world()

    def mean_square_depth(shading):
        stage.geometry.options = replace(stage.options, shading=shading)

        def once(_):
            points = shading_points(stage.geometry, world, rays, WIDTH)
            return points.weights @ stage.geometry.shape.solid.depth(points.positions).square() / WIDTH**2

        return runs(once, 24)

    full = mean_square_depth("all")
    assert mean_is(mean_square_depth("categorical") - full, 0) and not mean_is(mean_square_depth("crossing") - full, 0)


@pytest.mark.parametrize(("mean", "pushed"), [(1.15, False), (0.8, True)])
def test_noise_does_not_push_a_clipped_pixel_that_is_bright_enough(mean, pushed, device):
    def push(tie=0.3):
        level, ones = torch.tensor(mean, device=device, requires_grad=True), torch.ones(4000, 3, device=device)
        renders = level * (0.5 + torch.rand(2, 4000, 3, device=device))
        loss, _ = compare(Batch(*[ones] * 5), renders, mean * ones, tie)
        return -torch.autograd.grad(loss.mean(), level)[0]

    assert (push() > 0.1) if pushed else (push() == 0)
    assert push(tie=0) > 0.05  # Without the cache's word, it is pushed either way.


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "paper", "rays": 256, "pixels": 32, "table_bits": 12},
        {"shading": "all", "joint": 0, "consistency": 0, "unseen": 0, "smoothness": 0, "pixels": 64},
        {"unseen": 1, "light_height": 256, "pixels": 64},
    ],
    ids=["paper", "all off", "others"],
)
def test_each_switch_gives_a_scene_that_covers_the_object(options, photos, device):
    scene = wr.fit(photos, steps=12, device=device, progress=False, **options)
    alpha, true = wr.render(scene, photos.cameras[5], 4).alpha.cpu(), photos.images[5][..., 3]
    assert torch.minimum(alpha, true).sum() > 0.7 * torch.maximum(alpha, true).sum()
    assert len(scene.lights[0].texels) == options.get("light_height", FlashCacheOptions().light_height)


def test_the_command_line_lays_its_options_over_a_preset(blender_folder, tmp_path, monkeypatch):
    given = {}
    monkeypatch.setattr(fit_module, "fit", lambda *_, **options: given.update(options))

    words = [
        "fit",
        str(blender_folder),
        "--out",
        str(tmp_path / "run"),
        "--preset",
        "paper",
        "--flash-cache.lobes",
        "0",
    ]

    assert main(words) == 0
    assert asdict(FlashCacheOptions.of({"preset": "paper", "lobes": 0})).items() <= given.items()
    assert given["fast_directions"] == 64
    with pytest.raises(ValueError, match="preset must be one of default, paper"):
        FlashCacheOptions.of({"preset": "papre"})


def sun(azimuth):
    """A grey sky with a broad lamp at this azimuth."""
    phi = math.pi - math.tau * (torch.arange(32) + 0.5) / 32
    theta = math.pi * (torch.arange(16)[:, None] + 0.5) / 16
    cosine = theta.sin() * (phi - azimuth).cos() * 0.8 + theta.cos() * 0.6
    return wr.EnvMap((0.15 + 12 * (20 * (cosine - 1)).exp())[..., None].repeat(1, 1, 3))


def azimuth_of(texels):
    phi = math.pi - math.tau * (torch.arange(texels.shape[1]) + 0.5) / texels.shape[1]
    energy = texels[: len(texels) // 2].sum((0, 2)).cpu()
    return math.atan2(energy @ phi.sin(), energy @ phi.cos())


@pytest.mark.parametrize("turntable", [False, True], ids=["two lights", "turntable"])
def test_photos_under_changing_light_share_one_material(turntable, device):
    ball, cameras = wr.scenes.sphere(wr.Disney((0.7, 0.4, 0.3), 0.6), radius=0.8), wr.scenes.dome(24, size=32)
    azimuths = [1.0, -2.0] * 12
    if turntable:
        cameras = wr.orbit((0, 0, 0), 4, 24, fov_deg=32, size=32)
        azimuths = [-1.0 + math.tau * view / 24 for view in range(24)]
    shots = [
        wr.scenes.photograph(wr.Scene([ball], [sun(a)]).to(device), [c]) for a, c in zip(azimuths, cameras, strict=True)
    ]
    data = wr.Dataset(cameras, [shot.images[0] for shot in shots], lights=None if turntable else [0, 1] * 12)

    scene = wr.fit(
        data, steps=300 if turntable else 600, device=device, progress=False, turntable=turntable, rays=512, pixels=256
    )

    out = wr.render(scene, cameras[0], 8)
    # Only along the equator: the light's height never changes, so the photos leave the shading from top to bottom open.
    albedo = out.albedo[14:18][out.alpha[14:18] > 0.99][:, 0]
    assert albedo.std() < 0.1 * albedo.mean()
    assert azimuth_of(scene.lights[0].texels) == pytest.approx(azimuths[0], abs=0.3)
