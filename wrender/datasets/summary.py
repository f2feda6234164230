"""A capture at a glance: in words, and as a picture of its cameras."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from wrender.datasets.dataset import Dataset
from wrender.io.atomic import replacing
from wrender.model.camera import Camera

_SHOWN_POINTS = 20_000
_OUTLINE = [0, 1, 2, 0, 3, 4, 0, 1, 5, 2, 3, 4, 1]  # Of a camera's position, its four corners and a peak on top


def _tally(kinds: Iterable[str]) -> str:
    counts = Counter(kinds)
    if len(counts) == 1:
        return next(iter(counts))
    return ", ".join(f"{kind} ({count})" for kind, count in counts.most_common(4)) + ", …" * (len(counts) > 4)


def _lens_kind(camera: Camera) -> str:
    return "pinhole" if camera.lens is None else "fisheye" if camera.lens.fisheye else "distorted"


def _width_deg(camera: Camera) -> float:
    left, middle, right = camera.rays(torch.tensor([[x * camera.width, camera.height / 2] for x in (0, 0.5, 1)]))[1]
    return sum(math.degrees(math.acos(min(1, float(side @ middle)))) for side in (left, right))


def describe(splits: Mapping[str, Dataset]) -> str:
    """What was found. A note that not every split has is given with the name of its own."""
    first, cameras = next(iter(splits.values())), [camera for data in splits.values() for camera in data.cameras]
    angles = sorted({round(_width_deg(camera), 1) for camera in cameras})
    span = f"{angles[0]}°" + f" to {angles[-1]}°" * (len(angles) > 1)
    positions = torch.stack([camera.position for camera in cameras])
    centre = ", ".join(f"{x:.3g}" for x in positions.mean(0))
    shared = [note for note in first.notes if all(note in data.notes for data in splits.values())]
    lines = [
        *shared,
        *(f"{note} ({split})" for split, data in splits.items() for note in data.notes if note not in shared),
        "Photos: " + ", ".join(f"{len(data)} {split}" for split, data in splits.items()),
        f"Sizes: {_tally(f'{camera.width}×{camera.height}' for camera in cameras)}",
        f"Lenses: {_tally(map(_lens_kind, cameras))}; {span} wide",
        f"Cameras: within {(positions - positions.mean(0)).norm(dim=1).max():.3g} of ({centre})",
        "Silhouettes: " + ("yes" if first.has_silhouettes else "none, so the photos have a background"),
    ]
    if first.light_names:
        lines.append(f"Lights: {', '.join(first.light_names)}")
    if first.points is not None:
        lines.append(f"Points: {len(first.points)}")
    return "\n".join(lines)


def _outline(camera: Camera, length: float) -> np.ndarray:
    places = torch.tensor([[0, 0], [1, 0], [1, 1], [0, 1], [0.5, -0.2]]) * torch.tensor([camera.width, camera.height])
    return (camera.position + length * F.pad(camera.rays(places).directions, (0, 0, 1, 0)))[_OUTLINE].numpy()


def draw_cameras(splits: Mapping[str, Dataset], path: Path) -> None:
    """The cameras, each a pyramid with a peak over its picture, and the sparse points, seen along each world axis."""
    positions = torch.stack([camera.position for data in splits.values() for camera in data.cameras])
    centre = positions.median(0).values
    radius = float((positions - centre).norm(dim=1).quantile(0.9)) or 1.0
    outlines = {name: np.stack([_outline(x, 0.12 * radius) for x in data.cameras]) for name, data in splits.items()}
    points = next(iter(splits.values())).points
    if points is not None:  # Stray ones would shrink everything else.
        points = points[:: math.ceil(len(points) / _SHOWN_POINTS)]
        distances = (points - centre).norm(dim=1)
        points = points[distances <= 2 * distances.median()]
    figure = Figure(figsize=(15, 5.4), layout="constrained")
    for axes, plane, side in zip(figure.subplots(1, 3), ([0, 1], [0, 2], [1, 2]), ("+z", "−y", "+x"), strict=True):
        if points is not None:
            axes.scatter(*points[:, plane].T, s=1, color="0.6", linewidths=0)
        for index, (name, lines) in enumerate(outlines.items()):
            axes.add_collection(LineCollection(list(lines[..., plane]), color=f"C{index}", linewidth=0.7, label=name))
        axes.set(xlabel="xyz"[plane[0]], ylabel="xyz"[plane[1]], title=f"from {side}")
        axes.autoscale()
        axes.set_aspect("equal", "datalim")
    axes.legend()
    with replacing(path) as temporary:
        figure.savefig(temporary)
