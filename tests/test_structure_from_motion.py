import numpy as np
import pytest
import torch
from captures import save, write_photos
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import procrustes

import wrender as wr
from wrender.cli import main
from wrender.datasets import structure_from_motion


def room_photo(camera):
    """From inside a cube with mottled walls."""
    pattern = gaussian_filter(np.random.default_rng(0).normal(size=(64, 64, 64)), 0.7)
    origins, directions = camera.rays()
    hits = origins + directions * ((directions.sign() - origins) / directions).amin(-1, keepdim=True)
    values = map_coordinates(pattern, (hits.permute(2, 0, 1) + 1) * 31.5, order=1, mode="nearest")
    return (128 + 300 * values).clip(0, 255).astype(np.uint8)


def test_a_bare_folder_gets_its_poses_once_and_keeps_them_in_the_run(tmp_path, monkeypatch):
    photos, run, exif = tmp_path / "photos", tmp_path / "run", Image.Exif()
    exif[0x0112] = 6
    eyes = np.array(
        [(0.6 * np.cos(a), 0.6 * np.sin(a), 0.15 * (-1) ** n) for n, a in enumerate(np.arange(6) / 4 + 3.3)]
    )
    for view, eye in enumerate(eyes):
        camera = wr.Camera.look_at(eye.tolist(), (0.6, 0.6, 0), fov_deg=50, width=160, height=240)
        save(photos / f"IMG {view}.JPG", np.rot90(room_photo(camera)), exif=exif, quality=95)
    before = sorted(photos.rglob("*"))
    with pytest.raises(FileNotFoundError, match="holds no poses"):
        wr.load_dataset(photos, "test", poses=run)

    train = wr.load_dataset(photos, poses=run)
    monkeypatch.delattr(structure_from_motion, "find_poses")
    test = wr.load_dataset(photos, "test", poses=run)

    poses = torch.stack([camera.to_world for camera in (*test.cameras, *train.cameras)])
    assert procrustes(eyes, poses[:, :3, 3].numpy())[2] < 1e-3  # The share of their variance that a similarity leaves
    assert (poses[:, 2, 1] > 0.95).all() and train.images[0].shape == (240, 160, 4)
    assert sorted(photos.rglob("*")) == before and len(train.points) > 50
    assert main(["fit", str(photos), "--out", str(run), "--method", "ngp", "--steps", "1", "--downscale", "4"]) == 0
    assert main(["render", str(run), "--out", str(tmp_path / "out"), "--data", str(photos), "--downscale", "8"]) == 0
    assert wr.read_image(tmp_path / "out/color_0000.png").shape == (30, 20, 4)
    before[2].write_bytes(before[2].read_bytes() + b"\0")
    with pytest.raises(ValueError, match="poses of other photos"):
        wr.load_dataset(photos, poses=run)


def test_photos_that_share_nothing_are_an_error(tmp_path):
    write_photos(tmp_path / "photos")
    with pytest.raises(ValueError, match="no poses could be found for its 10 photos"):
        wr.load_dataset(tmp_path / "photos", poses=tmp_path / "run")
    assert not (tmp_path / "run").exists()
