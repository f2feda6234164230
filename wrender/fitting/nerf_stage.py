"""The one stage of a classic NeRF's fit."""

import math
import time
from dataclasses import fields

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.fitting.all_pixels import AllPixels, RayBatch
from wrender.fitting.nerf_framing import framing
from wrender.fitting.schedule import Schedule
from wrender.fitting.stage import Loss, Stage
from wrender.model.nerf import NeRF
from wrender.model.nerf_options import NeRFFitOptions, NeRFOptions
from wrender.nerf import over_background
from wrender.transport.scene import Scene

FULL_STEPS = 1_000_000
_TIMED_CHUNKS = 4
_FOLLOWED_EXPONENT = 6  # Between the 2 at which a short temporal fit learns motion, and the 8 at which it does not


def has_bfloat16(device: torch.device) -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def _duration(seconds: float) -> str:
    name, length = next(x for x in (("days", 86400), ("hours", 3600), ("minutes", 60), ("s", 0)) if seconds >= 2 * x[1])
    return f"{seconds / (length or 1):.0f} {name}"


class NeRFStage(Stage):
    """The coarse and the fine mean squared error of stored sRGB values, minimised by RAdam at a constant rate."""

    title = "nerf"
    least_steps = 1  # No schedule needs more, and each may take seconds.

    def __init__(self, pixels: AllPixels, options: NeRFFitOptions) -> None:
        super().__init__()
        self.pixels, self.options, self.device = pixels, options, pixels.poses.device
        self._moves = bool((pixels.times != pixels.times[0]).any())
        if options.temporal and not self._moves:
            raise ValueError("a temporal NeRF needs photos from different times; give each frame a 'time'")
        shared = {option.name: getattr(options, option.name) for option in fields(NeRFOptions)}
        self.model = NeRF(**shared | framing(pixels.poses, options.near, options.far))
        self.halved = options.precision == "bfloat16" or (options.precision == "auto" and has_bfloat16(self.device))
        if self.device.type == "cpu":  # A preview then costs a step or two.
            self.preview_side = min(max(round(math.sqrt(2 * options.rays)), 32), self.preview_side)
        self._coarse_errors: list[Tensor] = []

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.RAdam(self.parameters(), self.options.learning_rate, eps=1e-8, foreach=True)

    def rate(self, step: int, progress: float) -> float:
        return 1.0

    def backward_rays(self, batch: RayBatch, u: Tensor) -> Tensor:
        """Add the gradient of a batch's loss, and return its coarse and fine mean squared errors.

        The loss is a sum over rays, so each chunk goes forward and backward while its activations are in the cache.
        """
        o, errors = self.options, u.new_zeros(2)
        for *members, numbers in zip(*(x.split(self.model.chunk_size) for x in (*batch, u)), strict=True):
            rays = RayBatch(*members)
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.halved):
                passes = self.model(rays.origins, rays.directions, numbers, times=rays.times, radii=rays.radii)
            share = len(numbers) / len(u)
            coarse, fine = (share * F.mse_loss(*over_background(x, rays.photo, o.background)) for x in passes)
            (o.coarse_weight * coarse + o.fine_weight * fine).backward()
            errors += torch.stack([coarse, fine]).detach()
        return errors

    def backward(self, step: int, progress: float) -> Loss:
        o = self.options
        coarse, fine = self.backward_rays(self.pixels.draw(o.rays), self.model.jitter(o.rays))
        self._coarse_errors.append(coarse)
        return Loss(o.coarse_weight * coarse + o.fine_weight * fine, fine)

    def remark(self) -> str:
        error, self._coarse_errors = float(torch.stack(self._coarse_errors).mean()), []
        return f" (coarse {-10 * math.log10(max(error, 1e-10)):.1f} dB)"

    def _step_seconds(self) -> float:
        """From a few chunks, which leave no trace in the gradients or the random numbers."""
        rays = min(self.options.rays, _TIMED_CHUNKS * self.model.chunk_size)
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            for count in min(rays, self.model.chunk_size), rays:  # The first compiles the kernels.
                start = time.perf_counter()
                self.backward_rays(self.pixels.draw(count), self.model.jitter(count)).tolist()
        self.zero_grad()
        return (time.perf_counter() - start) * self.options.rays / rays

    def notice(self, schedule: Schedule) -> str:
        step, left = self._step_seconds(), max(schedule.budget - schedule.spent, 0)
        steps, seconds = (max(1, round(left / step)), left) if schedule.timed else (round(left), left * step)
        estimate = f"The {steps:,} steps to come take about {_duration(seconds)}"
        if schedule.timed or schedule.budget != FULL_STEPS:
            estimate += f", and a full training of {FULL_STEPS:,} would take {_duration(FULL_STEPS * step)}"
        lines = [
            f"A NeRF step takes about {step:.2g} s here, in {'bfloat16' if self.halved else 'float32'}. {estimate}.",
            "--minutes or --steps sets the budget. For good novel views in minutes, use --method ngp.",
        ]
        if self._moves and not self.options.temporal:
            lines.append("The photos have different times, which only --nerf.temporal uses.")
        if self.options.temporal and self.options.position_exponent > _FOLLOWED_EXPONENT:
            lines.append(
                "With so fine an encoding, a short fit does not learn motion; "
                "try --nerf.position-bands 5 --nerf.position-exponent 2."
            )
        return "\n".join(lines)

    def scene(self) -> Scene:
        return Scene([self.model])
