import math

import pytest
import torch
from folders import write_tensoir
from skimage.metrics import peak_signal_noise_ratio

import wrender as wr
from wrender.evaluation import metrics


@pytest.fixture(scope="module")
def root(truth, photos, tmp_path_factory):
    return write_tensoir(tmp_path_factory.mktemp("tensoir"), truth, photos, photos.cameras[10:12], spp=256)


def test_the_truth_scores_well_whatever_the_scale_of_its_albedo(truth, root):
    """The stored pictures have the seeds that scoring uses, so only their rounding differs."""
    darker = truth.relit(truth.lights, albedo_scale=(0.5, 0.8, 0.25))

    report = wr.evaluate(darker, wr.load_dataset(root, "test"), root / "lights", spp=256)

    assert report.albedo_scale == pytest.approx((2, 1.25, 4), rel=0.01)
    assert report.scores["relit_psnr"] > 45 and report.scores["albedo_psnr"] > 42 and report.scores["relit_ssim"] > 0.99
    assert report.scores["normal_error_deg"] < report.scores["normal_error_foreground_deg"] < 0.6
    assert report.scores["novel_view_psnr"] < 22  # The scale is never applied to novel views.


def test_an_empty_scene_scores_as_a_white_picture(root):
    data = wr.load_dataset(root, "test")
    stored = [wr.read_image(path, raw=True).numpy() for path in data.paths]
    photos = [1 + (image[..., :3] - 1) * image[..., 3:] for image in stored]
    expected = sum(peak_signal_noise_ratio(photo, 0 * photo + 1, data_range=1) for photo in photos) / 2

    assert wr.evaluate(wr.Scene([]), data).scores["novel_view_psnr"] == pytest.approx(expected, abs=1e-3)


def test_normals_are_blended_towards_up_by_their_own_alpha():
    east = torch.tensor([[1.0, 0, 0]]).expand(3, 3)
    angles = metrics.angle_deg(metrics.scored_normal(east, torch.tensor([1, 0.5, 0])), east)
    torch.testing.assert_close(angles, torch.tensor([0.0, 45, 90]))


def test_ssim_of_flat_pictures_is_their_luminance_term():
    assert metrics.ssim(torch.full((16, 16, 3), 0.5), torch.full((16, 16, 3), 0.25)) == pytest.approx(0.8, abs=1e-3)
    assert math.isfinite(metrics.psnr(0))


def test_a_folder_without_the_test_lights_is_an_error(truth, root, tmp_path):
    with pytest.raises(ValueError, match="has no <light>"):
        wr.evaluate(truth, wr.load_dataset(root, "test"), tmp_path)
