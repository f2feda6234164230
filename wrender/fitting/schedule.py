"""Spread a budget of seconds or steps over the stages of a fit."""

import math
from dataclasses import dataclass

LEAST_STEPS = 20  # Of a stage, however little time is left
_REOPENED = 0.7  # The progress to which a finished stage returns when it is given a larger budget


@dataclass
class Schedule:
    """A fit's budget and how far it has come, in plain numbers that a checkpoint can hold."""

    budget: float
    timed: bool  # Whether the budget is in seconds, and not in steps
    seconds: float = 0.0
    steps: int = 0
    stage: int = 0
    stage_steps: int = 0
    progress: float = 0.0  # Of the stage
    # The stage's progress is linear in what is spent, from these values to 1 at its end.
    first_progress: float = 0.0
    first_spent: float = 0.0

    @staticmethod
    def of(minutes: float | None, steps: int | None) -> "Schedule":
        if steps is None:
            if minutes is None or not 0 < minutes < math.inf:
                raise ValueError(f"minutes must be a positive number, but is {minutes}")
            return Schedule(60 * minutes, timed=True)
        if minutes is not None:
            raise ValueError("give minutes or steps, not both")
        if not isinstance(steps, int) or steps < 1:
            raise ValueError(f"steps must be a positive whole number, but is {steps}")
        return Schedule(steps, timed=False)

    @property
    def spent(self) -> float:
        return self.seconds if self.timed else self.steps

    def advance(
        self, seconds: float, end: float, reserve: float, least_steps: int = LEAST_STEPS, most_steps: float = math.inf
    ) -> None:
        """Count a step of the stage that ends at this share of the budget, less `reserve` seconds."""
        self.seconds, self.steps, self.stage_steps = seconds, self.steps + 1, self.stage_steps + 1
        if self.timed and self.stage_steps == 1:
            self.first_spent = seconds  # The first step compiles kernels, which must not use up the early schedule.
        last = end * self.budget - reserve if self.timed else round(end * self.budget)
        done = (self.spent - self.first_spent) / (last - self.first_spent) if self.spent < last else 1.0
        progress = 1 - (1 - self.first_progress) * (1 - done)
        progress = max(progress, self.stage_steps / most_steps)
        self.progress = max(self.progress, min(progress, self.stage_steps / least_steps if self.timed else 1, 1))

    def next_stage(self) -> None:
        self.stage, self.stage_steps, self.progress = self.stage + 1, 0, 0.0
        self.first_progress, self.first_spent = 0.0, self.spent

    def change_budget(self, other: "Schedule") -> None:
        """Stretch what is left of the schedule to another budget for the whole fit."""
        if (other.budget, other.timed) != (self.budget, self.timed):
            self.budget, self.timed = other.budget, other.timed
            if self.progress == 1 and self.spent < self.budget:
                self.progress = _REOPENED
            self.first_progress, self.first_spent = self.progress, self.spent
