import json
import math

import pytest
import torch
from folders import write_tensoir

import wrender as wr


def assert_same(actual, expected, views):
    assert len(actual) == len(views)
    for index, view in enumerate(views):
        torch.testing.assert_close(actual.cameras[index].rays(), expected.cameras[view].rays())
        image = expected.images[view]
        torch.testing.assert_close(actual.images[index], torch.minimum(image, image[..., 3:]), atol=0.006, rtol=0)


def edit(folder, change):
    file = folder / "transforms_train.json"
    content = json.loads(file.read_bytes())
    change(content)
    file.write_text(json.dumps(content))


def test_blender_frames_keep_the_order_of_their_file(blender_folder, photos):
    assert_same(wr.load_dataset(blender_folder, "test"), photos, [5, 2])


def test_tensoir_takes_the_photo_under_the_training_light(truth, photos, tmp_path):
    write_tensoir(tmp_path, truth, photos, photos.cameras[:1], spp=1)

    assert_same(wr.load_dataset(tmp_path), photos, range(len(photos)))
    assert wr.load_dataset(tmp_path, "test").paths[0].name == "rgba_daylight_000.png"


def test_downscaling_averages_premultiplied_light_and_keeps_the_view(blender_folder):
    full, half = (wr.load_dataset(blender_folder, "test", downscale) for downscale in (1, 2))

    torch.testing.assert_close(half.images[0], full.images[0].view(24, 2, 24, 2, 4).mean((1, 3)))
    torch.testing.assert_close(
        half.cameras[0].rays(torch.tensor([3.0, 5])), full.cameras[0].rays(torch.tensor([6.0, 10]))
    )


def test_a_file_as_windows_saves_it_reads_the_same(blender_folder, photos):
    file = blender_folder / "transforms_test.json"
    file.write_text(file.read_text().replace("./test/", ".\\\\test\\\\"), encoding="utf-8-sig", newline="\r\n")

    assert_same(wr.load_dataset(blender_folder, "test"), photos, [5, 2])


@pytest.mark.parametrize(
    ("pose", "cause"),
    [
        ([[1, 0], [0, 1]], "4×4"),
        ("none", "numbers"),
        ([[math.nan] * 4] * 4, "NaN"),
        ([[0, 0, 0, 0]] * 3, "not a rotation"),
        ([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 4, 1]], "transposed"),
    ],
)
def test_a_malformed_pose_is_reported_with_its_file_and_frame(blender_folder, pose, cause):
    edit(blender_folder, lambda content: content["frames"][3].update(transform_matrix=pose))
    with pytest.raises(ValueError, match=rf"transforms_train\.json, frame 3: .*{cause}"):
        wr.load_dataset(blender_folder)


def test_an_angle_in_degrees_and_a_missing_split_are_reported(blender_folder):
    edit(blender_folder, lambda content: content.update(camera_angle_x=40))
    with pytest.raises(ValueError, match="radians"):
        wr.load_dataset(blender_folder)
    with pytest.raises(FileNotFoundError, match="no val split"):
        wr.load_dataset(blender_folder, "val")
