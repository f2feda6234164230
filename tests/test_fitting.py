import math
import signal
from dataclasses import replace

import pytest
import torch
from folders import write_tensoir
from hypothesis import given
from hypothesis import strategies as st
from shapes import lambertian, solid, uniform_sky
from traffic import Traffic

import wrender as wr
from wrender.fitting.material_stage import MaterialStage
from wrender.fitting.pixels import TrainingPixels
from wrender.fitting.radiance_stage import RadianceStage
from wrender.fitting.schedule import Schedule
from wrender.fitting.sketch_stage import SketchStage
from wrender.fitting.stage import Stage
from wrender.fitting.surface_stage import SurfaceStage

NEW_VIEWS = wr.orbit((0, 0, 0), 4, 2, elevation_deg=35, fov_deg=32, size=48)


def moved(data, scale=1.0, shift=0.0, turn=None):
    poses = [camera.to_world.clone() for camera in data.cameras]
    for pose in poses:
        pose[:3, 3] = scale * pose[:3, 3] + shift
    cameras = [replace(c, to_world=p if turn is None else p @ turn) for c, p in zip(data.cameras, poses, strict=True)]
    return wr.Dataset(cameras, data.images)


def test_flash_cache_separates_what_tinting_the_photo_cannot(truth, photos, tmp_path, device):
    root = write_tensoir(tmp_path, truth, photos, NEW_VIEWS)
    test = wr.load_dataset(root, "test")

    report = wr.evaluate(wr.fit(wr.load_dataset(root), steps=700, device=device), test, root / "lights")

    tinted = []
    for photo, (_, relit) in zip(test.images, report.pictures["relit_neon"], strict=True):
        alpha = photo[..., 3:]
        old, new = wr.Layers(photo[..., :3], alpha[..., 0], *[None] * 5).shown("color") + alpha - 1, relit + alpha - 1
        tinted.append(-10 * (old * (old * new).sum((0, 1)) / old.square().sum((0, 1)) - new).square().mean().log10())
    assert report.scores["relit_psnr"] > max(tinted) + 2
    assert report.scores["novel_view_psnr"] > 26 and report.scores["normal_error_deg"] < 8
    assert all(0.6 < scale < 1.5 for scale in report.albedo_scale)  # An unaided relight is neither dark nor tinted.


def test_ngp_works_at_any_scale_and_origin(truth, photos, device):
    scene = wr.fit(moved(photos, 50, 300), "ngp", steps=250, device=device)

    report = wr.evaluate(scene, moved(wr.scenes.photograph(truth, NEW_VIEWS, 64), 50, 300))

    assert report.scores["novel_view_psnr"] > 26 and not scene.has_materials


