"""The subcommands that fit and check. Each imports what it needs when it runs, so that `--help` is instant."""

import json
import os
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

from wrender.model.nerf_options import NeRFFitOptions
from wrender.model.options import FlashCacheOptions, Preset

Split = Literal["train", "val", "test"]
Masks = Literal["silhouette", "ignore"]
_FLASH_CACHE, _NERF = FlashCacheOptions(), NeRFFitOptions()


def run_folder(run: Path) -> Path:
    """Of a run folder or a scene file."""
    return run if run.is_dir() else run.parent


def demo(out: Path = Path("wrender-demo"), minutes: float = 1.6, size: int = 200, device: str | None = None) -> None:
    """Photograph a procedural scene, fit it, and relight it under three skies. Needs no download.

    Args:
        out: The folder for the contact sheet, the turntable and the run.
        minutes: For the fit.
        size: Pixels a side, of the photos.
        device: cpu or cuda; by default CUDA where there is one.
    """
    from wrender.cli.demo import run_demo

    run_demo(out, minutes, size, device)


def fit(
    data: Path,
    /,
    out: Path,
    method: Literal["flash-cache", "ngp", "nerf"] = "flash-cache",
    minutes: float | None = None,
    steps: int | None = None,
    downscale: int = 1,
    light: tuple[str, ...] = (),
    masks: Masks | None = None,
    box: tuple[float, ...] = (),
    exposure: Literal["auto", "even", "uneven"] = "auto",
    seed: int = 0,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: bool = False,
    preset: Preset = "default",
    flash_cache: FlashCacheOptions = _FLASH_CACHE,
    nerf: NeRFFitOptions = _NERF,
) -> None:
    """Fit a scene to a dataset's training photos.

    Args:
        data: A dataset or capture folder, or a bare folder of photos.
        out: The run folder.
        method: flash-cache can be relit; ngp gives novel views only; nerf is the classic, slow NeRF.
        minutes: Wall-clock budget, without a pose search (default 15, or 5 for ngp; nerf takes a million steps).
        steps: A budget of steps instead, which is repeatable on the CPU.
        downscale: Divide the photos' size by this.
        light: Of a dataset with several lights, those to fit.
        masks: How to read the capture's masks; by default as its format does.
        box: Where the object is, without silhouettes: a factor on the default box's size, or X0 Y0 Z0 X1 Y1 Z1.
        exposure: Whether exposure and white balance vary between the photos; by default they do in real captures.
        seed: For the fit's random numbers.
        device: cpu or cuda; by default CUDA where there is one.
        resume: Continue the run in the folder.
        overwrite: Replace the run in the folder.
        tensorboard: Log to the run's tensorboard folder, which needs the tensorboard extra.
        preset: The defaults of the --flash-cache options; paper gives the published sizes, which need a GPU.
        flash_cache: For --method flash-cache.
        nerf: For --method nerf.
    """
    started = time.monotonic()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Torch then keeps the large tables in huge pages.
    from wrender.datasets.dataset import Dataset
    from wrender.datasets.loading import load_dataset
    from wrender.fitting.fit import fit
    from wrender.fitting.run_folder import RunFolder
    from wrender.fitting.team import launched_team

    options = {}
    for owner, given in ("flash-cache", flash_cache), ("nerf", nerf):
        if given != type(given)():
            if method != owner:
                raise ValueError(f"--{owner} options need --method {owner}, but the method is {method}")
            options = asdict(given)
    if len(box) not in (0, 1, 6):
        raise ValueError(f"--box takes one factor, or the six numbers of two corners, but got {len(box)} numbers")
    options["box"] = None if not box else box[0] if len(box) == 1 else (box[:3], box[3:])
    options |= {"tensorboard": tensorboard, "uneven_exposure": None if exposure == "auto" else exposure == "uneven"}

    def load() -> Dataset:
        RunFolder(out, resume, overwrite, tensorboard)  # Refuses before the photos are read.
        return load_dataset(data, downscale=downscale, light=light or None, masks=masks, poses=out)

    with launched_team() as team:
        starting, photos = time.monotonic() - started, team.in_turn(load)
        photos = replace(photos, load_seconds=starting + photos.load_seconds)
        options |= {"out": out, "resume": resume, "overwrite": overwrite, "distributed": team.size > 1}
        fit(photos, method, minutes, steps, seed, device=device, **options)
    if team.leads:
        print(f"Wrote the scene and its previews to {out}")


def evaluate(
    run: Path,
    data: Path,
    /,
    envmaps: Path | None = None,
    out: Path | None = None,
    split: Split = "test",
    downscale: int = 1,
    light: tuple[str, ...] = (),
    masks: Masks | None = None,
    spp: int | None = None,
    lpips: bool = False,
    device: str | None = None,
) -> None:
    """Score a fit against a dataset: print a table, and write eval.json and eval.png.

    Args:
        run: A run folder or a scene file.
        data: The dataset.
        envmaps: A folder with the maps, or the lamps.json, of the dataset's other lights, to score relighting.
        out: The folder for the two files; by default the run's.
        split: Of the dataset.
        downscale: Divide the photos' size by this.
        light: Of a dataset with several lights, the one that the scene's own light stands for.
        masks: How to read the capture's masks; by default as its format does.
        spp: Samples a pixel (default 64, or one ray for an ngp or nerf fit).
        lpips: Add LPIPS, which needs the lpips extra and downloads AlexNet's weights once.
        device: cpu or cuda; by default CUDA where there is one.
    """
    from wrender.datasets.loading import load_dataset
    from wrender.evaluation.scoring import evaluate
    from wrender.io.atomic import replacing
    from wrender.io.sheets import write_sheet
    from wrender.transport.scene import load

    scene, folder = load(run, device), run_folder(run)
    photos = load_dataset(data, split, downscale, light=light or None, masks=masks, poses=folder)
    report = evaluate(scene, photos, envmaps, spp=spp, lpips=lpips, progress=True)
    print(report)
    out = out or folder
    with replacing(out / "eval.json") as temporary:
        scales = {"albedo_scale": report.albedo_scale, "light_scale": report.light_scale}
        temporary.write_text(json.dumps(report.scores | scales, indent=2) + "\n")
    rows = [[picture for pair in pairs for picture in pair] for pairs in report.pictures.values()]
    write_sheet(out / "eval.png", rows, ["ours", "truth"] * (len(rows[0]) // 2), list(report.pictures))
    print(f"Wrote {out / 'eval.json'} and {out / 'eval.png'}")


def gradcheck(out: Path = Path("gradcheck.png"), only: str = "", device: str | None = None) -> None:
    """Compare the gradient of every op, and of every kind of parameter of render, with finite differences.

    Args:
        out: The picture of some derivatives, beside their finite differences.
        only: Run only the checks that have this in their name, such as ops or density.
        device: cpu or cuda; by default CUDA where there is one.
    """
    from wrender.cli.gradcheck import run_gradcheck

    run_gradcheck(out, only, device)
