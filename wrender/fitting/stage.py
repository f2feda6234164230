"""What the training loop asks of each stage of a fit."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from wrender.transport.scene import Scene


class Loss(NamedTuple):
    value: Tensor  # What is minimised
    error: Tensor  # The mean squared error of the photos' sRGB values, near the object; for display


class Stage(nn.Module):
    """A model with its loss. Its `state_dict` holds everything that a resumed fit needs."""

    title: str

    def groups(self) -> list[dict[str, Any]]:
        """Parameter groups for Adam, each with its highest learning rate."""
        raise NotImplementedError

    def loss(self, step: int, progress: float) -> Loss:
        """Draw a batch and render it. `step` counts this stage's steps, and `progress` runs from 0 to 1."""
        raise NotImplementedError

    def finish(self) -> None:
        """Bring the model into its final form."""

    def scene(self) -> Scene:
        """The model as it is now."""
        raise NotImplementedError
