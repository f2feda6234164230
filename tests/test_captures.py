import json
import os
import shutil
import struct
import sys
import unicodedata
import zlib

import numpy as np
import OpenImageIO as oiio
import pycolmap
import pytest
import torch
from captures import (
    CAMERAS,
    COUNT,
    MASK,
    NAMES,
    OPENCV,
    PINHOLES,
    PIXELS,
    TEST,
    TRAIN,
    linear,
    opencv_pose,
    save,
    write_colmap,
    write_llff,
    write_open_illumination,
    write_photos,
    write_transforms,
)
from PIL import Image, ImageOps
from torch.testing import assert_close

import wrender as wr
from wrender.cli.inspection import inspect

LAYOUTS = {
    "instant-ngp": (write_transforms, CAMERAS),
    "nerfstudio": (lambda root: write_transforms(root, lambda x: x.update(camera_model="OPENCV")), CAMERAS),
    "COLMAP binary": (write_colmap, CAMERAS),
    "COLMAP text": (lambda root: write_colmap(root, text=True), CAMERAS),
    "LLFF": (write_llff, PINHOLES),
}
each_layout = pytest.mark.parametrize("layout", LAYOUTS)
OBJECT = torch.from_numpy(MASK > 0)


def assert_capture(data, views=TRAIN, cameras=CAMERAS, pixels=PIXELS):
    assert len(data) == len(views)
    for camera, image, view in zip(data.cameras, data.images, views, strict=True):
        assert_close(camera.rays(), cameras[view].resized(*pixels[view].shape[1::-1]).rays())
        assert_close(image, linear(pixels[view]))


def each_frame(change):
    return lambda content: [frame.update(change(view, frame)) for view, frame in enumerate(content["frames"])]


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@each_layout
def test_each_layout_is_recognised_and_holds_out_every_eighth_photo(layout, tmp_path):
    write, cameras = LAYOUTS[layout]
    write(tmp_path)
    for stray in ".DS_Store", f"._{NAMES[0]}", "Thumbs.db":
        (tmp_path / "images" / stray).write_bytes(b"stray")

    train, test = wr.load_dataset(tmp_path), wr.load_dataset(tmp_path, "test")

    assert_capture(train, TRAIN, cameras)
    assert_capture(test, TEST, cameras)
    assert train.notes[0] == f"Layout: {layout}" and not train.has_silhouettes and train.valid is None
    assert train.points.tolist() == [[0.5, 0.25, -1]] if "COLMAP" in layout else train.points is None


@pytest.mark.parametrize(
    "change",
    [
        each_frame(lambda _, x: {"file_path": ".\\" + x["file_path"].replace("/", "\\")}),
        each_frame(lambda _, x: {"file_path": x["file_path"].removesuffix(".png")}),
        each_frame(lambda _, x: {"file_path": x["file_path"].upper()}),
        each_frame(lambda _, x: {"file_path": unicodedata.normalize("NFD", x["file_path"])}),
        each_frame(lambda _, x: {"file_path": "C:\\Users\\me\\" + x["file_path"]}),
        each_frame(lambda _, x: {"transform_matrix": x["transform_matrix"][:3]}),
        lambda x: x.update(w=24.0, h=16.0),
        lambda x: x.update(distortion_params=[x.pop("k1"), x.pop("k2"), 0, 0, x.pop("p1"), x.pop("p2")]),
        lambda x: (each_frame(lambda *_: OPENCV)(x), x.update(fl_x=99, k1=0)),
        lambda x: (each_frame(lambda *_: {"fl_x": 99, "k1": 0})(x), x.update(camera_model="OPENCV")),
    ],
    ids=["backslashes", "suffix", "case", "accents", "absolute", "3x4", "floats", "packed", "frame-wins", "top-wins"],
)
def test_other_spellings_of_a_transforms_file_read_the_same(change, tmp_path):
    assert_capture(wr.load_dataset(write_transforms(tmp_path / "my capture", change)))


