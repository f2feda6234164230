"""The classic NeRF as a fit, a scene and a command."""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from folders import write_blender
from oracles import gradcheck
from PIL import Image
from torch.nn.utils import parameters_to_vector

import wrender as wr
from wrender.cli import main
from wrender.fitting.all_pixels import AllPixels
from wrender.fitting.nerf_framing import framing
from wrender.fitting.nerf_stage import NeRFStage
from wrender.io.color import over_white
from wrender.model.nerf_options import NeRFFitOptions

TINY = {"width": 16, "depth": 3, "head_width": 8, "temporal_width": 8, "coarse_samples": 8, "importance_samples": 8}
WORDS = [word for name, x in (TINY | {"rays": 32}).items() for word in (f"--nerf.{name.replace('_', '-')}", x)]
VARIANTS = [
    {},
    {"background": "random", "single_jitter": True, "spacing": "disparity", "gradient_scaling": True, "near": 0.2},
    {"background": "last-sample", "contraction": "linf", "spacing": "piecewise", "temporal": True},
    {"background": "black", "contraction": "l2", "integrated": True, "include_original": False},
]


@pytest.fixture(scope="module")
def moving():
    """Two moments, at which the ball is in different places."""
    return wr.scenes.film((x.at(i % 2) for i, x in enumerate(wr.scenes.dome(24, size=16))), spp=2)


@pytest.fixture
def fit(moving, device):
    def call(data=moving, **options):
        return wr.fit(data, "nerf", device=device, **TINY | {"rays": 32, "progress": False} | options)

    return call


def weights(scene):
    return parameters_to_vector(scene.parameters())


def test_it_learns_and_the_temporal_model_beats_the_still_one(fit, moving):
    test = wr.scenes.film(x.at(i % 2) for i, x in enumerate(wr.orbit((0, 0, 0), 4, 4, fov_deg=32, size=16)))
    sizes = {"width": 32, "temporal_width": 32, "rays": 128, "coarse_samples": 12, "near": 2.8, "far": 5.2}
    waves = {"position_bands": 2, "position_exponent": 0.5, "direction_bands": 0, "time_bands": 0}
    scenes = (fit(steps=500, learning_rate=0.015, temporal=x, **sizes, **waves) for x in (False, True))
    still, temporal = (wr.evaluate(scene, test).scores for scene in scenes)

    # A white picture scores 8 dB.
    assert still["fine_psnr"] > 15 and still["coarse_psnr"] > 15 and temporal["fine_psnr"] > still["fine_psnr"] + 3


@pytest.mark.parametrize("options", VARIANTS)
def test_a_fit_resumes_exactly_and_its_file_shows_what_the_model_trains(options, fit, moving, tmp_path, device):
    fit(steps=4, out=tmp_path, **options)
    resumed = fit(steps=8, out=tmp_path, resume=True, progress=True, **options)  # RAdam changes its rule at step 6.
    unbroken = fit(steps=8, **options)
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0 if device.type == "cpu" else 1e-4, rtol=0)

    rays = AllPixels(wr.Dataset(moving.cameras[3:4], moving.images[3:4]), device).draw(50)
    pixels = moving.cameras[3].to(device).project(rays.origins + rays.directions)[0].long()
    trained = resumed.nerf(rays.origins, rays.directions, times=rays.times, radii=rays.radii).fine
    out = wr.render(wr.load(tmp_path, device), moving.cameras[3], background=0)
    shown = over_white(out.rgb, out.alpha) - (1 - out.alpha[..., None]) * ("background" in options)
    # Rounding a float32 ray moves the finest waves by a thousandth of a turn.
    torch.testing.assert_close(shown[pixels[:, 1], pixels[:, 0]], trained.color, atol=1e-3, rtol=0)


def test_drawn_pixels_are_those_of_photos_of_any_size(device):
    cameras = [
        x.resized(*size).at(i) for i, (x, size) in enumerate(zip(wr.scenes.dome(2), [(3, 2), (2, 5)], strict=True))
    ]
    images = [F.pad(torch.rand(x.height, x.width, 3), (0, 1), value=1) for x in cameras]
    batch = AllPixels(wr.Dataset(cameras, images), device).draw(400)

    assert len(batch.photo.unique(dim=0)) == 16
    for origin, direction, time, _, photo in zip(*(x[:40].cpu() for x in batch), strict=True):
        column, row = cameras[int(time)].project(origin + direction)[0].long()
        pixel = images[int(time)][row, column]
        torch.testing.assert_close(photo[:3], over_white(pixel[:3], pixel[3]), atol=5e-4, rtol=0)  # Half precision


