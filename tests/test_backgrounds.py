"""Fits of photos with a background. The photos are traced here in closed form, without wrender's renderer."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
import trimesh
from scipy.spatial.transform import Rotation

import wrender as wr
from wrender.fitting.capture_stage import CaptureStage
from wrender.fitting.framing import Framing, estimate_up
from wrender.fitting.surface_stage import SurfaceStage
from wrender.viewing.upright import Upright

# A unit ball floats in a round room, and all that is then scaled, turned and moved.
SCALE, CENTRE, ROOM, SIZE = 37.0, torch.tensor([500.0, -120, 260]), 9.0, 40
TURN = torch.from_numpy(Rotation.from_euler("xyz", [115, 20, -35], degrees=True).as_matrix()).float()


def placed(camera):
    pose = camera.to_world.clone()
    pose[:3] = TURN @ pose[:3]
    pose[:3, 3] = CENTRE + SCALE * pose[:3, 3]
    return replace(camera, to_world=pose)


def traced(camera):
    """The photo, where it shows the ball, and the distance to that in the world's units."""
    origins, directions = camera.rays()
    origins, directions = (origins - CENTRE) @ TURN / SCALE, directions @ TURN
    middle = -torch.linalg.vecdot(origins, directions)
    miss = origins.square().sum(-1) - middle**2
    ball = miss < 1
    distance = torch.where(ball, middle - (1 - miss).sqrt(), middle + (ROOM**2 - miss).sqrt())
    points = F.normalize(origins + distance[..., None] * directions, dim=-1)
    waves = (points @ torch.tensor([[5.0, -4, 1], [2, 6, -5], [-4, 3, 6]])).sin()
    color = torch.where(ball[..., None], 0.4 + 0.3 * waves, 0.2 + 0.15 * waves.flip(-1))
    return F.pad(color, (0, 1), value=1.0), ball, SCALE * distance


def capture(cameras):
    cameras = [placed(camera) for camera in cameras]
    return wr.Dataset(cameras, [traced(camera)[0] for camera in cameras])


def facing_forward(shifts):
    return capture(wr.Camera.look_at((x, -4, z), (x, 0, z), fov_deg=45, width=SIZE, height=SIZE) for x, z in shifts)


DOME = wr.scenes.dome(99, size=SIZE, fov_deg=50)
CIRCLING, BETWEEN = capture(x for view, x in enumerate(DOME) if view % 33 != 16), capture(DOME[16::33])
FORWARD = facing_forward(torch.cartesian_prod(torch.linspace(-1, 1, 5), torch.linspace(-0.6, 0.6, 3)).tolist())
GAINS = (0.2 * torch.randn(len(CIRCLING), 3, generator=torch.Generator().manual_seed(0))).exp()


@pytest.fixture(scope="module")
def circled(device):
    """The fit of unevenly exposed photos, and its stage."""
    images = [image * F.pad(gain, (0, 1), value=1.0) for image, gain in zip(CIRCLING.images, GAINS, strict=True)]
    stages, finish = [], CaptureStage.finish
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CaptureStage, "finish", lambda stage: stages.append(stage) or finish(stage))
        data = replace(CIRCLING, images=images)
        return wr.fit(data, "ngp", steps=250, uneven_exposure=True, device=device, progress=False), stages[-1]


def test_a_circling_capture_is_fitted_with_its_background(circled):
    assert wr.evaluate(circled[0], BETWEEN).scores["novel_view_psnr"] > 24
    out, (_, ball, distance) = wr.render(circled[0], BETWEEN.cameras[1], background=0), traced(BETWEEN.cameras[1])
    rays = BETWEEN.cameras[1].to(out.alpha.device).rays()
    surface = wr.ops.free_flight(circled[0].objects[0].field(), *rays, out.alpha.new_tensor(0.5))
    assert out.alpha.min() > 0.99 and (surface.cpu() - distance)[ball].abs().median() < 0.15 * SCALE


def test_each_photos_exposure_and_white_balance_are_found(circled):
    found, true = (logs - logs.mean(0) for logs in (circled[1].exposure.logs.cpu(), GAINS.log()))
    assert (found - true).std() < 0.4 * true.std()


def test_a_forward_facing_capture_with_parallel_axes_is_fitted(device):
    assert (Framing.of(FORWARD).focus - CENTRE).norm() < 1.1 * SCALE
    scene = wr.fit(FORWARD, "ngp", steps=120, device=device, progress=False)
    assert wr.evaluate(scene, facing_forward([(0.25, 0.3), (-0.7, -0.2)])).scores["novel_view_psnr"] > 24


