import json
import math
import weakref

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import wrender as wr
from wrender.cli import main
from wrender.io.color import to_linear
from wrender.io.video import write_video
from wrender.viewing.camera_files import read_cameras

POSE = wr.Camera.look_at((0, -5, 0), (0, 0, 0)).to_world


def decoded(path):
    """The frames from 0 to 1, and the seconds that they last."""
    if path.suffix == ".gif":
        with Image.open(path) as gif:
            frames = [(np.array(x.convert("RGB")), x.info["duration"] / 1000) for x in ImageSequence.Iterator(gif)]
        return torch.from_numpy(np.stack([x for x, _ in frames])) / 255, sum(x for _, x in frames)
    with av.open(path) as file:
        frames = np.stack([x.to_ndarray(format="rgb24") for x in file.decode(video=0)])
        return torch.from_numpy(frames) / 255, file.duration / av.time_base


@pytest.fixture
def wrender(tmp_path, device):
    """Runs a command on a matte ball of albedo 0.8. Its own light, top.exr and side.exr each fill half the sky."""
    top, side = torch.zeros(2, 32, 64, 3)
    top[:16], side[:, 16:48] = 1, 1  # Around +z, and around +x
    for name, texels in ("top", top), ("side", side):
        wr.write_image(tmp_path / f"{name}.exr", texels)
    ball = wr.scenes.sphere(wr.Disney(0.8, specular=0.0), (0, 0, 0), 1.0)
    wr.Scene([ball], [wr.EnvMap(side)]).save(tmp_path / "scene.safetensors")
    return lambda verb, *words: main([verb, str(tmp_path), *map(str, words), "--device", str(device)])


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_a_video_of_odd_size_keeps_its_colours_and_duration_and_is_streamed(suffix, tmp_path):
    colors, made = torch.rand(12, 3), []

    def frames():
        for color in colors:
            assert sum(x() is not None for x in made) <= 1
            made.append(weakref.ref(frame := color.expand(21, 33, 3)))
            yield frame

    write_video(tmp_path / f"a é{suffix}", frames(), 24)

    video, seconds = decoded(tmp_path / f"a é{suffix}")
    assert video.shape == ((12, 22, 34, 3) if suffix == ".mp4" else (12, 21, 33, 3)) and seconds == pytest.approx(0.5)
    assert (video - colors[:, None, None]).abs().max() < 0.025  # The wrong YUV matrix would be off by 0.1.


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_a_video_that_fails_leaves_the_old_file_and_nothing_else(suffix, tmp_path):
    (path := tmp_path / f"a{suffix}").write_bytes(b"old")
    with pytest.raises(ValueError, match="frame 1 is 9×8"):
        write_video(path, [torch.zeros(8, 8, 3), torch.zeros(8, 9, 3)], 24)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


@pytest.mark.parametrize(("verb", "up"), [("render", "z"), ("relight", "z"), ("relight", "-y"), ("render", "0,1,1")])
def test_a_turning_light_goes_anticlockwise_round_a_resting_camera(wrender, verb, up, tmp_path):
    light = ["--env", tmp_path / "side.exr", "--transparent"] * (verb == "relight")
    options = "--move", "light", "--frames", 4, "--size", 31, "--elevation", 0, f"--up={up}", "--spp", 256
    assert wrender(verb, *light, "--out", tmp_path / "a.gif", *options) == 0

    video = to_linear(decoded(tmp_path / "a.gif")[0][..., 0]) / 0.8
    # Under half a sky, a normal at an angle t from its middle gets (1 + cos t) / 2. The light starts on the right.
    torch.testing.assert_close(video[:, 14:17, 14:17].mean((1, 2)), torch.tensor([0.5, 0, 0.5, 1]), atol=0.05, rtol=0)
    right = video[:, 14:17, 24].mean(1)  # The normal there has 0.43 to the right, and 0.9 to the camera.
    torch.testing.assert_close(right, torch.tensor([0.715, 0.05, 0.285, 0.95]), atol=0.05, rtol=0)


@pytest.mark.parametrize("up", ["z", "-y", "x", "1,-2,0.5"])
def test_the_sky_is_overhead_all_round_the_orbit_whatever_is_up(wrender, up, tmp_path):
    options = "--frames", 3, "--size", 32, "--spp", 64, "--elevation", 0, f"--up={up}"
    assert wrender("relight", "--env", tmp_path / "top.exr", "--out", tmp_path / "a.mp4", *options) == 0

    video = decoded(tmp_path / "a.mp4")[0]
    assert video[:, :2, [0, -1]].min() > 0.9 and video[:, -2:, [0, -1]].max() < 0.1
    lit = to_linear(video[:, [6, 25], 14:18]).mean((2, 3)) / 0.8  # The normals there rise by ±0.44.
    torch.testing.assert_close(lit, torch.tensor([0.72, 0.28]).expand(3, 2), atol=0.05, rtol=0)


