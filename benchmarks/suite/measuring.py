"""Measure a row: our side and each peer's, whether they agree, and the floor."""

import math
import statistics
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from suite import machine
from suite.rows import Case, Reported, Row, Setting, Work

_NOISY_RUNS = 5
_HOPELESS = 3  # A peer that costs this many times the best one at the small size is left out at the large.


@dataclass
class Side:
    name: str
    seconds: float
    peak_bytes: int
    variance: float | None = None
    score: float | None = None

    @property
    def cost(self) -> float:
        return self.seconds * (self.variance or 1)


@dataclass
class Size:
    size: str
    ours: Side
    floor_seconds: float | None = None
    peers: list[Side] = field(default_factory=list)  # The best first

    @property
    def ratio(self) -> float | None:
        return self.peers[0].cost / self.ours.cost if self.peers else None


@dataclass
class Result:
    name: str
    sizes: list[Size]
    failures: list[str]


def _tensor(values: Any) -> Tensor:
    return (values.detach().cpu() if isinstance(values, Tensor) else torch.from_numpy(np.array(values))).double()


def _run(name: str, work: Work, case: Case, device: torch.device) -> tuple[Side, Any]:
    """The side, and its result or, if that is noisy, all its results."""
    if case.rehearsal is None:
        work()
    seconds, result, peak = machine.with_peak(work, device)
    times, results = [seconds], [result]
    if case.rehearsal is None:
        times = []
        for seconds, again in machine.repeated(work, device, _NOISY_RUNS if case.noisy else 3):
            times.append(again.seconds if isinstance(again, Reported) else seconds)
            results += [again] * case.noisy
    elif isinstance(result, Reported):
        times = [result.seconds]
    side = Side(name, statistics.median(times), result.peak_bytes if isinstance(result, Reported) else peak)
    if case.noisy:
        result = torch.stack([_tensor(x).flatten() for x in results])
        side.variance = float(result.var(0).mean())
    if case.score is not None:
        side.score, result = case.score(result), None
    return side, None if isinstance(result, Reported) else result


def _check_equal(ours: Any, theirs: Any) -> None:
    """One value in a hundred may differ, since rounding can move a sample or a draw over a boundary."""
    for index, pair in enumerate(zip(ours, theirs, strict=True)):
        a, b = (_tensor(x).flatten() for x in pair)
        if 0 < abs(len(a) - len(b)) < 1e-3 * len(a):  # One sample more shifts all later ones.
            a, b = (x.sort().values[torch.linspace(0, len(x) - 1, 1000).long()] for x in (a, b))
        used = (a != 0) | (b != 0)
        typical = float(a[used & a.isfinite()].abs().median())
        if (share := 1 - float(torch.isclose(a, b, 2e-3, 2e-3 * typical)[used].double().mean())) > 0.01:
            raise ValueError(f"{share:.1%} of result {index} differs from ours")


def _check_means(ours: Tensor, theirs: Tensor) -> None:
    a, b = ours.sum(1), theirs.sum(1)
    if not abs(a.mean() - b.mean()) <= 0.02 * abs(a.mean()) + 6 * math.sqrt(a.var() / len(a) + b.var() / len(b)):
        raise ValueError(f"its estimate sums to {b.mean():.4g}, and ours to {a.mean():.4g}")


def _failure(who: str, error: Exception) -> str:
    traceback.print_exception(error)
    return f"{who}: {type(error).__name__}: {str(error).strip().partition(chr(10))[0][:120]}"


def _add_peers(size: Size, case: Case, truth: Any, device: torch.device, result: Result) -> None:
    earlier = result.sizes[0].peers
    hopeless = [side.name for side in earlier if side.cost > _HOPELESS * earlier[0].cost]
    for name, work in case.peers().items():
        if name in hopeless:
            continue
        try:
            side, found = _run(name, work, case, device)
            if found is not None:
                (_check_means if case.noisy else _check_equal)(truth, found)
            size.peers = sorted([*size.peers, side], key=lambda side: side.cost)
        except Exception as error:
            result.failures.append(_failure(name, error))


def measure(row: Row, device: torch.device, folder: Path, flops: float) -> Result:
    result = Result(row.name, [], [])
    for scale in row.scales:
        who = "wrender"
        try:
            torch.manual_seed(0)
            case = row.make(Setting(scale, device, folder), **row.options)
            if case.rehearsal is not None and scale == 1:
                case.rehearsal()
            ours, truth = _run(who, case.ours, case, device)
            result.sizes.append(size := Size(case.size, ours))
            if case.moved:
                size.floor_seconds = max(case.moved / machine.bandwidth(case.moved, device), case.operations / flops)
            who = "the peer"
            _add_peers(size, case, truth, device, result)
        except Exception as error:
            result.failures.append(_failure(who, error))
            if who == "wrender":
                break
    return result
