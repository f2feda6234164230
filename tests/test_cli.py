import json
import shutil
import subprocess
import sys

import pytest
import torch
from folders import write_tensoir
from PIL import Image

import wrender as wr
from wrender.cli import gradcheck, main
from wrender.transport.sums import Sums


@pytest.fixture(scope="module")
def wrender(device):
    return lambda *words: main([*map(str, words), "--device", str(device)])


@pytest.fixture(scope="module")
def data(truth, photos, tmp_path_factory):
    return write_tensoir(tmp_path_factory.mktemp("my photos é"), truth, photos, photos.cameras[10:12], spp=4)


@pytest.fixture(scope="module")
def runs(wrender, data, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for method in "flash-cache", "ngp":
        assert wrender("fit", data, "--out", root / method, "--method", method, "--steps", 80) == 0
    return root


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_run_folder_holds_the_scene_previews_the_curve_and_the_light(runs):
    assert names(runs / "flash-cache") == [
        "checkpoint.safetensors",
        "light.exr",
        "loss.png",
        "previews",
        "scene.safetensors",
    ]
    assert names(runs / "ngp" / "previews") == ["step_0000080.png"]
    torch.testing.assert_close(
        wr.read_image(runs / "flash-cache/light.exr"), wr.load(runs / "flash-cache", "cpu").lights[0].texels
    )


def test_render_writes_what_the_api_renders(wrender, runs, data, tmp_path, device):
    assert (
        wrender("render", runs / "flash-cache", "--out", tmp_path, "--data", data, "--format", "exr", "--spp", 4) == 0
    )

    out = wr.render(
        wr.load(runs / "flash-cache", device), wr.load_dataset(data, "test").cameras[1], 4, seed=1, background=0
    )
    assert len(names(tmp_path)) == 12
    for name, expected in ("color", out.rgb), ("normal", out.normal), ("depth", out.depth[..., None].expand(-1, -1, 3)):
        torch.testing.assert_close(wr.read_image(tmp_path / f"{name}_0001.exr")[..., :3], expected.cpu())


def test_the_orbit_frames_the_whole_object(wrender, runs, tmp_path):
    assert wrender("render", runs / "ngp", "--out", tmp_path, "--frames", 2, "--size", 32) == 0

    assert names(tmp_path) == [f"{name}_000{i}.png" for name in ("color", "depth", "normal") for i in (0, 1)]
    alpha = wr.read_image(tmp_path / "color_0001.png")[..., 3]
    assert alpha.mean() > 0.15 and alpha.sum() - alpha[1:-1, 1:-1].sum() < 0.1


def test_relight_turns_the_map_and_scales_the_albedo(wrender, runs, data, tmp_path, device):
    light = data / "lights" / "neon.exr"
    options = "--data", data, "--frames", 1, "--spp", 4, "--format", "exr", "--rotate", 90, "--albedo-scale", 1, 0.5, 1
    assert wrender("relight", runs / "flash-cache", "--env", light, "--out", tmp_path, *options) == 0

    scene = wr.load(runs / "flash-cache", device).relit([wr.EnvMap.load(light, 90)], (1, 0.5, 1))
    expected = wr.render(scene, wr.load_dataset(data, "test").cameras[0], 4, seed=0).rgb
    torch.testing.assert_close(wr.read_image(tmp_path / "color_0000.exr"), expected.cpu())


def test_eval_prints_and_writes_the_same_scores(wrender, runs, data, tmp_path, capsys):
    assert wrender("eval", runs / "flash-cache", data, "--envmaps", data / "lights", "--out", tmp_path, "--spp", 4) == 0

    scores, table = json.loads((tmp_path / "eval.json").read_bytes()), capsys.readouterr().out
    for name in "novel_view_psnr", "albedo_psnr", "normal_error_deg", "relit_psnr":
        assert name in table and f"{scores[name]:.2f}" in table
    assert Image.open(tmp_path / "eval.png").height > 4 * 48


def test_fit_keeps_an_existing_run_unless_told_otherwise(wrender, runs, data, tmp_path, capsys):
    run = shutil.copytree(runs / "ngp", tmp_path / "run")
    (run / "notes.txt").write_text("mine")
    before, fit = (run / "scene.safetensors").read_bytes(), ("--out", run, "--method", "ngp")

    assert wrender("fit", data, *fit, "--steps", 2) == 1 and "--resume or --overwrite" in capsys.readouterr().err
    assert wrender("fit", tmp_path / "absent", *fit, "--overwrite") == 1
    assert (run / "scene.safetensors").read_bytes() == before
    assert wrender("fit", data, *fit, "--steps", 90, "--resume") == 0
    assert names(run / "previews") == ["step_0000080.png", "step_0000090.png"]
    assert wrender("fit", data, *fit, "--steps", 2, "--overwrite") == 0
    assert names(run / "previews") == ["step_0000002.png"] and (run / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("fault", ["missing", "truncated", "no materials", "corrupt"])
def test_bad_input_gives_one_line_and_a_failure(fault, runs, data, blender_folder, tmp_path):
    culprit, words = blender_folder / "train" / "r_7.png", ["fit", blender_folder]
    if fault == "missing":
        culprit.parent.rename(tmp_path / "elsewhere")  # Were only some photos absent, they would be skipped.
        culprit = culprit.with_name("r_0")
    elif fault == "truncated":
        culprit.write_bytes(culprit.read_bytes()[:900])
    else:
        culprit = runs / "ngp" if fault == "no materials" else culprit
        words = ["relight", culprit, "--env", data / "lights" / "neon.exr"]

    command = [sys.executable, "-m", "wrender", *words, "--out", tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 1 and not (tmp_path / "out").exists()
    assert result.stderr.startswith(f"wrender: error: {culprit}: ") and result.stderr.count("\n") == 1


def test_the_demo_writes_its_sheet_and_turntable(wrender, tmp_path):
    assert wrender("demo", "--out", tmp_path, "--minutes", 0.05, "--size", 30) == 0

    assert Image.open(tmp_path / "turntable.gif").n_frames == 24
    assert Image.open(tmp_path / "contact_sheet.png").convert("L").getextrema() == (0, 255)
    assert wr.load(tmp_path / "demo-run").has_materials


def test_gradcheck_prints_its_table_and_draws_derivatives(wrender, tmp_path, capsys):
    assert wrender("gradcheck", "--only", "glow", "--out", tmp_path / "check.png") == 0
    assert wrender("gradcheck", "--only", "ops.") == 0

    printed = capsys.readouterr().out
    assert "render: glow's density" in printed and "ops.disney_eval: roughness" in printed
    assert printed.count("pass, 0 too noisy to tell, 0 fail") == 2
    assert Image.open(tmp_path / "check.png").width > 600
    assert wrender("gradcheck", "--only", "no such name") == 1


def test_gradcheck_fails_on_a_planted_error(wrender, tmp_path, monkeypatch, capsys):
    gradients = Sums.gradients
    monkeypatch.setattr(Sums, "gradients", lambda *arguments: [1.05 * g for g in gradients(*arguments)])
    monkeypatch.setattr(gradcheck, "_DRAWN_SIDE", 2)

    assert wrender("gradcheck", "--only", "albedo texture", "--out", tmp_path / "check.png") == 1
    assert "1 fail" in capsys.readouterr().out