def test_a_transforms_file_may_have_comments_and_a_byte_order_mark(tmp_path):
    file = (
        write_transforms(tmp_path, each_frame(lambda _, x: {"file_path": ".//" + x["file_path"]})) / "transforms.json"
    )
    file.write_text('// "mine\n{ /* a\nb */' + file.read_text()[1:], encoding="utf-8-sig")
    assert_capture(wr.load_dataset(file))


def test_an_old_text_model_as_windows_saves_it_reads_the_same(tmp_path):
    model = write_colmap(tmp_path, text=True) / "sparse/0"
    for file in model.iterdir():
        text = file.read_text().replace("OPENCV 24 16", "OPENCV\t24.0  16.0").rstrip()
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
        if file.stem in ("rigs", "frames"):
            file.unlink()
    assert_capture(wr.load_dataset(tmp_path))


@pytest.mark.parametrize(
    ("model", "params"),
    [
        ("SIMPLE_PINHOLE", [30, 12, 7]),
        ("PINHOLE", [30, 31, 12, 7]),
        ("SIMPLE_RADIAL", [30, 12, 7, -0.2]),
        ("RADIAL", [30, 12, 7, -0.2, 0.1]),
        ("FULL_OPENCV", [30, 31, 12, 7, 0.1, 0.2, 0.01, 0.02, 0.3, 0.4, 0.5, 0.6]),
        ("OPENCV_FISHEYE", [20, 21, 12, 7, 0.1, 0.2, -0.1, 0.3]),
        ("SIMPLE_RADIAL_FISHEYE", [20, 12, 7, 0.1]),
        ("RADIAL_FISHEYE", [20, 12, 7, 0.1, 0.2]),
    ],
)
def test_colmaps_models_project_as_pycolmap_does_also_from_a_transforms_file(model, params, tmp_path):
    theirs, points = pycolmap.Camera(model=model, params=params), torch.rand(50, 3) * 2 - 1
    folders = [write_colmap(tmp_path / "colmap", model=model, params=params)]
    if "OPENCV" in model:
        keys = dict(zip(theirs.params_info.replace("f", "fl_").split(", "), params, strict=True), camera_model=model)
        folders.append(write_transforms(tmp_path / "json", lambda x: x.update({"p1": 0, "p2": 0} | keys)))
    pose = opencv_pose(CAMERAS[0])
    expected = theirs.img_from_cam((points.numpy() - pose[:3, 3]) @ pose[:3, :3])
    for folder in folders:
        np.testing.assert_allclose(wr.load_dataset(folder, "test").cameras[0].project(points)[0], expected, atol=1e-4)


def test_frames_may_differ_in_size_and_intrinsics(tmp_path):
    own = {"w": 12, "h": 8} | {key: OPENCV[key] / 2 for key in ("fl_x", "fl_y", "cx", "cy")}
    write_transforms(tmp_path, lambda x: x["frames"][3].update(own))
    pixels = [photo[::2, ::2] if view == 3 else photo for view, photo in enumerate(PIXELS)]
    write_photos(tmp_path / "images", pixels)
    assert_capture(wr.load_dataset(tmp_path), pixels=pixels)


def test_nerfstudios_lists_choose_the_splits_and_its_points_are_read(tmp_path):
    lists = {"train_filenames": [f"images/{NAMES[v]}" for v in (0, 4)], "val_filenames": [f"images/{NAMES[2]}"]}
    write_transforms(tmp_path, lambda x: x.update(lists, ply_file_path="points.ply"))
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    (tmp_path / "points.ply").write_text(f"ply\nformat ascii 1.0\nelement vertex 1\n{properties}end_header\n1 2 3\n")

    assert_capture(wr.load_dataset(tmp_path), [0, 4])
    assert_capture(wr.load_dataset(tmp_path, "test"), [2])
    assert wr.load_dataset(tmp_path).points.tolist() == [[1, 2, 3]]


