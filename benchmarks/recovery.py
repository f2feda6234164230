"""Time to equal parameter error, beside Mitsuba 3: recover a density grid, a texture and an environment map.

Both minimise the squared error of one view a step with Adam, whose rate falls along a cosine over the time allowed.
Each searches the same sample counts and rates, and Mitsuba its samplers too. Compilation is not timed.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import drjit as dr
import mitsuba_peer as peer
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from mitsuba_peer import mi
from torch import Tensor

import wrender as wr

BOUNCES, VIEWS, REFERENCE_SPP = 4, 12, 1024
SAMPLERS = "independent", "multijitter", "ldsampler"


@dataclass
class Problem:
    truth: Tensor
    start: float
    limits: tuple[float, float]
    size: int
    ours: Callable[[Tensor], wr.Scene]
    theirs: Callable[[Tensor], Any]
    key: str
    rate: float = 0.02  # Where the search starts
    spp: int = 16

    def cameras(self) -> list[wr.Camera]:
        heights, angles = torch.linspace(-0.8, 0.8, VIEWS), 2.4 * torch.arange(VIEWS)
        eyes = 3.6 * wr.scenes.shapes.direction(angles, heights.asin())[torch.arange(VIEWS) * 5 % VIEWS]
        return [wr.Camera.look_at(eye, (0, 0, 0), fov_deg=34, width=self.size, height=self.size) for eye in eyes]

    def error(self, found: Tensor, truth: Tensor) -> float:
        """Relative to the error at the start."""
        return float((found - truth).norm() / (self.start - truth).norm())


def density(sky: Tensor) -> Problem:
    return Problem(
        8 * wr.scenes.cloud(32),
        0.5,
        (0.1, 16),
        64,
        lambda grid: wr.Scene([wr.Volume(grid, (-1, 1), wr.Medium(0.7, 0.3))], [wr.EnvMap(sky)]),
        lambda grid: peer.scene("prbvolpath", BOUNCES, sky=peer.envmap(sky), cloud=peer.medium(grid, 0.7, 0.3)),
        "cloud.interior_medium.sigma_t.data",
        rate=0.16,
        spp=4,
    )


def _ring_and_ball(ring: wr.Disney, ball: wr.Disney) -> list[wr.Mesh]:
    return [wr.scenes.torus(ring, (0, 0, 0), 0.75, 0.3, 224), wr.scenes.sphere(ball, (0, 0, 0), 0.25, 104)]


def texture(sky: Tensor) -> Problem:
    noise = [torch.rand(1, 3, n, 2 * n, generator=torch.Generator().manual_seed(n)) for n in (4, 16, 64)]
    truth = 0.1 + 0.8 * sum(F.interpolate(x, (64, 128), mode="bilinear") for x in noise)[0].permute(1, 2, 0) / 3  # type: ignore[index]
    gold = torch.tensor([0.9, 0.7, 0.3])

    def shapes(albedo: Tensor) -> list[wr.Mesh]:
        return _ring_and_ball(wr.Disney(albedo, specular=0.0), wr.Disney(gold, 0.5, 1.0))

    def theirs(albedo: Tensor) -> Any:
        ring, ball = map(peer.shape, shapes(albedo), [peer.diffuse(albedo), peer.metal(gold, 0.5)])
        return peer.scene("prb", BOUNCES, sky=peer.envmap(sky), ring=ring, ball=ball)

    key = "ring.bsdf.reflectance.data"
    return Problem(truth.contiguous(), 0.5, (0, 1), 64, lambda x: wr.Scene(shapes(x), [wr.EnvMap(sky)]), theirs, key)


def light(sky: Tensor) -> Problem:
    """The map is hidden, so that it is known only through the objects."""
    truth = F.adaptive_avg_pool2d(sky.permute(2, 0, 1), (16, 32)).permute(1, 2, 0).clamp_max(4).contiguous()
    silver, clay = torch.tensor([[0.9, 0.9, 0.9], [0.7, 0.4, 0.25]])
    shapes = _ring_and_ball(wr.Disney(silver, 0.3, 1.0), wr.Disney(clay, specular=0.0))

    def theirs(texels: Tensor) -> Any:
        ring, ball = map(peer.shape, shapes, [peer.metal(silver, 0.3), peer.diffuse(clay)])
        return peer.scene("prb", BOUNCES, hidden=True, sky=peer.envmap(texels), ring=ring, ball=ball)

    return Problem(truth, 0.5, (1e-3, 8), 64, lambda x: wr.Scene(shapes, [wr.EnvMap(x)]), theirs, "sky.data", 0.32)


class Fit(NamedTuple):
    step: Callable[[int, float], None]  # Of its number and rate
    error: Callable[[], float]


def ours(problem: Problem) -> Callable[..., Fit]:
    cameras, background = problem.cameras(), 0 if problem.key == "sky.data" else None
    render = partial(wr.render, bounces=BOUNCES, background=background)
    targets = [render(problem.ours(problem.truth), camera, REFERENCE_SPP).rgb for camera in cameras]

    def begin(spp: int) -> Fit:
        found = torch.full_like(problem.truth, problem.start, requires_grad=True)
        scene, optimiser = problem.ours(found), torch.optim.Adam([found], fused=True)

        def step(number: int, rate: float) -> None:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            F.mse_loss(render(scene, cameras[number % VIEWS], spp).rgb, targets[number % VIEWS]).backward()
            optimiser.step()
            found.data.clamp_(*problem.limits)

        return Fit(step, lambda: problem.error(found.detach(), problem.truth))

    return begin


def theirs(problem: Problem) -> Callable[..., Fit]:
    scene, key, cameras = problem.theirs(problem.truth), problem.key, problem.cameras()
    targets = [mi.render(scene, sensor=peer.sensor(c, "multijitter"), spp=REFERENCE_SPP) for c in cameras]
    dr.eval(targets)
    values = mi.traverse(scene)
    truth = peer.to_torch(values[key])

    @cache
    def differentiate(sampler: str, spp: int) -> tuple[Any, Any]:
        """One sensor and a frozen function, which spares Mitsuba tracing its Python code in every step."""
        sensor = peer.sensor(cameras[0], sampler, spp)

        def backward(scene: Any, sensor: Any, _parameter: Any, target: Any, seed: Any) -> None:
            picture = mi.render(scene, values, sensor=sensor, seed=seed)
            dr.backward(dr.mean(dr.square(picture - target), axis=None))

        return sensor, dr.freeze(backward)

    def begin(spp: int, sampler: str) -> Fit:
        optimiser = mi.ad.Adam(lr=0.0)
        optimiser[key] = mi.TensorXf(np.full(truth.shape, problem.start, np.float32))
        values.update(optimiser)
        sensor, backward = differentiate(sampler, spp)
        view, poses = mi.traverse(sensor), [mi.traverse(peer.sensor(camera))["to_world"] for camera in cameras]

        def step(number: int, rate: float) -> None:
            optimiser.set_learning_rate(rate)
            view["to_world"] = poses[number % VIEWS]
            view.update()
            backward(scene, sensor, optimiser[key], targets[number % VIEWS], dr.opaque(mi.UInt32, number))
            optimiser.step()
            optimiser[key] = dr.clip(optimiser[key], *problem.limits)
            values.update(optimiser)
            dr.sync_thread()

        return Fit(step, lambda: problem.error(peer.to_torch(optimiser[key]), truth))

    return begin


class Result(NamedTuple):
    error: float
    seconds: float
    samples: int
    settings: dict[str, Any]

    def __str__(self) -> str:
        cost = 1e9 * self.seconds / self.samples
        return f"{self.seconds:5.2f} s, error {self.error:.3f}, {cost:5.0f} ns a sample, {self.settings}"


def run(problem: Problem, begin: Callable[..., Fit], seconds: float, settings: dict[str, Any]) -> Result:
    options = {name: value for name, value in settings.items() if name != "rate"}
    warm = begin(**options)
    for number in range(3):
        warm.step(number, 0.0)
    fit, steps, started = begin(**options), 0, time.perf_counter()
    while (progress := (time.perf_counter() - started) / seconds) < 1:
        fit.step(steps, settings["rate"] * (1 + math.cos(math.pi * progress)) / 2)
        steps += 1
    return Result(fit.error(), progress * seconds, steps * problem.size**2 * settings["spp"], settings)


def neighbours(settings: dict[str, Any], least_rate: float) -> Iterator[dict[str, Any]]:
    spp, rate = settings["spp"], settings["rate"]
    for more, faster in (1, 2), (1, 0.5), (4, 2), (0.25, 0.5), (4, 1), (0.25, 1):
        if 1 <= spp * more <= 64 and rate * faster >= least_rate:
            # Mitsuba's other samplers would round one sample up to four.
            plain = {"sampler": "independent"} if "sampler" in settings and spp * more == 1 else {}
            yield settings | {"spp": int(spp * more), "rate": rate * faster} | plain
    if "sampler" in settings and spp > 1:
        yield from (settings | {"sampler": sampler} for sampler in SAMPLERS)


def search(problem: Problem, begin: Callable[..., Fit], seconds: float, settings: dict[str, Any]) -> Result:
    """Move to better settings until none of the neighbours is."""

    def attempt(settings: dict[str, Any]) -> Result:
        found = run(problem, begin, seconds, settings)
        return found if found.seconds < 1.1 * seconds else found._replace(error=1.0)  # A long step must not buy time.

    best, tried = attempt(settings), [settings]
    while other := next((near for near in neighbours(best.settings, problem.rate / 4) if near not in tried), None):
        tried.append(other)
        best = min(best, attempt(other))
    return best


def time_to(target: Result, problem: Problem, begin: Callable[..., Fit], label: str) -> float:
    """wrender's time is halved or doubled until it brackets the target's error, and interpolated."""
    budget, settings = min(target.seconds / 2, 2.5), {"rate": problem.rate, "spp": problem.spp}
    curve: list[Result] = []
    while len({found.error <= target.error for found in curve}) < 2 and 1 / 100 < budget / target.seconds < 5:
        curve.append(search(problem, begin, budget, curve[-1].settings if curve else settings))
        print(f"{label} {curve[-1]}", flush=True)
        budget *= 0.5 if curve[-1].error <= target.error else 2
    errors, times = np.log([found[:2] for found in sorted(curve[-2:])]).T
    return math.exp(np.interp(math.log(target.error), errors, times))


def main(
    problems: Sequence[Literal["density", "texture", "light"]] = ("density", "texture", "light"),
    seconds: float = 5.0,
    env: Path | None = None,
) -> None:
    """Mitsuba gets `seconds` for each fit. Errors are relative to that of the start."""
    texels = (wr.EnvMap.load(env) if env else wr.scenes.sky("daylight")).texels
    for name in problems:
        problem = {"density": density, "texture": texture, "light": light}[name](texels)
        target = search(
            problem, theirs(problem), seconds, {"rate": problem.rate, "spp": problem.spp, "sampler": "ldsampler"}
        )
        print(f"{name}: Mitsuba {target}", flush=True)
        if target.error > 0.99:
            print(f"{name}: Mitsuba made no progress, so there is nothing to compare; give it more seconds")
            continue
        equal = time_to(target, problem, ours(problem), f"{name}: wrender")
        print(f"{name}: wrender equals it after {equal:.2f} s, {target.seconds / equal:.1f}× as fast", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
