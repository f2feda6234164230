"""Photos with their cameras."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from wrender.datasets.photos import FromFiles, Photo
from wrender.datasets.photos import reduce as reduce
from wrender.model.camera import Camera
from wrender.ops._checks import check

_PROBES = 16  # Photos that are searched for a transparent pixel


@dataclass(frozen=True)
class Dataset:
    """Photos and their cameras.

    Attributes:
        cameras: One for each photo.
        images: Linear, premultiplied RGBA, each of shape (H, W, 4). Alpha is the object's silhouette, or all ones.
            Those from `load_dataset` are read from their files each time they are asked for.
        paths: The photos' files, if they came from files.
        load_seconds: How long loading took, without a search for poses. `fit` counts this against its budget.
        valid: For each photo, (H, W) booleans that are False on pixels to ignore; or None, if there are none.
        lights: For each photo, the index of the light that it was taken under; or None, if the layout names none.
        light_names: What the capture calls each of those lights.
        points: Sparse points on the scene's surfaces, shape (N, 3), if the capture has them.
        notes: What was found and how it was read, a line each.
        downscale: By how much the photos are smaller than the capture's.
        uneven_exposure: Whether exposure and white balance may differ between the photos.
        up: The world's up direction, if it is known. Otherwise a fit estimates it from the cameras.
    """

    cameras: Sequence[Camera]
    images: Sequence[Tensor]
    paths: Sequence[Path] = ()
    load_seconds: float = field(default=0.0, repr=False)
    valid: Sequence[Tensor] | None = None
    lights: Sequence[int] | None = None
    light_names: Sequence[str] = ()
    points: Tensor | None = None
    notes: Sequence[str] = ()
    downscale: float = 1
    uneven_exposure: bool = False
    up: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if len(self.cameras) != len(self.images) or len(self.cameras) == 0:
            counts = f"{len(self.cameras)} cameras and {len(self.images)} images"
            raise ValueError(f"a dataset needs one camera for each image, and at least one, but has {counts}")
        for name, entries in ("valid", self.valid), ("lights", self.lights):
            if entries is not None and len(entries) != len(self):
                raise ValueError(f"{name} needs an entry for each of the {len(self)} images, but has {len(entries)}")
        if self.points is not None:
            check("points", self.points, ("N", 3))

    def __len__(self) -> int:
        return len(self.cameras)

    def name(self, index: int) -> str:
        """What messages call a photo."""
        return str(self.paths[index]) if self.paths else f"images[{index}]"

    @cached_property
    def has_silhouettes(self) -> bool:
        """Whether alpha marks an object out, judging by up to 16 photos from all through the dataset."""
        views: Sequence[int] = range(len(self))
        if isinstance(self.images, FromFiles):
            views = [view for view, file in enumerate(self.images.files) if file.has_alpha or file.silhouette]
        alphas = (self.photo(view).alpha() for view in views[:: math.ceil(len(views) / _PROBES) or 1])
        return any(alpha is not None and alpha.min() < 0.5 for alpha in alphas)

    def photo(self, view: int) -> Photo:
        """One photo on the CPU, checked against its camera. Reading parts of it is cheaper than `images[view]`."""
        size = self.cameras[view].height, self.cameras[view].width
        if isinstance(self.images, FromFiles) and (photo := self.images.files[view].open()).stored.shape[:2] == size:
            return photo
        image = self.images[view]
        check(self.name(view), image, (*size, 4))
        image = image.detach().to("cpu", torch.float32)
        if not image.sum().isfinite():
            raise ValueError(f"{self.name(view)}: the image holds a NaN or an infinity")
        return Photo(image.numpy())

    def mask(self, view: int) -> Tensor | None:
        """`valid[view]` on the CPU, checked against its camera; or None, if the dataset ignores no pixels."""
        if self.valid is None:
            return None
        valid, size = self.valid[view], (self.cameras[view].height, self.cameras[view].width)
        if valid.dtype != torch.bool or valid.shape != size:
            found = f"{valid.dtype} of shape {tuple(valid.shape)}"
            raise ValueError(f"valid[{view}] must hold booleans of shape {size}, but holds {found}")
        return valid.cpu()
