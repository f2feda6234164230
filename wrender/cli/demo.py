"""`wrender demo`."""

from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from wrender import scenes
from wrender.fitting.fit import fit
from wrender.fitting.schedule import Schedule
from wrender.io.sheets import write_sheet
from wrender.io.video import write_video
from wrender.model.camera import Camera, orbit
from wrender.ops._checks import choose_device
from wrender.transport.rendering import render
from wrender.transport.scene import Scene

_PHOTOS, _PHOTO_SPP = 40, 16
_SHEET_SPP, _TURNTABLE_FRAMES, _TURNTABLE_SPP = 48, 24, 12
_NEW_SKIES = "sunset", "moonlight", "neon"


def _views(frames: int, size: int) -> list[Camera]:
    return orbit((0, 0, -0.08), 4, frames, elevation_deg=28, fov_deg=31, size=size)


def _sheet_row(scene: Scene, camera: Camera, bar: tqdm) -> list[Tensor]:
    row = []
    for subject in scene, *(scene.relit([scenes.sky(name)]) for name in _NEW_SKIES):
        out = render(subject, camera, _SHEET_SPP, seed=0, background=0)
        row.append(out.shown("color"))
        bar.update()
    return [row[0], out.shown("albedo"), out.shown("normal"), *row[1:]]


def run_demo(out: Path, minutes: float, size: int, device: str | None) -> None:
    Schedule.of(minutes, None)  # Refuses a bad budget before the photos are taken.
    cameras, truth = scenes.dome(_PHOTOS, size), scenes.still_life().to(choose_device(device))
    out.mkdir(parents=True, exist_ok=True)
    photos = scenes.photograph(truth, tqdm(cameras, desc="photographing", unit="photo"), _PHOTO_SPP)
    scene = fit(photos, minutes=minutes, device=device, out=out / "demo-run", overwrite=True)

    pictures = 2 * (1 + len(_NEW_SKIES)) + _TURNTABLE_FRAMES
    with torch.no_grad(), tqdm(total=pictures, desc="relighting", unit="picture") as bar:
        rows = [_sheet_row(subject, _views(1, size * 6 // 5)[0], bar) for subject in (scene, truth)]
        titles = ["the photos' light", "albedo", "normals", *_NEW_SKIES]
        write_sheet(out / "contact_sheet.png", rows, titles, ["recovered", "truth"])
        relit, frames = scene.relit([scenes.sky(_NEW_SKIES[0])]), []
        for camera in _views(_TURNTABLE_FRAMES, size):
            frames.append(render(relit, camera, _TURNTABLE_SPP, seed=0, background=0).shown("color"))
            bar.update()
        write_video(out / "turntable.gif", frames, fps=1 / 0.12)
    print(f"Wrote {out / 'contact_sheet.png'}, {out / 'turntable.gif'} and the run {out / 'demo-run'}")