def gradient_of(stage, batch, u):
    stage.zero_grad()
    stage.backward_rays(batch, u)
    return parameters_to_vector(x.grad for x in stage.parameters())


def test_chunks_and_bfloat16_keep_the_gradient_of_the_weighted_loss(moving, device, monkeypatch):
    options = NeRFFitOptions(**TINY, coarse_weight=0.25, fine_weight=2, precision="float32")
    stage = NeRFStage(AllPixels(moving, device), options).to(device)
    batch, u = stage.pixels.draw(100), stage.model.jitter(100)
    target = torch.lerp(torch.ones_like(batch.origins), batch.photo[:, :3], batch.photo[:, 3:])
    coarse, fine = (F.mse_loss(out.color, target) for out in stage.model(batch.origins, batch.directions, u))
    whole = parameters_to_vector(torch.autograd.grad(0.25 * coarse + 2 * fine, list(stage.parameters())))
    monkeypatch.setattr(wr.NeRF, "chunk_size", 30)

    torch.testing.assert_close(gradient_of(stage, batch, u), whole)
    stage.halved = True
    assert 0 < (gradient_of(stage, batch, u) - whole).norm() < 0.02 * whole.norm()  # A few roundings of 2⁻⁸


def test_blender_synthetic_gets_the_classic_frame():
    found = framing(torch.stack([x.to_world for x in wr.scenes.dome(20, distance=4.031)]), None, None)
    assert [found[name] for name in ("centre", "unit", "near", "far")] == [[0, 0, 0], 1, 2, 6]


def test_a_larger_world_elsewhere_gives_the_same_pictures(fit, moving):
    def moved(camera):
        pose = camera.to_world.clone()
        pose[:3, 3] = 8 * pose[:3, 3] + torch.tensor([16, -8, 4])
        return wr.Camera(pose, camera.intrinsics, camera.width, camera.height)

    far = wr.Dataset([moved(x) for x in moving.cameras], moving.images)
    options = {"steps": 10, "learning_rate": 0.05, "position_exponent": 2, "precision": "float32"}
    here, there = (wr.render(fit(data, **options), data.cameras[0]) for data in (moving, far))
    torch.testing.assert_close((there.rgb, there.depth / 8), (here.rgb, here.depth), atol=1e-3, rtol=0)


@pytest.fixture
def ground(device):
    """A NeRF whose weights are set to be opaque below z = 0, and of the sRGB value one half."""
    options = {"width": 1, "depth": 1, "position_bands": 0, "coarse_samples": 32, "importance_samples": 64}
    model = wr.NeRF(distances=(4, 4), **options).requires_grad_(False)
    for field in model.coarse, model.fine:
        for parameter in field.parameters():
            parameter.zero_()
        field.trunk[0].weight[0, 2], field.to_density.weight[0], field.to_density.bias[0] = -1, 1e5, -30
    return wr.Scene([model], [wr.EnvMap(torch.full((2, 4, 3), 3.0))]).to(device)


@pytest.mark.parametrize("height", [1.0, 4.0, 20.0])
def test_a_known_field_has_its_layers_from_any_distance(ground, height, device):
    with torch.inference_mode():
        out = wr.render(ground, wr.Rays(torch.tensor([0, 0, height]), torch.tensor([[0.0, 0, -1], [0, 0, 1]])))

    assert out.alpha.tolist() == pytest.approx([1, 0], abs=1e-5)
    assert out.rgb[:, 0].tolist() == pytest.approx([0.21404, 3], abs=1e-4)
    # The coarse pass misses a surface that lies behind an interval's midpoint, so by up to half an interval.
    assert 0 <= out.depth[0].item() - height < 2 / 32 and out.normal[0].tolist() == [0, 0, 1]