def test_a_lone_training_split_is_fitted_whole(tmp_path):
    (write_transforms(tmp_path) / "transforms.json").rename(tmp_path / "transforms_train.json")
    assert_capture(wr.load_dataset(tmp_path), range(COUNT))
    with pytest.raises(FileNotFoundError, match="no test split"):
        wr.load_dataset(tmp_path, "test")


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_tags_are_followed_as_pillow_does_where_no_size_is_calibrated(orientation, tmp_path):
    write_transforms(tmp_path, lambda x: (x.pop("w"), x.pop("h")))
    save(tmp_path / "images" / "first.jpg", PIXELS[0], exif=tagged(orientation))
    file = (tmp_path / "images" / "first.jpg").rename(tmp_path / "images" / NAMES[0])
    expected = np.array(ImageOps.exif_transpose(Image.open(file)))
    assert_close(wr.load_dataset(tmp_path, "test").images[0], linear(expected), atol=0.02, rtol=0)


@each_layout
@pytest.mark.parametrize("stored_sideways", [False, True])
def test_the_calibrated_size_decides_whether_a_photo_is_turned(layout, stored_sideways, tmp_path):
    write, cameras = LAYOUTS[layout]
    write(tmp_path)
    for view, name in enumerate(NAMES):
        turns, orientation = (2, 3) if view == 3 else (1, 6)
        save(tmp_path / "images" / name, np.rot90(PIXELS[view], turns * stored_sideways), exif=tagged(orientation))
    assert_capture(wr.load_dataset(tmp_path), cameras=cameras)


@each_layout
@pytest.mark.parametrize("names", [NAMES, [f"image{view:03}.png" for view in range(COUNT)]], ids=["same", "renamed"])
def test_reduced_folders_are_used_also_without_the_full_one(layout, names, tmp_path):
    write, cameras = LAYOUTS[layout]
    write_photos(write(tmp_path) / "images_2", PIXELS[:, ::2, ::2], names)

    assert_capture(wr.load_dataset(tmp_path), cameras=cameras)
    assert_capture(wr.load_dataset(tmp_path, downscale=2), cameras=cameras, pixels=PIXELS[:, ::2, ::2])
    shutil.rmtree(tmp_path / "images")
    assert_capture(wr.load_dataset(tmp_path), cameras=cameras, pixels=PIXELS[:, ::2, ::2])
    assert wr.load_dataset(tmp_path, downscale=4).images[0].shape == (4, 6, 4)


def test_sixteen_bit_and_exr_photos_keep_their_values(tmp_path):
    write_transforms(tmp_path, lambda x: x["frames"][8].update(file_path="images/bright.exr"))
    deep, bright = np.random.default_rng(0).integers(0, 2**16, (16, 24, 3), dtype=np.uint16), 50 * torch.rand(16, 24, 3)
    assert oiio.ImageBuf(deep).write(str(tmp_path / "images" / NAMES[0]))
    wr.write_image(tmp_path / "images/bright.exr", bright)

    first, second = wr.load_dataset(tmp_path, "test").images

    assert_close(first, linear(deep))
    assert_close(second[..., :3], bright)


def test_absent_photos_are_counted_in_one_line(tmp_path, caplog):
    write_transforms(tmp_path)
    for view in 0, 5:
        (tmp_path / "images" / NAMES[view]).unlink()

    assert_capture(wr.load_dataset(tmp_path), [2, 3, 4, 6, 7, 8, 9])
    assert caplog.messages == [f"Skipped 2 of the 10 listed photos, which are absent from {tmp_path}"]