def test_the_up_axis_and_the_box_are_saved_and_frame_the_object(circled, tmp_path):
    circled[0].save(tmp_path / "scene.safetensors")
    upright = Upright.of(wr.load(tmp_path / "scene.safetensors"))
    torch.testing.assert_close(upright.axes[:, 2], TURN[:, 2], atol=0.01, rtol=0)
    assert (upright.centre - CENTRE).norm() < 0.01 * SCALE and SCALE < upright.radius < 2 * SCALE
    torch.testing.assert_close(torch.tensor(estimate_up(FORWARD.cameras)), TURN[:, 2])
    assert estimate_up(DOME) == (0, 0, 1)


@pytest.mark.parametrize("upright", [False, True])
def test_export_leaves_the_surroundings_out(circled, upright, tmp_path):
    wr.export_glb(circled[0], tmp_path / "a.glb", triangles=300, texture_size=64, resolution=32, upright=upright)
    x, y, z = torch.tensor(trimesh.load(tmp_path / "a.glb", force="mesh").vertices).float().T
    if upright:
        assert y.mean() == pytest.approx(CENTRE @ TURN[:, 2], abs=0.5 * SCALE)
    else:
        radii = (torch.stack([x, -z, y], dim=1) - CENTRE).norm(dim=1) / SCALE
        assert radii.median() == pytest.approx(1, abs=0.2) and radii.max() < 3.4


def test_the_cut_out_object_is_the_ball(circled, device):
    pixels = circled[1].object_pixels()
    batch = pixels.pick(torch.arange(len(pixels.tile_views()), device=device).repeat(8))
    balls = torch.stack([traced(camera)[1] for camera in CIRCLING.cameras])
    true = balls[batch.views.cpu(), *batch.corners.long().cpu().T.flip(0)]
    assert true.float().mean() > 0.2 and (true == (batch.alpha.cpu() > 0.5)).float().mean() > 0.9
    low, high = torch.tensor(pixels.hull.bounds)
    assert (low < CENTRE - 0.9 * SCALE).all() and (high > CENTRE + 0.9 * SCALE).all()
    assert 0.7 < pixels.hull.inside.float().mean() * (high - low).prod() / (4 / 3 * math.pi * SCALE**3) < 2.5


def test_flash_cache_fits_the_object_and_resumes_after_the_capture_stage(tmp_path, monkeypatch):
    options = {"steps": 30, "device": "cpu", "progress": False, "rays": 256, "pixels": 64, "light_height": 32}
    whole, loss = wr.fit(CIRCLING, box=0.6, **options), SurfaceStage.loss
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("wrender.fitting.training.CHECKPOINT_SECONDS", 0)
        patch.setattr("wrender.fitting.training.Trainer._draw", lambda *_: None)
        patch.setattr(SurfaceStage, "loss", lambda *x: 1 / (x[1] - 1) and loss(*x))
        wr.fit(CIRCLING, box=0.6, out=tmp_path, **options)
    with pytest.raises(ValueError, match=r"was fitted with box 0\.6"):
        wr.fit(CIRCLING, out=tmp_path, resume=True, **options)
    resumed = wr.fit(CIRCLING, box=0.6, out=tmp_path, resume=True, **options)

    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    relit = whole.relit([wr.EnvMap(torch.ones(2, 4, 3))])
    alpha = wr.render(relit, BETWEEN.cameras[1], spp=1).alpha
    assert relit.up == pytest.approx(TURN[:, 2].tolist(), abs=0.01) and alpha[SIZE // 2, SIZE // 2] == 1
    assert alpha.mean() < 0.9 and "only pixels that it covers" in str(wr.evaluate(whole, BETWEEN, spp=1))


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({}, {"box": -1}, "box must be a factor"),
        ({}, {"box": ((0, 0, 0), (1, 1, -1))}, "box must be a factor"),
        ({}, {"box": 1, "method": "nerf"}, "box is for ngp and flash-cache"),
        ({"lights": [0, 1] * 48}, {"method": "ngp"}, "ngp fits photos under one light"),
        ({"cameras": CIRCLING.cameras[:1] * 96}, {}, "at least two positions"),
        ({"up": (0, 0, 0)}, {}, "data.up must be a direction"),
    ],
)
def test_bad_input_is_refused(change, arguments, message):
    with pytest.raises(ValueError, match=message):
        wr.fit(replace(CIRCLING, **change), steps=1, **arguments)
