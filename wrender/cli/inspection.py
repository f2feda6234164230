"""`wrender inspect`. It imports what it needs when it runs, so that `--help` is instant."""

from contextlib import suppress
from pathlib import Path
from typing import Literal


def inspect(
    data: Path,
    /,
    out: Path = Path("cameras.png"),
    downscale: int = 1,
    light: tuple[str, ...] = (),
    masks: Literal["silhouette", "ignore"] | None = None,
    poses: Path | None = None,
) -> None:
    """Say what a capture holds and how it is read, and draw its cameras.

    Args:
        data: A capture in any layout that fit reads.
        out: The picture of the cameras.
        downscale: Divide the photos' size by this.
        light: Which of TensoIR's or OpenIllumination's lights to take the photos of, or all.
        masks: Read mask files as the object's silhouette, or as pixels to ignore; by default as the layout has it.
        poses: For a bare folder of photos, the folder that keeps their poses, such as the run's.
    """
    from wrender.datasets.layouts import MissingSplitError
    from wrender.datasets.loading import load_dataset, log
    from wrender.datasets.summary import describe, draw_cameras
    from wrender.fitting.framing import Framing, estimate_up

    splits, missing = {}, []
    for split in "train", "val", "test":
        log.disabled = True  # What it would say is among the notes.
        try:
            splits[split] = load_dataset(data, split, downscale, light=light, masks=masks, poses=poses)
        except MissingSplitError as error:
            missing.append(error)
        finally:
            log.disabled = False
    if not splits:
        raise missing[0]
    print(describe(splits))
    first = next(iter(splits.values()))
    if not first.has_silhouettes:
        with suppress(ValueError):  # Cameras that all stand in one place have no box.
            print("Box:", *(f"{x:.6g}" for corner in Framing.of(first).box for x in corner))
    print("Up:", ",".join(f"{x:.3f}" for x in first.up or estimate_up(first.cameras)))
    if any(out.parent.resolve() == photos.paths[0].parent.resolve() for photos in splits.values()):
        raise ValueError(f"{out}: would lie among the photos, and be taken for one; choose another --out")
    draw_cameras(splits, out)
    print(f"Wrote {out}")
