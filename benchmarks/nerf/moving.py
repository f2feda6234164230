"""Fit a moving scene with and without the temporal distortion, and score views from new places at new times."""

from pathlib import Path

import torch
import tyro

import wrender as wr
from wrender.io.sheets import write_sheet

SMALL = {"width": 64, "depth": 4, "head_width": 32, "coarse_samples": 24, "importance_samples": 24, "rays": 256}
# Waves no finer than the 48-pixel photos and their 100 moments can determine, and a rate for a short fit
TUNED = {"position_bands": 5, "position_exponent": 2, "time_bands": 1, "time_exponent": 0, "learning_rate": 3e-3}


def main(steps: int = 3000, out: Path = Path("moving.png"), seed: int = 0, classic: bool = False) -> None:
    """Print both PSNRs.

    Args:
        steps: Of each fit.
        out: For a picture of both fits above the truth.
        seed: Of both fits.
        classic: Keep the default encodings and learning rate. Photos and test views then share four moments.
    """
    times = torch.randperm(100, generator=torch.Generator().manual_seed(0)) / 99  # One photo of each moment
    tested = (torch.arange(8) + 0.5) / 8
    if classic:
        times, tested = ((x * 4).floor().clamp_max(3) / 3 for x in (times, tested))
    photos = wr.scenes.film(camera.at(time) for camera, time in zip(wr.scenes.dome(100, 48), times, strict=True))
    orbit = wr.orbit((0, 0, 0), 4, 8, elevation_deg=25, fov_deg=32, size=48)
    test = wr.scenes.film(camera.at(time) for camera, time in zip(orbit, tested, strict=True))
    rows, options = [], SMALL | {"temporal_width": 64} | ({} if classic else TUNED)
    for temporal in False, True:
        scene = wr.fit(photos, "nerf", steps=steps, seed=seed, progress=False, temporal=temporal, **options)
        print(
            f"{'temporal' if temporal else 'static':9}{wr.evaluate(scene, test).scores['fine_psnr']:.2f} dB", flush=True
        )
        rows.append([wr.render(scene, camera, background=0).shown("color") for camera in test.cameras])
    truth = [wr.render(wr.scenes.hopping_ball(x.time), x, 4, seed=0, background=0).shown("color") for x in test.cameras]
    titles = [f"time {camera.time:.2f}" for camera in test.cameras]
    write_sheet(out, [*rows, truth], titles, ["static", "temporal", "truth"])


if __name__ == "__main__":
    tyro.cli(main)