def test_each_camera_of_a_batch_has_its_own_time(device):
    scene = wr.Scene([wr.NeRF(temporal=True, **TINY).requires_grad_(False)]).to(device)
    cameras = [wr.scenes.dome(1, size=3)[0].at(time) for time in (0.1, 0.6)]
    first, second = (wr.render(scene, camera).rgb for camera in cameras)

    torch.testing.assert_close(wr.render(scene, cameras).rgb, torch.stack([first, second]))
    assert (first - second).abs().max() > 1e-4
    assert wr.render(scene, cameras, spp=3).rgb.shape == (2, 3, 3, 3) and wr.render(scene, []).rgb.numel() == 0


def test_render_has_the_fine_gradient_and_refuses_what_moves_samples(device, monkeypatch):
    model, camera = wr.NeRF(**TINY).to(device, torch.float64), wr.scenes.dome(1, size=2)[0]
    with pytest.raises(NotImplementedError, match=r"nerf\.coarse.*call the NeRF itself"):
        wr.render(wr.Scene([model]), camera)
    model.requires_grad_(False)
    del model.fine.to_density.bias
    monkeypatch.setattr(wr.NeRF, "chunk_size", 3)

    def picture(bias):
        model.fine.to_density.register_buffer("bias", bias)
        out = wr.render(wr.Scene([model]), camera, background=0.3)
        return torch.cat([x.flatten() for x in out[:4]])

    gradcheck(picture, torch.zeros(1, dtype=torch.float64, device=device))
    camera.to_world.requires_grad_()
    with pytest.raises(NotImplementedError, match="camera requires a gradient"):
        wr.render(wr.Scene([model]), camera)


def test_a_nerf_of_format_2_still_shows_what_it_showed(device):
    file = Path(__file__).parent / "released" / "nerf-2.safetensors"
    out = wr.render(wr.load(file, device), [wr.scenes.dome(3, size=16)[1].at(time) for time in (0, 1)], background=0)
    layers = torch.cat([out.rgb, out.alpha[..., None] * out.normal]).flatten(0, 1)
    assert (layers.cpu() - wr.read_image(file.with_suffix(".exr"))).abs().mean() < 1e-4


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"width": 0}, "width must be a whole number from 1"),
        ({"rays": 2.5}, "rays must be a whole number"),
        ({"near": 7}, "near must be less than far"),
        ({"far": float("nan")}, "far must be a finite number"),
        ({"near": 0, "spacing": "log"}, "near must be above 0"),
        ({"background": "green"}, "background must be one of white"),
        ({"temporal": True, "integrated": True}, "not both"),
        ({"coarse_weight": 0, "fine_weight": 0}, "must be above 0"),
        ({"widht": 3}, "widht is not an option"),
        ({"resume": True, "overwrite": False, "rays": 16}, "was fitted with rays 32"),
    ],
)
def test_a_bad_option_is_named_and_spares_the_old_run(options, problem, fit, tmp_path):
    (tmp_path / "scene.safetensors").touch()
    if "resume" in options:
        fit(steps=1, out=tmp_path, overwrite=True)
    with pytest.raises((ValueError, TypeError), match=problem):
        fit(**{"steps": 1, "out": tmp_path, "overwrite": True} | options)
    assert (tmp_path / "scene.safetensors").exists()


def test_what_a_nerf_cannot_do_is_refused(fit, moving, ground):
    one = wr.Dataset(moving.cameras[:1], moving.images[:1])
    with pytest.raises(ValueError, match="near and far must be given"):
        fit(one, steps=1)
    assert fit(one, steps=1, near=1, far=5).nerf.far == 5
    with pytest.raises(ValueError, match="different times"):
        fit(one, steps=1, temporal=True)
    with pytest.raises(TypeError, match="width is not an option of method ngp"):
        wr.fit(one, "ngp", width=3)
    with pytest.raises(ValueError, match="only object"):
        wr.Scene([ground.nerf, *wr.scenes.hopping_ball(0).objects])


def with_times(folder, times):
    for file in folder.glob("transforms_*.json"):
        content = json.loads(file.read_text())
        for frame, time in zip(content["frames"], times, strict=False):
            frame["time"] = time
        file.write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(("times", "problem"), [([0.5], "frame 1: 'time' is missing"), (["noon"], "frame 0: 'time'")])
def test_a_bad_time_is_named_with_its_frame(times, problem, moving, tmp_path):
    with pytest.raises(ValueError, match=f"transforms_train.json, {problem}"):
        wr.load_dataset(with_times(write_blender(tmp_path, moving), times))


