"""Pass over a dataset's photos in bounded memory, keeping a bounded share of their pixels."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import psutil
import torch
from torch import Tensor

from wrender.datasets.dataset import Dataset
from wrender.datasets.photos import FromFiles

MAX_KEPT = 2**27  # Pixels. A quarter of an hour of training draws about as many.
_MODEL_BYTES = 2**30  # For a fit's fields, their optimiser and a step
_FILE_BYTES, _PIXEL_BYTES = 16, 32  # While a photo is read, for each pixel of its file and of its camera
_READING_BYTES = 2**31  # For all the photos that are read at once
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
Result = TypeVar("Result")


def available_bytes() -> int:
    """What the machine has free, or what a container allows this process beyond its present size."""
    free = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else "max"
    return free if limit == "max" else min(free, int(limit) - psutil.Process().memory_info().rss)


def thinned(count: int, most: int, seed: int) -> Tensor:
    """The numbers below `count` or, if they are too many, a random one from each of `most` equal runs of them."""
    if count <= most:
        return torch.arange(count)
    starts = torch.arange(most + 1) * count // most
    return starts[:-1] + torch.randint(2**62, (most,), generator=torch.Generator().manual_seed(seed)) % starts.diff()


class PhotoStream:
    """Refuses, before any photo is read, a fit that the memory cannot hold at `kept_bytes` for a kept pixel.

    Attributes:
        most: For each photo, how many of its squares of side `tile` may be kept.
    """

    def __init__(self, data: Dataset, kept_bytes: float, tile: int = 1) -> None:
        tiles = [math.ceil(camera.width / tile) * math.ceil(camera.height / tile) for camera in data.cameras]
        sizes = [count * tile**2 for count in tiles]
        files = [math.prod(x.size) for x in data.images.files] if isinstance(data.images, FromFiles) else [0]
        total, largest, file_bytes, free = sum(sizes), max(sizes), _FILE_BYTES * max(files), available_bytes()
        self.most = [math.ceil(count * min(1, MAX_KEPT / total)) for count in tiles]

        def needs(downscale: float) -> tuple[float, float]:
            """Throughout, and for each photo that is being read."""
            area = (data.downscale / downscale) ** 2
            return _MODEL_BYTES + kept_bytes * min(total * area, MAX_KEPT), file_bytes + _PIXEL_BYTES * largest * area

        held, reading = needs(data.downscale)
        if held + reading > free:
            larger = range(int(data.downscale) + 1, int(data.downscale * math.sqrt(largest) / 16))
            advice = next((f"--downscale {k} would fit" for k in larger if sum(needs(k)) <= free), None)
            raise ValueError(
                f"{data.name(0)} and the other photos: a fit needs about {(held + reading) / 1e9:.1f} GB of memory, "
                f"and {free / 1e9:.1f} GB are free; {advice or 'no --downscale would fit'}"
            )
        self._threads = max(1, min(torch.get_num_threads(), int(min(_READING_BYTES, free - held) / reading)))

    def map(self, read: Callable[[int], Result]) -> Iterator[Result]:
        """`read(view)` for each photo in turn, worked out in threads that stay only a little ahead."""
        with ThreadPoolExecutor(self._threads) as pool:
            waiting: deque[Future[Result]] = deque()
            for view in range(len(self.most)):
                waiting.append(pool.submit(read, view))
                if len(waiting) > self._threads:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)