@pytest.mark.parametrize(
    "distance",
    [
        pytest.param(lambda p: (p - torch.tensor([0.4, -0.2, 0.1])).norm(dim=-1) - 0.07, id="small"),
        pytest.param(lambda p: torch.hypot(p[..., :2].norm(dim=-1) - 0.8, p[..., 2]) - 0.012, id="thin"),
    ],
)
@pytest.mark.parametrize("method", ["ngp", "flash-cache"])
def test_a_fit_does_not_collapse(method, distance, device):
    thing = wr.Scene([solid(distance, lambertian((0.9, 0.9, 0.8)))], [uniform_sky()]).to(device)
    scene = wr.fit(wr.scenes.photograph(thing, wr.scenes.dome(24, size=64)), method, steps=200, device=device)

    ours, true = (wr.render(s, NEW_VIEWS[0].resized(64, 64), spp=64).alpha for s in (scene, thing))

    assert torch.minimum(ours, true).sum() > 0.7 * torch.maximum(ours, true).sum()


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("stage", [SketchStage, SurfaceStage, MaterialStage])
def test_a_fit_that_was_interrupted_and_resumed_equals_an_unbroken_one(stage, photos, tmp_path, monkeypatch):
    options = {"steps": 30, "seed": 3, "device": "cpu"}
    state = torch.get_rng_state()
    unbroken = wr.fit(photos, **options)
    assert torch.equal(state, torch.get_rng_state())

    loss = stage.loss

    def interrupted(self, step, progress):
        if step == 1:
            signal.raise_signal(signal.SIGINT)
        return loss(self, step, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stage, "loss", interrupted)
        wr.fit(photos, out=tmp_path, **options)
    with pytest.raises(FileNotFoundError, match="has not finished"):
        wr.load(tmp_path)
    with pytest.raises(ValueError, match="other photos"):
        wr.fit(moved(photos, 2), out=tmp_path, resume=True, device="cpu")
    wr.fit(photos, out=tmp_path, resume=True, device="cpu")

    torch.testing.assert_close(wr.load(tmp_path, "cpu").state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_a_diverging_fit_stops_and_writes_no_scene(photos, tmp_path, monkeypatch, device):
    loss = RadianceStage.loss
    monkeypatch.setattr(RadianceStage, "loss", lambda *x: (good := loss(*x))._replace(value=good.value * math.nan))

    with pytest.raises(FloatingPointError, match="diverged"):
        wr.fit(photos, "ngp", steps=3, out=tmp_path, device=device)
    assert not list(tmp_path.iterdir())


@given(st.floats(0.5, 30), st.floats(0, 10), st.floats(0.01, 0.2))
def test_a_timed_schedule_ends_on_time_however_long_the_start_took(minutes, start, step):
    schedule, now, seen = Schedule.of(minutes, None), start, []
    for end in 0.6, 1.0:
        while schedule.progress < 1:
            seen.append(schedule.progress)
            now += step
            schedule.advance(now, end, reserve=0)
        schedule.next_stage()

    assert seen[:2] == [0, 0] and now == pytest.approx(60 * minutes, abs=1.01 * step)


def test_what_a_stage_cannot_use_of_its_share_goes_to_the_next():
    schedule, ends = Schedule.of(None, 100), []
    for end, most in (0.5, 10), (1.0, math.inf):
        while schedule.progress < 1:
            schedule.advance(0, end, reserve=0, most_steps=most)
        ends.append(schedule.steps)
        schedule.next_stage()

    assert ends == [10, 100]


def test_the_hull_bounds_the_object_closely(photos, device):
    low, high = TrainingPixels(photos, device).hull.bounds
    assert all(0 <= a - b < 0.45 for a, b in zip([-1, -1, -0.45, *high], [*low, 1, 1, 0.62], strict=True))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: wr.Dataset(data.cameras, [0 * image for image in data.images]), "fully transparent"),
        (lambda data: moved(data, turn=torch.diag(torch.tensor([1.0, -1, -1, 1]))), "face away"),
        (lambda data: moved(data, scale=0.0), "two positions"),
        (lambda data: wr.Dataset(data.cameras, [data.images[0] * math.nan, *data.images[1:]]), r"images\[0\].*NaN"),
        (lambda data: wr.Dataset(data.cameras, [0 * data.images[0], *data.images[1:]]), r"images\[0\].*transparent"),
    ],
)
def test_photos_that_cannot_be_fitted_are_refused(spoil, message, photos):
    with pytest.raises(ValueError, match=message):
        wr.fit(spoil(photos), steps=1)


@pytest.mark.parametrize(
    ("method", "waits"), [("ngp", {"radiance": 2}), ("flash-cache", {"sketch": 1, "materials": 4})]
)
def test_a_step_waits_for_the_device_only_to_learn_its_numbers_of_samples(method, waits, photos, monkeypatch):
    """One of the last stage's four is a seed from the CPU's generator."""
    found, backward = {}, Stage.backward

    def counted(stage, step, progress):
        with Traffic() as traffic:
            loss = backward(stage, step, progress)
        found[stage.title] = traffic.counts["waits"]
        return loss

    monkeypatch.setattr(Stage, "backward", counted)
    monkeypatch.setattr("wrender.ops.compositing.require", lambda *_: None)  # On CUDA it is an assertion.
    wr.fit(wr.Dataset(photos.cameras[::4], photos.images[::4]), method, steps=8, device="cpu", progress=False)

    assert waits.items() <= found.items()


def test_thinning_faint_samples_keeps_a_rays_colour(photos):
    glow = RadianceStage(TrainingPixels(photos, torch.device("cpu"))).glow.requires_grad_(False)
    glow.radiance.grid.table.normal_(0, 0.2)
    origins, directions = (x[24, 20:28].repeat_interleave(500, 0) for x in photos.cameras[0].to("cpu").rays())
    samples, weights = glow.march(origins, directions)
    features = glow.radiance.mean_features(samples.positions, weights, samples.offsets)
    full = glow.radiance.srgb(features, glow.radiance.normals(features), directions)

    change = (glow.srgb(samples, weights, directions) - full).view(8, -1, 3)

    assert change.std() > 1e-3 and change.mean(1).abs().max() < 0.01
