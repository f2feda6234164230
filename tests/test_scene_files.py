import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from shapes import BOX, floor, lambertian, spot

import wrender as wr
from wrender.io import archive

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def file(tmp_path):
    shared = torch.rand(3)
    objects = [wr.Volume(3 * torch.rand(4, 5, 6), BOX, color=shared), floor(wr.Disney(shared, 0.3, torch.tensor(0.5)))]
    scene = wr.Scene(objects).relit([wr.EnvMap(torch.rand(4, 8, 3), 30)], (1, 0.5, 0.2))
    scene.save(tmp_path / "scene.safetensors")
    return tmp_path / "scene.safetensors", scene


def test_a_scene_comes_back_whole_from_its_file_or_folder(file, device):
    path, scene = file
    camera = spot((1, 2, 3), fov_deg=40, size=8)
    for source in path, path.parent:
        loaded = wr.load(source, device)
        torch.testing.assert_close(wr.render(loaded, camera, seed=0), wr.render(scene.to(device), camera, seed=0))


@pytest.mark.parametrize("name", ["ngp-1", "flash-cache-1", "mixed-2", "flash-cache-3"])
def test_released_scenes_still_show_what_they_showed(name, device):
    scene = wr.load(RELEASED / f"{name}.safetensors", device)
    out = wr.render(scene, wr.scenes.dome(3, size=16)[1], spp=1024, seed=0)
    layers = torch.cat([out.rgb, *(out.alpha[..., None] * x for x in (out.normal, out.albedo))])

    # Wide enough for other random numbers, which are no part of the format
    assert (layers.cpu() - wr.read_image(RELEASED / f"{name}.exr")).abs().mean() < 0.003


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"\xff" * 8 + data[8:], "damaged"),
        (lambda data: data[:-3] + bytes([data[-3] ^ 1]) + data[-2:], "checksum"),
        (lambda data: data.replace(b'"version":"3"', b'"version":"9"'), "version 9"),
    ],
)
def test_a_corrupt_file_is_named_with_the_cause(file, damage, cause):
    path, _ = file
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"scene\.safetensors: .*{cause}"):
        wr.load(path)


def test_other_safetensors_files_and_impossible_sizes_are_refused(file, tmp_path):
    save_file({"weight": torch.ones(2)}, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="not a wrender scene"):
        wr.load(tmp_path / "other.safetensors")

    content, tensors = archive.read_archive(file[0], "scene")
    content["objects"][1]["arguments"]["density"]["arguments"]["cells"] = [10**5] * 3
    archive.write_archive(file[0], "scene", content, tensors)
    with pytest.raises(ValueError, match="not a valid scene"):
        wr.load(file[0])


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(file, monkeypatch):
    path, scene = file
    before = path.read_bytes()

    def disk_full(tensors, temporary, metadata):
        temporary.write_bytes(b"half")
        raise OSError("No space left on device")

    with pytest.raises(ValueError, match=r"objects\.0\.material\.albedo is a callable"):
        wr.Scene([floor(lambertian(torch.sigmoid))]).save(path)
    monkeypatch.setattr(archive, "save_file", disk_full)
    with pytest.raises(OSError, match="No space"):
        scene.save(path)

    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_opening_and_rendering_a_scene_does_not_import_the_compiler():
    program = """
import sys, wrender as wr
for path in sys.argv[1:]:
    wr.render(wr.load(path), wr.Camera.look_at((0, -4, 0), (0, 0, 0), width=2, height=2))
    assert "torch._dynamo" not in sys.modules, path
"""
    subprocess.run([sys.executable, "-c", program, *RELEASED.glob("*.safetensors")], check=True)
