"""Scores of captures with ignored pixels, and of OpenIllumination's layout."""

import json
import math

import numpy as np
import pytest
import torch
from captures import HEIGHT, MASK, PINHOLES, TEST, WIDTH, save, write_open_illumination, write_transforms
from shapes import lambertian

import wrender as wr
from wrender.cli import main
from wrender.io.color import to_srgb

LAMPS = [{"position": [1, -2, 3], "intensity": [9, 6, 3]}, {"position": [-2, 0, 2]}]


def test_ignored_pixels_are_not_scored():
    valid, photo = torch.from_numpy(MASK > 0), torch.ones(HEIGHT, WIDTH, 4)
    photo[..., :3] = 0.21404  # One half in sRGB, against the empty scene's white
    spoilt = torch.where(valid[..., None], photo, torch.rand_like(photo))
    datasets = (wr.Dataset(PINHOLES[:1], [image], valid=[valid]) for image in (photo, spoilt))
    clean, other = (wr.evaluate(wr.Scene([]), data).scores for data in datasets)
    assert clean == other and clean["novel_view_psnr"] == pytest.approx(20 * math.log10(2), abs=0.01)
    with pytest.raises(ValueError, match="no pixel of them is left"):
        wr.evaluate(wr.Scene([]), wr.Dataset(PINHOLES[:1], [photo], valid=[valid & False]))


def test_only_real_captures_have_an_uneven_exposure(blender_folder, tmp_path):
    roots = blender_folder, write_open_illumination(tmp_path / "a"), write_transforms(tmp_path / "b")
    assert [wr.load_dataset(root).uneven_exposure for root in roots] == [False, False, True]


def floor_under_lamps(camera, sky):
    """A Lambertian floor of albedo one half, by the inverse-square and cosine laws."""
    origins, directions = camera.rays()
    points, radiance = origins - directions * origins[..., 2:] / directions[..., 2:], sky / 2
    for lamp in LAMPS:
        offsets = torch.tensor(lamp["position"]) - points
        falloff = offsets[..., 2:] / offsets.norm(dim=-1, keepdim=True) ** 3
        radiance = radiance + 0.5 / math.pi * torch.tensor(lamp.get("intensity", 1)) * falloff
    return radiance


def test_open_illumination_is_relit_by_lamps_and_maps(tmp_path, capsys):
    root, lights = write_open_illumination(tmp_path / "data"), tmp_path / "lights"
    corners = 1e3 * torch.tensor([[-1.0, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
    floor = wr.Mesh(corners, torch.tensor([[0, 1, 2], [0, 2, 3]]), lambertian(0.25))
    wr.Scene([floor], [wr.EnvMap(torch.ones(2, 4, 3))]).save(scene := tmp_path / "scene.safetensors")
    transforms = json.loads((file := root / "output/transforms_test.json").read_text())
    del transforms["frames"][f"C{TEST[0]}"]  # It sees the horizon.
    file.write_text(json.dumps(transforms))
    for pattern, sky in ("009", 0.0), ("011", 0.3):
        pixels = (255 * to_srgb(floor_under_lamps(PINHOLES[TEST[1]], sky))).round().numpy().astype(np.uint8)
        save(root / f"Lights/{pattern}/raw_undistorted/C{TEST[1]}.JPG", pixels, quality=100, subsampling=0)
    wr.write_image(lights / "011.exr", torch.full((2, 4, 3), 0.3))
    (lights / "lamps.json").write_text(json.dumps({"009": LAMPS, "011": LAMPS}))
    # The floor fills the picture, so all but the object counts as its support, which is ignored.
    save(root / f"output/com_masks/C{TEST[1]}.png", np.full_like(MASK, 255))

    command = ["eval", str(scene), str(root), "--envmaps", str(lights), "--spp", "256"]
    assert main(command) == 0
    scores = json.loads((tmp_path / "eval.json").read_text())
    assert scores["light_scale"] == pytest.approx([2, 2, 2], rel=0.02)
    assert scores["relit_009_psnr"] > 40 and scores["relit_011_psnr"] > 40 > scores["novel_view_psnr"]

    (lights / "lamps.json").write_text(json.dumps({"009": [{"position": [1, 2]}]}))
    assert main(command) == 1 and "lamps.json, light 009" in capsys.readouterr().err
