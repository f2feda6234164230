import inspect
import math
import urllib.request
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from shapes import lambertian, uniform_sky

import wrender as wr
from wrender.cli import outputs
from wrender.cli.skies import skies_to_choose
from wrender.io.color import to_linear
from wrender.viewing import progressive
from wrender.viewing.page import Page, request_of
from wrender.viewing.progressive import Progressive, Request
from wrender.viewing.upright import Upright

FRONT = Request(tuple(wr.Camera.look_at((0, -4, 0), (0, 0, 0)).to_world.flatten().tolist()), 40, 24, 16)
SKIES = {"dim": uniform_sky(0.25)}


@pytest.fixture(scope="module")
def scene(device):
    """A grey ball, far from the origin and not of unit size."""
    return wr.Scene([wr.scenes.sphere(lambertian(0.5), (100, 20, -30), 7.0)], [uniform_sky()]).to(device)


def finished(picture, request):
    while (frame := picture.step(request)) is not None:
        last = frame
    return last


def test_a_resting_picture_converges_and_follows_every_control(scene):
    picture = Progressive(scene, Upright.of(scene), SKIES)

    own = to_linear(finished(picture, FRONT))
    assert own.shape == (16, 24, 3) and picture.spp >= progressive.FINAL_SPP
    radius = 12 * math.tan(math.asin(1 / 4)) / math.tan(math.radians(20))
    exact = torch.rand(16, 24, 4096, 2) + torch.cartesian_prod(torch.arange(16), torch.arange(24)).view(16, 24, 1, 2)
    covered = ((exact - torch.tensor([8, 12])).norm(dim=-1) < radius).float().mean(-1)
    assert (own[..., 0] - (1 - covered / 2)).abs().mean() < 0.015  # A convex body shows its albedo in a furnace.

    relit = to_linear(finished(picture, FRONT._replace(light="dim", exposure=1.0)))
    assert (relit - own / 2).abs().mean() < 0.015
    normal = finished(picture, FRONT._replace(layer="normal"))[7:9, 11:13].mean((0, 1))
    torch.testing.assert_close(normal, torch.tensor([0.5, 0, 0.5]), atol=0.02, rtol=0)


def test_the_rotation_turns_the_light(scene):
    texels = torch.zeros(8, 16, 3)
    texels[:, 4:12] = 1  # Around +x, which a quarter turn takes behind the ball
    picture = Progressive(scene, Upright.of(scene), {"side": wr.EnvMap(texels)})

    behind, in_front = (picture.step(FRONT._replace(light="side", rotation=x)).clone() for x in (90, -90))

    assert behind[0, 0, 0] > 0.99 and in_front[0, 0, 0] == 0 and in_front[6:10, 10:14].mean() > 0.5


@pytest.mark.parametrize("seconds_a_ray", [1e-5, 3e-4])
def test_a_moving_camera_gets_five_frames_a_second_on_any_machine(scene, seconds_a_ray, monkeypatch):
    now, times = [0.0], []

    def slow(scene, rays, *more, **options):
        now[0] += 0.02 + seconds_a_ray * len(rays.origins)
        return wr.render(scene, rays, *more, **options)

    monkeypatch.setattr(progressive, "render", slow)
    picture, large = Progressive(scene, Upright.of(scene), {}, lambda: now[0]), FRONT._replace(width=900, height=600)
    for step in range(12):
        before, frame = now[0], picture.step(large._replace(fov_deg=40 + min(step, 9)))
        times.append(now[0] - before)
        assert frame.shape[1] < 200 if step < 10 else frame.shape == (600, 900, 3)

    assert all(0.05 < seconds < 0.15 for seconds in times[3:])


def test_visers_camera_becomes_ours():
    half = math.sqrt(0.5)  # A quarter turn back about x: its forward axis is +y and its downward axis is -z.
    camera = SimpleNamespace(wxyz=(half, -half, 0, 0), position=(0, -4, 0), fov=math.pi / 2, image_width=2000)
    camera.image_height = 1000

    request = request_of(camera, 800)

    assert request.pose == pytest.approx(FRONT.pose) and (request.width, request.height) == (800, 400)
    assert request.fov_deg == pytest.approx(math.degrees(2 * math.atan(2)))


def test_the_page_is_served_on_loopback_and_cannot_be_shared(scene, monkeypatch):
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *_: pytest.fail("a tunnel was opened"))
    host = inspect.signature(outputs.view).parameters["host"].default
    assert host == "127.0.0.1"
    with closing(Page(scene, SKIES, None, host, 0, 64)) as page:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{page.server.get_port()}", timeout=10) as response:
            assert b"<html" in response.read()
        assert page.server.get_host() == host and page.server.request_share_url() is None and not page.step()


def test_a_host_that_cannot_be_bound_is_an_error(scene, monkeypatch):
    monkeypatch.setattr("socket.create_server", Mock(side_effect=OSError("Cannot assign requested address")))
    with pytest.raises(OSError, match="host must be an address of this machine"):
        Page(scene, SKIES, None, "127.0.0.1", 0, 64)


def test_lights_come_from_files_and_folders_and_large_ones_are_reduced(tmp_path):
    wr.write_image(tmp_path / "<b>.exr", torch.full((1024, 8, 3), 2.0))
    (tmp_path / "notes.txt").touch()
    (tmp_path / "empty").mkdir()

    skies = skies_to_choose([tmp_path])

    assert list(skies)[:2] == ["<b>.exr", "(sunset)"]
    torch.testing.assert_close(skies["<b>.exr"].texels, torch.full((512, 4, 3), 2.0))
    with pytest.raises(FileNotFoundError, match="empty: holds no"):
        skies_to_choose([tmp_path / "empty"])
