"""Compare autograd with central finite differences, for deterministic and Monte Carlo functions alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from scipy import stats
from torch import Tensor

from wrender.ops._checks import check

Verdict = Literal["pass", "fail", "too noisy to tell"]

_FIRST_RUNS = 8
_NOISY_STEP = 0.02  # Of a tensor's root mean square. Much less, and the few paths that change dominate the noise.
_RISK = 1e-3  # Of a wrong verdict, each time that the runs so far are judged


class Comparison(NamedTuple):
    """The derivative along one direction in one tensor, found both ways, with standard errors."""

    tensor: int  # Its place among the arguments
    direction: str
    autograd: float
    autograd_error: float
    difference: float
    difference_error: float  # Truncation and rounding included
    verdict: Verdict


@dataclass(frozen=True)
class GradientReport:
    """It is true if every comparison passed, and prints as a table."""

    comparisons: list[Comparison]

    @property
    def verdict(self) -> Verdict:
        verdicts = {comparison.verdict for comparison in self.comparisons}
        return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "too noisy to tell"

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __str__(self) -> str:
        lines = [f"{'tensor':6}  {'direction':9}  {'autograd':>23}  {'finite difference':>23}  verdict"]
        for c in self.comparisons:
            ours, theirs = (
                f"{c.autograd:.6g} ± {c.autograd_error:.1e}",
                f"{c.difference:.6g} ± {c.difference_error:.1e}",
            )
            lines.append(f"{c.tensor:<6}  {c.direction:9}  {ours:>23}  {theirs:>23}  {c.verdict}")
        return "\n".join([*lines, f"overall: {self.verdict}"])


class _Probe:
    """A function as one number: a fixed, random, positive weighting of its outputs."""

    def __init__(self, function: Callable[..., Any], tensors: Sequence[Tensor], seed: int) -> None:
        self.function, self.tensors, self.seed = function, tensors, seed
        first, second = self._outputs(0), self._outputs(1)
        if not (len(first) > 0 and first.isfinite().all()):
            raise ValueError("the function must return finite numbers at the given tensors")
        self.noisy = not torch.equal(first, second)
        self.epsilon = max(torch.finfo(x.dtype).eps for x in (first, *tensors))
        self.weights = (0.5 + torch.rand_like(first, dtype=torch.float64)) / len(first) if len(first) > 1 else 1
        self.rounding = self.epsilon * float((first.detach() * self.weights).abs().sum())

    def _outputs(self, run: int) -> Tensor:
        torch.manual_seed((self.seed * 1_000_003 + run) % 2**63)
        result = self.function(*self.tensors)
        parts = result if isinstance(result, tuple | list) else [result]
        if not all(isinstance(part, Tensor) for part in parts):
            raise TypeError(f"the function must return a tensor or a tuple of tensors, not {type(result).__name__}")
        return torch.cat([part.flatten() for part in parts])

    def value(self, run: int) -> Tensor:
        return (self._outputs(run).double() * self.weights).sum()

    def gradient(self, tensor: Tensor, run: int) -> Tensor:
        value = self.value(run)
        if not value.requires_grad:
            return torch.zeros_like(tensor)
        return torch.autograd.grad(value, tensor, materialize_grads=True, retain_graph=True)[0]

    @torch.no_grad()
    def difference(self, tensor: Tensor, direction: Tensor, step: float, run: int) -> float:
        """Both sides see the same random numbers. The tensor is edited in place, for whatever else holds it."""
        original, values = tensor.clone(), []
        try:
            for signed in step, -step:
                tensor.data.copy_(original + signed * direction)
                values.append(float(self.value(run)))
        finally:
            tensor.data.copy_(original)
        return (values[0] - values[1]) / (2 * step)


def _judge(rows: Tensor, rounding: float, typical: float, tolerance: float) -> tuple[list[float], Verdict]:
    """Each row is a run: autograd, the difference at the step, and the difference at twice the step."""
    runs = len(rows)
    autograd, near, far = rows.T

    def error(samples: Tensor) -> float:
        return float(samples.std()) / math.sqrt(runs) if runs > 1 else 0.0

    quantile = float(stats.t.isf(_RISK / 2, runs - 1)) if runs > 1 else 3.0
    truncation = max(abs(float((near - far).mean())) - 2 * error(near - far), 0) / 3
    systematic = math.hypot(truncation, rounding)
    ours, theirs = float(autograd.mean()), float(near.mean())
    numbers = [ours, error(autograd), theirs, math.hypot(error(near), systematic)]
    gap, doubt = abs(ours - theirs), quantile * math.hypot(error(autograd - near), systematic)
    allowed = tolerance * max(abs(ours), abs(theirs), typical)
    if not math.isfinite(ours) or gap - doubt > allowed / 2:
        return numbers, "fail"
    return numbers, "pass" if gap + doubt <= allowed or not rows.any() else "too noisy to tell"


def _compare(probe: _Probe, place: int, step: float | None, tolerance: float, max_runs: int) -> Iterator[Comparison]:
    tensor = probe.tensors[place]
    if step is None:
        size = float(tensor.detach().square().mean().sqrt()) or 1.0
        step = size * (_NOISY_STEP if probe.noisy else probe.epsilon ** (1 / 3))
    # Along the gradient, a wrong factor shows best; a missing term may lie anywhere else.
    pilot = probe.gradient(tensor, 0).nan_to_num()
    directions = {"all": torch.ones_like(tensor)}
    if tensor.numel() > 1:
        directions |= {"gradient": pilot.sign(), "random": 2 * torch.rand_like(tensor) - 1}
    rows: dict[str, list[list[float]]] = {name: [] for name in directions}
    found: dict[str, Comparison] = {}
    done, runs = 0, _FIRST_RUNS if probe.noisy else 1
    while directions:
        for run in range(done + 1, runs + 1):
            gradient = probe.gradient(tensor, run).double()
            for name, direction in directions.items():
                differences = [probe.difference(tensor, direction, h, run) for h in (step, 2 * step)]
                rows[name].append([float((gradient * direction).sum()), *differences])
        for name in list(directions):
            # Terms may cancel along a direction by chance, so its derivative is judged against their size.
            typical = float((pilot * directions[name]).norm())
            table = torch.tensor(rows[name], dtype=torch.float64)
            (a, a_error, d, d_error), verdict = _judge(table, probe.rounding / step, typical, tolerance)
            # A few runs may all have missed a rare, large term, so a failure must survive as many again.
            confirmed = name in found and verdict == found[name].verdict == "fail"
            found[name] = Comparison(place, name, a, a_error, d, d_error, verdict)
            if verdict == "pass" or confirmed or not probe.noisy or runs >= max_runs:
                del directions[name]
        done, runs = runs, min(2 * runs, max_runs)
    yield from found.values()


@contextmanager
def _requiring_gradients(tensors: Sequence[Tensor]) -> Iterator[None]:
    constants = [tensor for tensor in tensors if not tensor.requires_grad]
    try:
        for tensor in constants:
            tensor.requires_grad_(True)
        yield
    finally:
        for tensor in constants:
            tensor.requires_grad_(False)


def check_gradients(
    function: Callable[..., Any],
    *tensors: Tensor,
    step: float | None = None,
    tolerance: float = 0.03,
    max_runs: int = 128,
    seed: int = 0,
) -> GradientReport:
    """Compare autograd's derivatives of `function(*tensors)` with central finite differences.

    Each tensor is moved along three directions: all elements together, the gradient's signs, and at random. A
    function that draws from torch's generator is run with more and more seeds, until the verdict is clear; so leave
    `render`'s seed at `None`. The tensors, their `.grad` and the generator are left as they were.

    Args:
        function: Returns a tensor or a tuple of tensors. It may ignore its arguments and use a scene that holds them.
        tensors: Where to check. The function must be smooth within two steps of them.
        step: The largest change of an element. By default it suits each tensor's size, precision and noise.
        tolerance: A relative error that is surely smaller than this passes; one surely over half of it fails.
        max_runs: The most seeds to try.
        seed: For the directions and the runs' seeds.
    """
    if not tensors:
        raise ValueError("give at least one tensor to check the gradient for")
    for place, tensor in enumerate(tensors):
        check(f"tensors[{place}]", tensor, (...,))
        if tensor.numel() == 0 or any(s == 0 and n > 1 for s, n in zip(tensor.stride(), tensor.shape, strict=True)):
            raise ValueError(f"tensors[{place}] is empty or expanded, so its elements cannot be moved one by one")
    if not (0 < tolerance < 1 and max_runs >= _FIRST_RUNS and (step is None or 0 < step < math.inf)):
        raise ValueError(
            f"tolerance must lie between 0 and 1, max_runs be at least {_FIRST_RUNS}, and step be positive"
        )
    with torch.random.fork_rng(range(torch.cuda.device_count())), torch.enable_grad(), _requiring_gradients(tensors):
        probe = _Probe(function, tensors, seed)
        places = range(len(tensors))
        return GradientReport(
            [found for place in places for found in _compare(probe, place, step, tolerance, max_runs)]
        )
