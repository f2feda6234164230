"""The optional denoiser."""

import pytest
import torch
from shapes import lambertian, square

import wrender as wr
from wrender.io.color import to_srgb


def flat(rgb, **changes):
    """The layers of a grey wall that fills the picture."""
    one, normal = torch.ones_like(rgb[..., 0]), rgb.new_tensor([0, 0, 1]).expand_as(rgb)
    return wr.Layers(rgb, one, one, normal, torch.full_like(rgb, 0.5), one, 0 * one)._replace(**changes)


def noise(device, *shape):
    return 0.5 + torch.rand(*shape, 32, 32, 1, generator=torch.Generator().manual_seed(0)).to(device)


@pytest.mark.parametrize("background", [None, 0])
def test_it_brings_a_render_nearer_to_the_converged_one_and_leaves_the_rest_alone(background, device):
    texels = torch.rand(8, 16, 3, generator=torch.Generator().manual_seed(0)) ** 4 * 4
    objects = [wr.scenes.sphere(wr.Disney((0.8, 0.3, 0.2)), (0, 0, 0.5), 0.5), square(lambertian(0.6), size=3.0)]
    scene = wr.Scene(objects, [wr.EnvMap(texels)]).to(device)
    camera = wr.Camera.look_at((0, -4, 2), (0, 0, 0.2), fov_deg=45, width=64, height=48)
    noisy, truth = (wr.render(scene, camera, spp, seed=spp, background=background) for spp in (4, 128))

    smooth = wr.denoise(noisy)

    before, after = ((to_srgb(x.rgb) - to_srgb(truth.rgb)).square().mean() for x in (noisy, smooth))
    assert after < before / 3 and abs(smooth.rgb.sum() / truth.rgb.sum() - 1) < 0.01
    assert torch.equal(smooth.rgb[noisy.alpha == 0], noisy.rgb[noisy.alpha == 0]) and (noisy.alpha == 0).any()
    assert all(a is b for a, b in zip(smooth[1:], noisy[1:], strict=True))


@pytest.mark.parametrize("guide", ["normal", "depth", None])
def test_light_does_not_cross_an_edge_that_a_guide_shows(guide, device):
    right = (torch.arange(32, device=device) >= 16).float().expand(32, 32)
    edges = {"normal": torch.stack([right, 0 * right, 1 - right], dim=2), "depth": 1 + 2 * right}
    truth = (1 + 0.4 * right)[..., None].expand(32, 32, 3)

    smooth = wr.denoise(flat(truth * noise(device), **({guide: edges[guide]} if guide else {}))).rgb

    assert ((smooth[:, 16] - smooth[:, 15]).mean() > 0.3) == (guide is not None)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_texture_under_even_light_stays_sharp(dtype, device):
    albedo = (noise(device) / 2).expand(32, 32, 3).to(dtype)
    assert (wr.denoise(flat(2 * albedo, albedo=albedo)).rgb / albedo - 2).abs().mean() < 0.04


def test_the_pictures_of_a_batch_do_not_mix_and_the_exposure_changes_nothing(device):
    rgb = noise(device, 2).expand(2, 32, 32, 3)
    torch.testing.assert_close(wr.denoise(flat(rgb)).rgb[1], wr.denoise(flat(rgb[1] * 64)).rgb / 64)
    assert wr.denoise(flat(rgb[:0])).rgb.shape == (0, 32, 32, 3)


def test_gradients_and_what_is_no_picture_are_refused():
    rgb = torch.ones(4, 4, 3, requires_grad=True)
    with pytest.raises(NotImplementedError, match="rgb requires a gradient"):
        wr.denoise(flat(rgb))
    with pytest.raises(TypeError, match="Layers"):
        wr.denoise(rgb)
    with torch.no_grad():
        assert torch.allclose(wr.denoise(flat(rgb)).rgb, rgb)
        with pytest.raises(ValueError, match="height, width"):
            wr.denoise(flat(rgb[0]))
        with pytest.raises(ValueError, match="alpha"):
            wr.denoise(flat(rgb, alpha=torch.ones(4, 5)))