class TestMasks:
    def nerfstudio(self, root):
        write_photos(root / "masks", [MASK] * COUNT)
        return write_transforms(root, each_frame(lambda view, _: {"mask_path": f"masks/{NAMES[view]}"}))

    def instant_ngp(self, root):
        write_photos(root / "images", [(MASK == 0).astype(np.uint8)] * COUNT, [f"dynamic_mask_{x}" for x in NAMES])
        return write_transforms(root)

    def colmap(self, root):
        write_photos(root / "masks", [MASK] * COUNT, [f"{name}.png" for name in NAMES])
        return write_colmap(root)

    @pytest.mark.parametrize("tool", ["nerfstudio", "instant_ngp", "colmap"])
    def test_those_that_hide_pixels_leave_alpha_alone(self, tool, tmp_path):
        data = wr.load_dataset(getattr(self, tool)(tmp_path))

        assert_capture(data)
        assert torch.equal(data.valid[3], OBJECT) and not data.has_silhouettes
        assert any("10 are read as pixels to ignore" in note for note in data.notes)
        assert torch.equal(wr.load_dataset(tmp_path, downscale=2).valid[3], OBJECT.view(8, 2, 12, 2).all(3).all(1))

    def test_a_masks_folder_holds_silhouettes_even_as_colour_jpegs(self, tmp_path):
        names = [name.replace(".png", ".jpg") for name in NAMES]
        write_photos(write_llff(tmp_path) / "masks", [MASK[..., None].repeat(3, 2)] * COUNT, names)

        data = wr.load_dataset(tmp_path)

        assert_close(data.images[0], linear(PIXELS[1]) * OBJECT[..., None])
        assert data.has_silhouettes and data.valid is None and any("as silhouettes" in note for note in data.notes)
        assert torch.equal(wr.load_dataset(tmp_path, masks="ignore").valid[0], OBJECT)

    def test_the_user_may_call_them_silhouettes_and_a_missing_one_is_an_error(self, tmp_path):
        data = wr.load_dataset(self.nerfstudio(tmp_path), masks="silhouette")
        assert torch.equal(data.images[0][..., 3], OBJECT.float()) and data.valid is None
        (tmp_path / "masks" / NAMES[4]).unlink()
        with pytest.raises(FileNotFoundError, match=f"{NAMES[4]}: no such mask"):
            wr.load_dataset(tmp_path)


def test_open_illumination_trains_with_the_support_and_tests_without(tmp_path):
    train, test = wr.load_dataset(write_open_illumination(tmp_path)), wr.load_dataset(tmp_path / "output", "test")
    photo = linear(np.array(Image.open(tmp_path / "Lights/013/raw_undistorted/C1.JPG")))

    assert_close([camera.rays() for camera in train.cameras], [PINHOLES[view].rays() for view in TRAIN])
    assert_close(train.images[0], photo * (OBJECT | OBJECT.roll(2, 0))[..., None], atol=0.02, rtol=0)
    assert torch.equal(test.images[1][..., 3], OBJECT.float())
    assert train.valid is None and torch.equal(test.valid[1], OBJECT | ~OBJECT.roll(2, 0))


def test_several_of_open_illuminations_lights_can_be_chosen(tmp_path):
    data = wr.load_dataset(write_open_illumination(tmp_path), "test", light=[13, "009"])

    assert data.lights == [0, 0, 1, 1] and data.light_names == ("013", "009")
    assert data.paths[3] == tmp_path / "Lights/009/raw_undistorted/C8.JPG"
    with pytest.raises(ValueError, match="no light '001'; it has 009, 013"):
        wr.load_dataset(tmp_path, light=1)


