import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.color import rgb2xyz

import wrender as wr
from wrender.io.color import to_linear, to_srgb


@given(st.floats(0, 100))
def test_the_srgb_curve_inverts(value):
    assert to_linear(to_srgb(torch.tensor(value, dtype=torch.float64))).item() == pytest.approx(value, abs=1e-7)


def test_a_png_is_decoded_and_premultiplied_and_written_back_unchanged(tmp_path):
    stored = np.random.default_rng(0).integers(1, 256, (5, 7, 4), dtype=np.uint8)
    stored[..., 1] = stored[..., 2] = stored[..., 0]  # Grey, so that luminance is the linear value
    Image.fromarray(stored).save(tmp_path / "in.png")

    image = wr.read_image(tmp_path / "in.png")
    wr.write_image(tmp_path / "out.png", image)

    np.testing.assert_allclose(image[..., 0], rgb2xyz(stored[..., :3])[..., 1] * stored[..., 3] / 255, atol=1e-5)
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), stored)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB"])
def test_other_kinds_of_png_give_the_same_colour(mode, tmp_path):
    Image.new("RGB", (3, 2), (102, 102, 102)).convert(mode).save(tmp_path / "grey.png")
    torch.testing.assert_close(wr.read_image(tmp_path / "grey.png", raw=True)[..., :3], torch.full((2, 3, 3), 0.4))


@pytest.mark.parametrize(("suffix", "tolerance"), [(".exr", 0), (".hdr", 0.01)])
def test_a_light_keeps_its_sun_and_its_orientation(suffix, tolerance, tmp_path):
    texels = (1 + torch.rand(8, 16, 1)).repeat(1, 1, 3)
    texels[1, 3] = 2e5  # More than half precision holds

    wr.write_image(tmp_path / f"sky{suffix}", texels)

    torch.testing.assert_close(wr.EnvMap.load(tmp_path / f"sky{suffix}").texels, texels, rtol=tolerance, atol=0)


def test_negative_texels_become_zero_and_nan_is_refused(tmp_path):
    wr.write_image(tmp_path / "lossy.exr", torch.full((2, 4, 3), -1e-3))
    wr.write_image(tmp_path / "nan.exr", torch.full((2, 4, 3), math.nan))

    assert not wr.EnvMap.load(tmp_path / "lossy.exr").texels.any()
    with pytest.raises(ValueError, match=r"nan\.exr.*NaN"):
        wr.EnvMap.load(tmp_path / "nan.exr")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".exr", ".hdr"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_truncated_file_is_an_error_that_names_it(suffix, kept, tmp_path):
    path = tmp_path / f"cut{suffix}"
    wr.write_image(path, torch.rand(64, 64, 3))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])

    with pytest.raises(ValueError, match="cut" + suffix):
        wr.read_image(path)