def test_the_commands_fit_render_and_score_it(moving, tmp_path, device, capsys):
    def wrender(*words):
        return main([*map(str, words), "--device", str(device)])

    data, run = with_times(write_blender(tmp_path / "data", moving), [0.25, 1] * 12), tmp_path / "run"
    assert wrender("fit", data, "--out", run, *WORDS) == 1 and "need --method nerf" in capsys.readouterr().err
    assert wrender("fit", data, "--out", run, "--method", "nerf", "--minutes", 1e-5, "--nerf.temporal", *WORDS) == 0
    said = capsys.readouterr().err
    assert "1,000,000 would take" in said and "--method ngp" in said and "step 1, " in said and "step 2" not in said

    assert "does not learn motion" in said

    scene, test = wr.load(run, device), wr.load_dataset(data, "test", downscale=1.1)
    assert [camera.time for camera in test.cameras] == [0.25, 1]
    shots = "render", run, "--out", tmp_path, "--format", "exr"
    for words, time in ((), 0.25), (("--time", 0.6), 0.6):
        assert wrender(*shots, "--data", data, "--downscale", 1, *words) == 0
        expected = wr.render(scene, wr.load_dataset(data, "test").cameras[0].at(time), background=0).rgb
        torch.testing.assert_close(wr.read_image(tmp_path / "color_0000.exr")[..., :3], expected.cpu())
    assert wrender(*shots, "--frames", 1, "--size", 8) == 0

    assert wrender("eval", run, data, "--lpips") == 0 and "No LPIPS: it needs 32 pixels" in capsys.readouterr().out
    scores, test = json.loads((run / "eval.json").read_text()), wr.load_dataset(data, "test")
    for index, name in enumerate(["coarse_psnr", "fine_psnr"]):
        expected = 0
        for camera, photo in zip(test.cameras, test.images, strict=True):
            out = scene.nerf(*camera.to(device).rays(), times=torch.tensor(camera.time, device=device))[index]
            expected += -5 * F.mse_loss(out.color.cpu(), over_white(photo[..., :3], photo[..., 3])).log10().item()
        assert scores[name] == pytest.approx(expected, abs=1e-3)


def test_lpips_is_scored_or_its_absence_explained(ground, monkeypatch):
    """With a stand-in for TorchMetrics, since a test downloads nothing."""
    data = wr.Dataset(
        [wr.Camera.look_at((0, 0, 4), (0, 0, 0), (0, 1, 0), width=32, height=32)], [torch.ones(32, 32, 4)]
    )

    def evaluate(metric):
        module = metric and SimpleNamespace(LearnedPerceptualImagePatchSimilarity=metric)
        monkeypatch.setitem(sys.modules, "torchmetrics.image.lpip", module)
        return wr.evaluate(ground, data, lpips=True)

    def offline(**_):
        raise OSError("no route")

    def channels_first(net_type, normalize):
        return lambda a, b: (a - b).abs().mean() if normalize and a.shape == (1, 3, 32, 32) else None

    assert evaluate(channels_first).scores["novel_view_lpips"] == pytest.approx(0.5, abs=1e-4)
    for metric, reason in (None, "install its extra"), (offline, "weights could not be loaded (OSError: no route)"):
        report = evaluate(metric)
        assert reason in str(report) and "novel_view_lpips" not in report.scores
        assert report.scores["fine_psnr"] == pytest.approx(6.02, abs=0.01)


def test_a_nerf_trained_over_black_is_scored_over_black(ground, device):
    model = wr.NeRF(**ground.nerf.config() | {"background": "black"}).requires_grad_(False)
    model.load_state_dict(ground.nerf.state_dict())
    model.fine.to_color.bias.fill_(-30)
    data = wr.Dataset([wr.Camera.look_at((0, 1, 4), (0, 0, 0), width=12, height=12)], [torch.zeros(12, 12, 4)])
    assert wr.evaluate(wr.Scene([model]).to(device), data).scores["fine_psnr"] > 60


def test_the_example_runs(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "classic_nerf.py"))
    example["main"](tmp_path / "nerf.png", steps=2, size=6)
    assert Image.open(tmp_path / "nerf.png").size == (1100, 400)