def test_several_of_tensoirs_lights_can_be_chosen(tmp_path):
    names = ["rgba_sunset_000.png", "rgba_sunset_120.png", "rgba_snow.png"]
    for view in 0, 1:
        write_photos(tmp_path / f"train_{view:03}", PIXELS[3 * view : 3 * view + 3], names)
        metadata = {"cam_angle_x": np.radians(50), "cam_transform_mat": PINHOLES[view].to_world.flatten().tolist()}
        (tmp_path / f"train_{view:03}/metadata.json").write_text(json.dumps(metadata))

    data = wr.load_dataset(tmp_path, light=["snow", "sunset"])

    assert_capture(data, [2, 5, 0, 3], [PINHOLES[view // 3] for view in range(6)])
    assert data.lights == [0, 0, 1, 1] and wr.load_dataset(tmp_path).lights is None
    assert wr.load_dataset(tmp_path, light="all").light_names == ("snow", "sunset", "sunset_120")


def patch(file, offset, data):
    content = file.read_bytes()
    file.write_bytes(content[:offset] + data + content[offset + len(data) :])


def huge_png(root):
    header = b"IHDR" + struct.pack(">IIBBBBB", 30000, 20000, 8, 2, 0, 0, 0)
    patch(root / "images" / NAMES[1], 12, header + struct.pack(">I", zlib.crc32(header)))
    patch(root / "images" / NAMES[1], 2**20, bytes(2**21))  # Long enough to hold that many, were they all black


def huge_array(root):
    with (root / "poses_bounds.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 17)})


HUGE = struct.pack("<Q", 2**40)


@pytest.mark.parametrize(
    ("write", "spoil", "message"),
    [
        (write_llff, lambda x: (x / "images" / NAMES[2]).unlink(), "10 poses, but .* 9 photos"),
        (write_llff, lambda x: np.save(x / "poses_bounds.npy", np.array([print])), "npy: is not .* of numbers"),
        (write_llff, huge_array, "npy: is not a complete"),
        (write_llff, huge_png, "30000×20000 pixels, and the limit"),
        (write_colmap, lambda x: shutil.rmtree(x / "images"), "none of the 10 poses has its photo"),
        (write_colmap, lambda x: patch(x / "sparse/0/images.bin", 0, HUGE), "images.bin: is truncated"),
        (write_colmap, lambda x: patch(x / "sparse/0/points3D.bin", 51, HUGE), "points3D.bin: is truncated"),
        (write_colmap, lambda x: os.truncate(x / "sparse/0/cameras.bin", 70), "cameras.bin: is truncated"),
        (write_colmap, lambda x: patch(x / "sparse/0/cameras.bin", 16, HUGE), "width and height must be from 1"),
        (write_colmap, lambda x: patch(x / "sparse/0/cameras.bin", 12, b"\x63"), "not a readable COLMAP model"),
        (lambda x: x, lambda x: write_colmap(x, model="FOV", params=[30, 30, 12, 8, 0.1]), "FOV is not supported"),
        (lambda x: x, lambda x: write_transforms(x, lambda c: c.update(w=1e9)), "frame 0: the width and height"),
        (lambda x: x, lambda x: write_transforms(x, lambda c: c.update(cx=None)), "'cx' must be a finite number"),
        (lambda x: x, lambda x: write_transforms(x, lambda c: c.update(latlong=True)), "'latlong' is not supported"),
        (write_transforms, lambda x: save(x / "images" / NAMES[1], PIXELS[1, :8]), "24×8 pixels, but .* 24×16"),
        (lambda x: x, write_photos, "photos but no poses"),
    ],
)
def test_a_bad_capture_is_refused_with_its_file_and_the_cause(write, spoil, message, tmp_path):
    spoil(write(tmp_path))
    with pytest.raises((ValueError, OSError), match=f"{tmp_path}.*{message}"):
        wr.load_dataset(tmp_path)


def test_without_pycolmap_the_error_names_the_extra(tmp_path, monkeypatch):
    write_colmap(tmp_path)
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    with pytest.raises(OSError, match=r"wrender\[colmap\]"):
        wr.load_dataset(tmp_path)


def test_inspect_says_what_was_found_and_draws_both_splits(tmp_path, capsys):
    inspect(write_colmap(tmp_path / "data"), out=tmp_path / "cameras.png")

    said = capsys.readouterr().out.splitlines()
    assert {"Layout: COLMAP binary", "Photos: 8 train, 2 test", "Sizes: 24×16", "Points: 1"} <= set(said)
    red, _, blue = np.array(Image.open(tmp_path / "cameras.png"))[:, :500, :3].astype(int).T
    assert (blue - red > 50).sum() > (red - blue > 50).sum() > 50
    with pytest.raises(ValueError, match="among the photos"):
        inspect(tmp_path / "data", out=tmp_path / "data/images/cameras.png")
