"""The options of a classic NeRF and of its fit. The command line shows them, so this file does not import torch."""

from dataclasses import dataclass
from typing import Literal

from wrender.model.options import Options


@dataclass(frozen=True)
class NeRFOptions(Options):
    """What a NeRF is made of, and how it samples a ray."""

    width: int = 256
    """Of the coarse and the fine network."""
    depth: int = 8
    """Their layers. The middle one sees the encoded position again."""
    head_width: int = 128
    """Of the colour heads."""
    head_depth: int = 2
    """Their hidden layers."""
    position_bands: int = 10
    """Frequencies that encode a position."""
    position_exponent: float = 8
    """The highest is two to this power."""
    direction_bands: int = 4
    """Frequencies that encode a direction."""
    direction_exponent: float = 4
    """The highest is two to this power."""
    coarse_samples: int = 64
    """Stratified intervals along a ray."""
    importance_samples: int = 128
    """Further intervals for the fine network, drawn from the coarse weights."""
    include_original: bool = True
    """Whether the fine network also gets the coarse edges."""
    single_jitter: bool = False
    """One random number moves all the edges of a ray."""
    spacing: Literal["uniform", "disparity", "sqrt", "log", "piecewise"] = "uniform"
    """Of the stratified intervals."""
    near: float | None = None
    """Where rays start; by default half of the cameras' distance, which is 2 for Blender-Synthetic."""
    far: float | None = None
    """Where they end; by default one and a half times that distance, which is 6."""
    background: Literal["white", "black", "random", "last-sample"] = "white"
    """Behind the field and the photos."""
    gradient_scaling: bool = False
    """Weaken the gradients of samples near the camera."""
    contraction: Literal["none", "l2", "linf"] = "none"
    """Contract all that lies outside the unit ball of this norm."""
    integrated: bool = False
    """Use mip-NeRF's integrated encoding."""
    temporal: bool = False
    """Use D-NeRF's temporal distortion, with each frame's time."""
    temporal_width: int = 256
    """Of its network."""
    temporal_depth: int = 4
    """Its layers."""
    time_bands: int = 10
    """Frequencies that encode a time."""
    time_exponent: float = 8
    """The highest is two to this power."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.near is not None and self.far is not None and self.near >= self.far:
            raise ValueError(f"near must be less than far, but they are {self.near:g} and {self.far:g}")
        if self.near == 0 and self.spacing in ("disparity", "log"):
            raise ValueError(f"near must be above 0 for {self.spacing} spacing")
        if self.integrated and self.temporal:
            raise ValueError("choose integrated or temporal, not both: the distortion moves points, and not cones")


@dataclass(frozen=True)
class NeRFFitOptions(NeRFOptions):
    """For --method nerf."""

    rays: int = 1024
    """In each step."""
    learning_rate: float = 5e-4
    """Of RAdam; constant."""
    coarse_weight: float = 1.0
    """Of the coarse network's mean squared error."""
    fine_weight: float = 1.0
    """Of the fine network's."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the networks' products in training; auto is bfloat16 where the processor has instructions for it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_rate == 0 or self.coarse_weight + self.fine_weight == 0:
            raise ValueError("learning_rate, and one of coarse_weight and fine_weight, must be above 0")
