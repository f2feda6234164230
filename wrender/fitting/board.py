"""A fit's log for TensorBoard."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from wrender.io.extras import import_extra
from wrender.io.sheets import to_bytes


class Board:
    """Writes only if it is enabled, and only within `open`."""

    def __init__(self, folder: Path, enabled: bool) -> None:
        self.folder, self.enabled = folder, enabled
        self._writer: Any = None
        if enabled:
            import_extra("tensorboard", "tensorboard")

    def files(self) -> list[Path]:
        return list(self.folder.glob("events.out.tfevents.*"))

    @contextmanager
    def open(self, first_step: int) -> Iterator[None]:
        """What a killed fit logged from this step on, which is after its last checkpoint, is struck out."""
        if not self.enabled:
            yield
            return
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(str(self.folder), purge_step=first_step, flush_secs=5) as self._writer:
            yield

    def error(self, stage: str, step: int, error: float) -> None:
        if self.enabled:
            self._writer.add_scalar(f"error/{stage}", error, step)
            self._writer.add_scalar(f"psnr/{stage}", -10 * math.log10(error), step)

    def pictures(self, step: int, pictures: dict[str, Tensor]) -> None:
        for name, picture in pictures.items() if self.enabled else ():
            self._writer.add_image(f"preview/{name}", to_bytes(picture), step, dataformats="HWC")