def test_pictures_are_denoised_only_on_request(wrender, tmp_path):
    options = "--env", tmp_path / "top.exr", "--frames", 1, "--size", 32, "--format", "exr", "--transparent"
    for name, more in ("truth", ["--spp", 256]), ("plain", ["--spp", 2]), ("smooth", ["--spp", 2, "--denoise"]):
        assert wrender("relight", "--out", tmp_path / name, *options, *more) == 0

    truth, plain, smooth = (wr.read_image(tmp_path / x / "color_0000.exr") for x in ("truth", "plain", "smooth"))
    assert (smooth - truth)[..., :3].square().mean() < (plain - truth)[..., :3].square().mean() / 2


def test_a_scene_that_only_glows_is_not_denoised(wrender, tmp_path, capsys):
    wr.Scene([wr.Volume(torch.ones(2, 2, 2), (-1, 1), color=0.5)]).save(tmp_path / "scene.safetensors")
    assert wrender("render", "--out", tmp_path / "a", "--denoise") != 0 and "no noise" in capsys.readouterr().err


def test_layers_lie_side_by_side_along_a_camera_path_at_its_rate(wrender, tmp_path):
    cameras = [{"camera_to_world": POSE.flatten().tolist(), "fov": 60}] * 2
    content = {"render_width": 60, "render_height": 40, "fps": 5, "camera_path": cameras}
    (tmp_path / "path.json").write_text(json.dumps(content))

    options = "--cameras", tmp_path / "path.json", "--layers", "metallic", "normal"
    assert wrender("render", "--out", tmp_path / "a.gif", *options) == 0

    video, seconds = decoded(tmp_path / "a.gif")
    radius = 20 * math.tan(math.asin(1 / 5)) / math.tan(math.radians(30))
    assert video.shape == (2, 40, 120, 3) and seconds == pytest.approx(0.4)
    assert (1 - video[0, :, :60, 0]).sum() == pytest.approx(math.pi * radius**2, rel=0.03)
    torch.testing.assert_close(video[1, 19:21, 89:91].mean((0, 1)), torch.tensor([0.5, 0, 0.5]), atol=0.03, rtol=0)


def test_a_transforms_file_needs_no_photos(tmp_path):
    frame = {"transform_matrix": POSE.tolist()}
    own = {"w": 30.0, "h": 20.0, "fl_x": 40, "fl_y": 41, "cx": 14, "cy": 9}
    (tmp_path / "a.json").write_text(json.dumps({"camera_angle_x": math.pi / 2, "frames": [frame, frame | own]}))

    first, second = read_cameras(tmp_path / "a.json", 50, 10).cameras

    assert first.intrinsics.tolist() == pytest.approx([25] * 4) and (first.width, first.height) == (50, 50)
    assert second.intrinsics.tolist() == [40, 41, 14, 9] and (second.width, second.height) == (30, 20)
    torch.testing.assert_close(second.to_world, POSE)


@pytest.mark.parametrize(
    ("words", "content", "message"),
    [
        (["--up", "sideways"], None, "up must be an axis"),
        (["--up", "0,0,0"], None, "up must be an axis"),
        (["--fps", "0"], None, "fps must be"),
        (["--frames", 10**9], None, "--frames must be"),
        (["--size", 10**6], None, "width and height must be"),
        (["--size", 30_000], None, "number of pixels"),
        ([], {"frames": []}, "a.json: "),
        ([], {"frames": [{"transform_matrix": POSE.tolist()}]}, "a.json, frame 0: "),
        ([], {"camera_path": [{}], "camera_type": "equirectangular"}, "must be perspective"),
        ([], {"camera_path": [{}], "render_width": 1e999, "render_height": 8}, "a.json, frame 0: "),
    ],
)
def test_bad_shots_are_refused_and_nothing_is_written(wrender, words, content, message, tmp_path, capsys):
    (tmp_path / "a.json").write_text(json.dumps(content))
    words, before = words or ["--cameras", tmp_path / "a.json"], set(tmp_path.iterdir())

    assert wrender("render", "--out", tmp_path / "a.mp4", *words) == 1
    assert message in capsys.readouterr().err and set(tmp_path.iterdir()) == before
