from dataclasses import replace

import pytest
import torch
from captures import write_transforms
from hypothesis import given
from hypothesis import strategies as st

import wrender as wr
from wrender.fitting import streaming
from wrender.fitting.all_pixels import AllPixels
from wrender.fitting.hull import Hull
from wrender.fitting.pixels import TrainingPixels
from wrender.io.color import to_srgb

BOX = Hull(((-1.0, -1.0, -1.0), (1.0, 1.0, 1.0)), torch.ones(2, 2, 2, dtype=torch.bool))


def many(pixels, device):
    return pixels.pick(torch.arange(len(pixels.opaque_share()), device=device).repeat(40))


def assert_drawn_from(data, views, origins, directions, srgb):
    """Each ray passes through the centre of a pixel that has its colour and is not ignored."""
    for view, camera in enumerate(data.cameras):
        own = (views == view).cpu()
        pixels = camera.project((origins + directions).cpu()[own])[0]
        x, y = pixels.long().unbind(1)
        torch.testing.assert_close(pixels.frac(), torch.full_like(pixels, 0.5), atol=1e-3, rtol=0)
        torch.testing.assert_close(srgb.cpu()[own], to_srgb(data.images[view][y, x, :3]), atol=1e-3, rtol=0)
        assert own.any() and data.valid[view][y, x].all()


@pytest.mark.parametrize("most", [2**27, 1000])
@pytest.mark.parametrize("downscale", [1, 1.5])
def test_both_fits_train_on_the_right_rays_and_on_no_ignored_pixel(most, downscale, tmp_path, monkeypatch, device):
    monkeypatch.setattr(streaming, "MAX_KEPT", most)
    data = wr.load_dataset(write_transforms(tmp_path), downscale=downscale)
    valid = [torch.rand(x.height, x.width) < 0.5 for x in data.cameras]
    valid[0][:8, :8] = False
    data = replace(data, valid=valid, cameras=[camera.at(view) for view, camera in enumerate(data.cameras)])

    pixels, every = TrainingPixels(data, device, BOX), AllPixels(data, device)
    batch, drawn = many(pixels, device), every.draw(2000)

    assert_drawn_from(data, batch.views, *pixels.rays(batch), batch.srgb)
    assert_drawn_from(data, drawn.times, drawn.origins, drawn.directions, drawn.photo[:, :3])
    # Each of the 8 photos may round its share up to a whole tile.
    assert all(int(x.fingerprint.split()[0]) <= most + 8 * 64 for x in (pixels, every))


def test_ignored_pixels_do_not_carve_the_hull(photos, device):
    valid = torch.ones(len(photos), 48, 48, dtype=torch.bool)
    valid[3, :, :24] = False
    hidden = wr.Dataset(photos.cameras, [x * keep[..., None] for x, keep in zip(photos.images, valid, strict=True)])

    hulls = [TrainingPixels(x, device).hull for x in (photos, replace(hidden, valid=valid), hidden)]

    sizes = [torch.tensor(x.bounds).diff(dim=0).prod() * x.inside.float().mean() for x in hulls]
    assert sizes[2] < 0.8 * sizes[0] and 0.98 * sizes[0] < sizes[1] < 1.1 * sizes[0]


def test_everywhere_keeps_the_tiles_far_from_the_object(photos, device):
    near, every = (len(TrainingPixels(photos, device, BOX, everywhere).opaque_share()) for everywhere in (False, True))
    assert near < every == 24 * 6 * 6


@given(st.integers(0, 5000), st.integers(1, 5000))
def test_thinning_is_repeatable_and_takes_nothing_twice(count, most):
    kept = streaming.thinned(count, most, seed=3)
    assert len(kept) == min(count, most) and (kept.diff() > 0).all() and ((kept >= 0) & (kept < count)).all()
    assert torch.equal(kept, streaming.thinned(count, most, seed=3))


def test_a_fit_too_large_for_memory_names_the_least_downscale_that_fits_and_reads_no_photo(monkeypatch):
    def stream(downscale):
        side = 16000 // downscale
        return wr.Dataset(wr.scenes.dome(20, side), [None] * 20, downscale=downscale)

    monkeypatch.setattr(streaming, "available_bytes", lambda: 3 * 2**30)
    for downscale in 1, 3:
        with pytest.raises(ValueError, match=r"GB of memory, and 3.2 GB are free; --downscale 4 would fit"):
            wr.fit(stream(downscale), "ngp", steps=1)
    assert sum(streaming.PhotoStream(stream(4), 10).most) == pytest.approx(streaming.MAX_KEPT, abs=20)


def test_masks_that_do_not_suit_their_photos_are_refused(photos):
    with pytest.raises(ValueError, match=r"valid\[0\] must hold booleans of shape \(48, 48\)"):
        wr.fit(replace(photos, valid=torch.ones(24, 48, 48)), steps=1)
    with pytest.raises(ValueError, match="no pixel to train on"):
        wr.fit(replace(photos, valid=torch.zeros(24, 48, 48, dtype=torch.bool)), "nerf", steps=1)
