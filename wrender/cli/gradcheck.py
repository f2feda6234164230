"""Check every op's gradient and every kind of parameter's, and draw some of the derivatives."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch
from matplotlib import colormaps
from torch import Tensor

from wrender.evaluation.derivatives import derivative_images
from wrender.evaluation.gradients import Comparison, check_gradients
from wrender.io.color import to_srgb
from wrender.io.sheets import write_sheet
from wrender.ops._checks import choose_device
from wrender.scenes.gradient_cases import BOUNCES, RenderCase, op_cases, render_cases
from wrender.transport.rendering import render

_CHECKED_SIDE, _DRAWN_SIDE = 10, 24
_TOLERANCE = 0.04  # For renders. Each percent less takes about twice the time.
_DRAWN = "roughness", "medium's density", "camera's pose, glow"
_BEST_FIRST = "pass", "too noisy to tell", "fail"


def _worst(comparisons: list[Comparison]) -> Comparison:
    """Of one tensor's comparisons, one with the worst verdict; that along the gradient if there is a choice."""
    return max(comparisons, key=lambda c: (_BEST_FIRST.index(c.verdict), c.direction == "gradient"))


def _check(case: RenderCase, device: torch.device) -> Comparison:
    """Each pixel is weighed by the sign of a rough difference, so that those that darken and brighten do not cancel."""

    def picture(x: Tensor, seed: int | None = None, effort: int = 1) -> Tensor:
        return render(case.scene(x), case.camera(x, _CHECKED_SIDE), case.spp and effort * case.spp, BOUNCES, seed).rgb

    value = torch.tensor(float(case.value), device=device)
    weights = picture(value + case.step, 0, 4) - picture(value - case.step, 0, 4)
    weights = (2 * weights / weights.abs().mean()).tanh() / weights.numel()
    report = check_gradients(lambda x: (picture(x) * weights).sum(), value, step=case.step, tolerance=_TOLERANCE)
    return _worst(report.comparisons)


def _rows(cases: list[RenderCase], device: torch.device, only: str) -> Iterator[tuple[str, Comparison]]:
    for op in op_cases(device):
        if only in f"ops.{op.name}":
            found = check_gradients(op.function, *op.tensors.values(), step=op.step).comparisons
            for place, name in enumerate(op.tensors):
                yield f"ops.{op.name}: {name}", _worst([c for c in found if c.tensor == place])
    for case in cases:
        yield f"render: {case.name}", _check(case, device)


def _pictures(case: RenderCase, device: torch.device) -> list[Tensor]:
    """The render, then the two derivatives and their difference on one scale: red is positive and blue negative."""
    value, spp = torch.tensor(float(case.value), device=device), case.spp and 512
    picture = render(case.scene(value), case.camera(value, _DRAWN_SIDE), spp, BOUNCES, seed=0).rgb
    ours, theirs = derivative_images(
        lambda x: (case.scene(x), case.camera(x, _DRAWN_SIDE)), value, case.step / 2, spp, BOUNCES
    )
    signed = torch.stack([ours, theirs, ours - theirs]).cpu() / theirs.abs().quantile(0.99).clamp_min(1e-12).cpu()
    return [to_srgb(picture), *torch.from_numpy(colormaps["RdBu_r"]((signed.numpy() + 1) / 2)[..., :3])]


def run_gradcheck(out: Path, only: str, device: str | None) -> None:
    chosen = choose_device(device)
    cases = [case for case in render_cases(chosen) if only in f"render: {case.name}"]
    verdicts: Counter[str] = Counter()
    print(f"{'gradient of':40}{'autograd':>22}{'finite difference':>24}  verdict")
    for name, c in _rows(cases, chosen, only):
        verdicts[c.verdict] += 1
        ours, theirs = f"{c.autograd:.5g} ± {c.autograd_error:.1e}", f"{c.difference:.5g} ± {c.difference_error:.1e}"
        print(f"{name:40}{ours:>22}{theirs:>24}  {c.verdict}", flush=True)
    if not verdicts:
        raise ValueError(f"no check has {only!r} in its name")
    print(", ".join(f"{verdicts[verdict]} {verdict}" for verdict in _BEST_FIRST))
    if drawn := [case for case in cases if case.name in _DRAWN] or cases[:1]:
        titles = "render", "derivative", "finite difference", "difference"
        write_sheet(out, [_pictures(case, chosen) for case in drawn], titles, [case.name for case in drawn])
        print(f"Wrote {out}")
    if verdicts["fail"]:
        raise FloatingPointError(f"{verdicts['fail']} of the gradients differ from finite differences")
