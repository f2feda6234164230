"""The training loop: Adam, the progress bar, checkpoints and Ctrl-C."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from wrender.datasets.dataset import Dataset
from wrender.fitting.run_folder import History, RunFolder
from wrender.fitting.schedule import Schedule
from wrender.fitting.stage import Loss, Stage
from wrender.fitting.team import Team
from wrender.model.grids import HashGrid
from wrender.ops._checks import generator_of
from wrender.ops.hash_grid import accumulate_in_place

CHECKPOINT_SECONDS = 55.0
OTHER_VERSION = "was begun by another version of wrender; finish it with that, or --overwrite"
_REPORT_SECONDS = 1.0
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


@contextmanager
def _deferred_interrupt(enabled: bool) -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into an event, so that a step is never saved half done. A second one raises at once."""
    pressed = threading.Event()
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not (enabled and usual and threading.current_thread() is threading.main_thread()):
        yield pressed
        return

    def note(*_: Any) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class Trainer:
    """Runs the stages of one fit, one after the other.

    Args:
        identity: What a checkpoint records, so that it is resumed only by the same fit.
        started: The time, by `time.monotonic`, from which this process's work counts against the budget.
        team: Each of its processes draws a batch of its own, and all follow the mean gradient.
    """

    def __init__(
        self,
        data: Dataset,
        schedule: Schedule,
        folder: RunFolder | None,
        identity: dict[str, Any],
        history: History,
        started: float,
        device: torch.device,
        team: Team,
    ) -> None:
        self.team = team
        self.data, self.schedule, self.folder, self.identity, self.history = data, schedule, folder, identity, history
        self.lasting: dict[str, Tensor] = {}  # Of finished stages; every checkpoint holds it.
        self._origin = started - schedule.seconds
        self._generator = generator_of(device)
        self._seed = self._generator.initial_seed()
        self._saving_seconds = 1.0 if folder else 0.0
        self._checkpointed = time.monotonic()

    def train(self, stage: Stage, end: float, bar: tqdm, saved: dict[str, Tensor] | None = None) -> None:
        """Train until this share of the budget is spent, starting from a checkpoint's tensors if they are given."""
        schedule = self.schedule
        optimizer = stage.optimizer()
        rates = [group["lr"] for group in optimizer.param_groups]
        if saved is not None:
            self._restore(stage, optimizer, saved)
        self.team.align(stage.state_dict().values())
        tables = [m.table for m in stage.modules() if isinstance(m, HashGrid) and m.table.requires_grad]
        for table in tables:
            accumulate_in_place(table)
        if not bar.disable and schedule.progress < 1 and (notice := stage.notice(schedule)):
            bar.write(notice, file=sys.stderr)
        bar.set_description(stage.title)

        errors: list[Tensor] = []
        reported, first_step = time.monotonic(), schedule.steps + 1
        logging = nullcontext() if self.folder is None else self.folder.board.open(first_step)
        with logging, _deferred_interrupt(self.folder is not None or not self.team.leads) as interrupted:
            if schedule.progress == 1:  # A kill may have come between the stage's last checkpoint and its pictures.
                self._draw(stage)
            while schedule.progress < 1:
                began = time.monotonic()
                factor = stage.rate(schedule.stage_steps, schedule.progress)
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * factor
                loss = self._backward(stage)
                stage.update(optimizer, factor)
                optimizer.zero_grad(set_to_none=False)
                errors.append(loss.error + 0 * loss.value.detach())  # Not finite unless both are

                now = time.monotonic()
                reserve = 1.5 * self._saving_seconds if end == 1 else 0
                seconds, reserve, stopping = self.team.share((now - self._origin, reserve, interrupted.is_set()))
                schedule.advance(seconds, end, reserve, stage.least_steps, stage.most_steps)
                # The next step must not overrun the interval. The first, which compiles kernels, is no guide to it.
                upcoming = now + (now - began if schedule.steps > first_step else 0)
                due = stopping or schedule.progress == 1 or upcoming - self._checkpointed > CHECKPOINT_SECONDS
                if due or now - reported > _REPORT_SECONDS:
                    self._report(stage, float(torch.stack(errors).mean()), bar)
                    errors, reported = [], now
                if due:
                    self._save(stage, optimizer)
                    self._checkpointed, self._saving_seconds = now, time.monotonic() - now
                if stopping:
                    interrupted.set()
                    break
        if interrupted.is_set():
            raise KeyboardInterrupt
        for table in tables:
            accumulate_in_place(table, enabled=False)

    def _backward(self, stage: Stage) -> Loss:
        if not self.team.leads:  # A checkpoint holds only the leader's generator.
            self._generator.manual_seed(hash((self._seed, self.team.rank, self.schedule.steps)) % 2**63)
        loss = stage.backward(self.schedule.stage_steps, self.schedule.progress)
        self.team.average(stage.parameters())
        self.team.align(buffer for buffer in stage.buffers() if buffer.ndim == 0)  # These may depend on the batch.
        return loss

    def close(self, stage: Stage, saved: dict[str, Tensor] | None) -> None:
        """Finish a stage. If an earlier process trained it, `saved` is the checkpoint of a later one."""
        prefix = f"lasting.{stage.title}."
        if saved is None:
            stage.finish()
        elif kept := {name.removeprefix(prefix): x for name, x in saved.items() if name.startswith(prefix)}:
            stage.load_state_dict(kept, strict=False)
        self.lasting |= {prefix + name: x for name, x in stage.lasting().items()}

    def _report(self, stage: Stage, error: float, bar: tqdm) -> None:
        schedule = self.schedule
        if not math.isfinite(error):
            raise FloatingPointError(f"the fit diverged by step {schedule.steps}; try another seed")
        error = max(error, 1e-10)
        self.history.append((stage.title, schedule.steps, error))
        if self.folder is not None:
            self.folder.board.error(stage.title, schedule.steps, error)
        done = min(schedule.spent / schedule.budget, 1)
        left = tqdm.format_interval(schedule.seconds * (1 - done) / done)
        bar.n = done
        psnr = f"PSNR {-10 * math.log10(error):.1f} dB{stage.remark()}"
        bar.set_postfix_str(f"step {schedule.steps}, {psnr}, {left} left")

    def _save(self, stage: Stage, optimizer: torch.optim.Optimizer) -> None:
        if not all(parameter.sum().isfinite() for parameter in stage.parameters()):
            raise FloatingPointError(f"the fit diverged by step {self.schedule.steps}; try another seed")
        if self.folder is None:
            return
        tensors = stage.state_dict(prefix="stage.") | {"random": self._generator.get_state()} | self.lasting
        for index, state in optimizer.state_dict()["state"].items():
            tensors.update({f"adam.{index}.{name}": state[name] for name in _ADAM_STATE})
        content = {"identity": self.identity, "schedule": asdict(self.schedule), "history": self.history}
        self.folder.write_checkpoint(content, tensors)
        self._draw(stage)

    def _draw(self, stage: Stage) -> None:
        if self.folder is not None:
            self.folder.write_pictures(stage.scene(), self.data, self.schedule.steps, self.history, stage.preview_side)

    def _restore(self, stage: Stage, optimizer: torch.optim.Optimizer, saved: dict[str, Tensor]) -> None:
        indices = {int(name.split(".")[1]) for name in saved if name.startswith("adam.")}
        state = {index: {name: saved[f"adam.{index}.{name}"] for name in _ADAM_STATE} for index in indices}
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        wanted = stage.state_dict(prefix="stage.") | {f"adam.{i}.exp_avg": x for i, x in enumerate(parameters)}
        if any(saved[name].shape != x.shape for name, x in wanted.items() if name in saved):
            raise ValueError(f"{self.folder.path if self.folder else 'the run'}: {OTHER_VERSION}")
        stage.load_state_dict(
            {name.removeprefix("stage."): x for name, x in saved.items() if name.startswith("stage.")}
        )
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        if saved["random"].shape == self._generator.get_state().shape:  # CPU and CUDA generators differ.
            self._generator.set_state(saved["random"])
