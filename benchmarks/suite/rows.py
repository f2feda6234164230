"""What a row of the table is."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

Work = Callable[[], Any]


class Setting(NamedTuple):
    scale: int  # 1 or 10
    device: torch.device
    folder: Path  # For files; all rows of a run share it.

    def side(self, small: int, dimensions: int = 2) -> int:
        """Of a square or a cube that grows with the scale."""
        return round(small * self.scale ** (1 / dimensions))


class Reported(NamedTuple):
    """What work returns if it measures itself, as a process of its own does."""

    seconds: float
    peak_bytes: int


@dataclass
class Case:
    """A row at one size.

    Attributes:
        size: In words.
        ours: The work to time.
        peers: Makes the same work in other programs, by name. A result must agree with ours, unless it is `None`.
        noisy: Each call gives a new Monte Carlo estimate, so that a side's cost is its time times its variance.
        score: The PSNR of a result, for work that peers do by other methods. The ratio is then only a bound.
        rehearsal: For long work: something short that loads the same kernels. Each side then runs only once.
        moved: The bytes that any implementation must read and write, for the floor.
        operations: Its arithmetic, counted from the formulae with one for each addition, product or function.
    """

    size: str
    ours: Work
    peers: Callable[[], dict[str, Work]] = dict
    noisy: bool = False
    score: Callable[[Any], float] | None = None
    rehearsal: Work | None = None
    moved: int = 0
    operations: float = 0


class Row(NamedTuple):
    name: str
    make: Callable[[Setting], Case]
    scales: tuple[int, ...]
    options: dict[str, Any]


ROWS: dict[str, Row] = {}


def row(name: str, /, scales: tuple[int, ...] = (1, 10), **options: Any) -> Callable[[Any], Any]:
    """Register a function that makes a `Case` from a `Setting` and these options."""

    def register(make: Any) -> Any:
        ROWS[name] = Row(name, make, scales, options)
        return make

    return register
