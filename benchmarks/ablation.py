"""Fit a dataset for equal times with parts of flash-cache switched on and off, and score each fit."""

from pathlib import Path
from typing import Any

import tyro

import wrender as wr

_FULL = {"shading": "categorical", "lobes": 8, "fast_directions": 16}
VARIANTS: dict[str, dict[str, Any]] = {
    "full": _FULL,
    "no-control-variate": _FULL | {"fast_directions": 0},
    "nor-vmf": {"shading": "categorical"},
    "nor-categorical": {"shading": "all"},
    "default": {},
    "not-joint": {"joint": 0},
    "unseen": {"unseen": 1},
    "proposal": {"proposal": True},
}
_SCORES = "novel_view_psnr", "relit_psnr", "albedo_psnr", "normal_error_deg"


def main(
    data: Path, /, envmaps: Path, minutes: float = 1.5, downscale: int = 4, variants: tuple[str, ...] = tuple(VARIANTS)
) -> None:
    """Run the benchmark. It scores the first two test views."""
    photos, test = (wr.load_dataset(data, split, downscale) for split in ("train", "test"))
    photos = wr.Dataset(photos.cameras, list(photos.images))
    test = wr.Dataset(test.cameras[:2], [test.images[view] for view in range(2)], test.paths[:2])
    wr.fit(photos, steps=4, progress=False, **_FULL)  # Compiles the kernels.
    print(f"{'':20}", *_SCORES)
    for name in variants:
        scores = wr.evaluate(wr.fit(photos, minutes=minutes, progress=False, **VARIANTS[name]), test, envmaps).scores
        print(f"{name:20}", *(f"{scores[score]:{len(score)}.2f}" for score in _SCORES), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
