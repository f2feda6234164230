"""What the training loop asks of each stage of a fit."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from wrender.fitting.schedule import LEAST_STEPS, Schedule
from wrender.transport.scene import Scene

_WARM_UP_STEPS = 20
_FINAL_RATE = 0.03  # Of the highest


class Loss(NamedTuple):
    value: Tensor  # What is minimised
    error: Tensor  # The mean squared error of the photos' sRGB values, near the object; for display


class Stage(nn.Module):
    """A model with its loss. Its `state_dict` holds everything that a resumed fit needs."""

    title: str
    least_steps = LEAST_STEPS
    most_steps = math.inf  # What it cannot use of its share of the budget goes to the next stage.
    preview_side = 200

    def groups(self) -> list[dict[str, Any]]:
        """Parameter groups for Adam, each with its highest learning rate."""
        raise NotImplementedError

    def loss(self, step: int, progress: float) -> Loss:
        """Draw a batch and render it. `step` counts this stage's steps, and `progress` runs from 0 to 1."""
        raise NotImplementedError

    def optimizer(self) -> torch.optim.Optimizer:
        """Any of Adam's kin: a checkpoint holds their steps and two moments."""
        return torch.optim.AdamW(self.groups(), betas=(0.9, 0.99), eps=1e-15, weight_decay=0, fused=True)

    def rate(self, step: int, progress: float) -> float:
        """What the learning rates are multiplied by."""
        return min(1, (step + 1) / _WARM_UP_STEPS) * _FINAL_RATE**progress**2

    def backward(self, step: int, progress: float) -> Loss:
        """Add the gradient of one batch's loss to the parameters."""
        loss = self.loss(step, progress)
        loss.value.backward()
        return loss

    def update(self, optimizer: torch.optim.Optimizer, rate: float) -> None:
        """Follow the gradient. The optimiser's rates are this share of their highest."""
        optimizer.step()

    def notice(self, schedule: Schedule) -> str:
        """What the user should know before the stage starts."""
        return ""

    def remark(self) -> str:
        """What the progress bar adds to the PSNR."""
        return ""

    def finish(self) -> None:
        """Bring the model into its final form."""

    def lasting(self) -> dict[str, Tensor]:
        """The part of its `state_dict` that later stages are made from, if they do not hold it themselves."""
        return {}

    def scene(self) -> Scene:
        """The model as it is now."""
        raise NotImplementedError
