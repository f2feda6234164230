"""`fit`: from posed photos to a scene."""

import os
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from wrender.datasets.dataset import Dataset
from wrender.fitting.all_pixels import AllPixels
from wrender.fitting.capture_stage import CaptureStage, whole_pixels
from wrender.fitting.framing import Framing, check_box, estimate_up
from wrender.fitting.material_stage import MaterialStage
from wrender.fitting.nerf_stage import FULL_STEPS, NeRFStage
from wrender.fitting.pixels import TrainingPixels, stream_of
from wrender.fitting.radiance_stage import RadianceStage
from wrender.fitting.run_folder import History, RunFolder
from wrender.fitting.schedule import Schedule
from wrender.fitting.sketch_stage import SketchStage
from wrender.fitting.surface_stage import SurfaceStage
from wrender.fitting.team import Team
from wrender.fitting.training import OTHER_VERSION, Trainer
from wrender.model.nerf_options import NeRFFitOptions
from wrender.model.options import FlashCacheOptions, Options
from wrender.ops._checks import choose_device, generator_of
from wrender.transport.scene import Scene, as_direction


class _Method(NamedTuple):
    budget: Schedule  # The default
    # Each stage is made from the one before, the first from the pixels, and ends at a share of the budget.
    stages: list[tuple[Callable[..., Any], float]]
    pixels: Callable[[Dataset, torch.device], Any] = TrainingPixels
    options: type[Options] | None = None  # What its stages are also given
    capture_share: float = 0.0  # Of the budget, for a fit of all that photos with a background show


METHODS = {
    "flash-cache": _Method(
        Schedule.of(15, None),
        [(SketchStage, 0.35), (SurfaceStage.after, 0.45), (MaterialStage, 1.0)],
        options=FlashCacheOptions,
        capture_share=0.3,
    ),
    "ngp": _Method(Schedule.of(5, None), [(RadianceStage, 1.0)], capture_share=1.0),
    "nerf": _Method(Schedule.of(None, FULL_STEPS), [(NeRFStage, 1.0)], AllPixels, NeRFFitOptions),
}


def _capture_stages(chosen: _Method, data: Dataset, framing: Framing) -> list[tuple[Callable[..., Any], float]]:
    """For photos with a background. The method's own stages share what time is left, and see only the object."""
    share, (first, _) = chosen.capture_share, chosen.stages[0]
    makers = [lambda whole, **settings: first(whole.object_pixels(), **settings), *(x for x, _ in chosen.stages[1:])]
    later: list[Any] = [
        (make, 1 - (1 - share) * (1 - end)) for make, (_, end) in zip(makers, chosen.stages, strict=True)
    ]
    return [(lambda pixels, **_: CaptureStage(pixels, data, framing), share), *(later if share < 1 else [])]


def _framing(data: Dataset, method: str, box: Any) -> Framing | None:
    """Of photos with a background, if the method has to tell the object from that."""
    if METHODS[method].capture_share:
        stream_of(data)  # Before any photo is read
        if not data.has_silhouettes:
            return Framing.of(data, 1.0 if box is None else check_box(box))
    if box is not None:
        raise ValueError("box is for ngp and flash-cache fits of photos that have no silhouettes")
    return None


def _resumed(
    folder: RunFolder, identity: dict[str, Any], budget: Schedule | None
) -> tuple[Schedule, History, dict[str, Tensor]]:
    content, tensors = folder.read_checkpoint()
    if content["identity"]["method"] != identity["method"]:
        raise ValueError(f"{folder.path}: was fitted with method {content['identity']['method']}; resume it with that")
    if content["identity"].get("options", {}).keys() != identity.get("options", {}).keys():
        raise ValueError(f"{folder.path}: {OTHER_VERSION}")
    for name, value in content["identity"].get("options", {}).items():
        if identity["options"].get(name) != value:
            raise ValueError(f"{folder.path}: was fitted with {name} {value}; resume it with the same options")
    if content["identity"]["photos"] != identity["photos"]:
        raise ValueError(f"{folder.path}: was fitted to other photos, or at another downscale, so it cannot be resumed")
    schedule = Schedule(**content["schedule"])
    if budget is not None:
        schedule.change_budget(budget)
    return schedule, content["history"], tensors


def fit(
    data: Dataset,
    method: str = "flash-cache",
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    *,
    device: torch.device | str | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    tensorboard: bool = False,
    box: float | tuple[Any, Any] | None = None,
    uneven_exposure: bool | None = None,
    distributed: bool = False,
    **options: Any,
) -> Scene:
    """Recover a scene from photos, which have the object's silhouette as their alpha or else a background.

    Args:
        data: From `load_dataset`.
        method: "flash-cache" recovers geometry, materials and light, so its result can be relit. "ngp" recovers a
            radiance field, for novel views only. "nerf" is the classic NeRF, which is far slower.
        minutes: The wall-clock budget, loading `data` included. By default 15 for "flash-cache" and 5 for "ngp";
            "nerf" takes a million steps.
        steps: A budget of steps instead. With the same seed and thread count, a CPU fit then repeats exactly.
        seed: For the fit's random numbers. Torch's generator is left as it was.
        device: By default CUDA, where there is one.
        out: A run folder, for the scene, checkpoints, previews, the loss curve and the light.
        resume: Continue the run in `out`, with what is left of its budget or of a new one.
        overwrite: Replace the run in `out`.
        progress: Show a progress bar.
        tensorboard: Log to the folder `tensorboard` in `out`, which needs the extra of that name.
        box: In photos without silhouettes, the object is what lies in a box around where the cameras look. This is a
            factor on that box's size, or its low and high corner.
        uneven_exposure: Whether "ngp" and "flash-cache" give each photo an exposure and a white balance of its own; by
            default as `data.uneven_exposure` says.
        distributed: Share the fit with the other processes of torch's default group, which must make the same call.
            Each adds a batch to every step, and only the first writes to `out`.
        options: For "nerf", those of `NeRFFitOptions`, such as `width=64` or `temporal=True`. For "flash-cache",
            those of `FlashCacheOptions`, such as `lobes=8`.
    """
    if not isinstance(data, Dataset):
        raise TypeError(f"data must be a Dataset, such as load_dataset returns, not {type(data).__name__}")
    started = time.monotonic() - data.load_seconds
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, but is {method!r}")
    chosen = METHODS[method]
    if options and chosen.options is None:
        raise TypeError(f"{next(iter(options))} is not an option of method {method}")
    settings = {} if chosen.options is None else {"options": chosen.options.of(options)}
    if method == "ngp" and len(set(data.lights or ())) > 1:
        raise ValueError("ngp fits photos under one light; choose one with light, or use the flash-cache method")
    if uneven_exposure is not None:
        if not isinstance(uneven_exposure, bool):
            raise TypeError(f"uneven_exposure must be True, False or None, but is {uneven_exposure!r}")
        if uneven_exposure and method == "nerf":
            raise ValueError("uneven_exposure is for ngp and flash-cache; nerf takes the photos as they are")
        data = replace(data, uneven_exposure=uneven_exposure)
    up = estimate_up(data.cameras) if data.up is None else as_direction("data.up", data.up)
    if (resume or tensorboard) and out is None:
        raise ValueError(f"{'resume' if resume else 'tensorboard'} needs the run folder, as out")
    budget = None if minutes is None and steps is None else Schedule.of(minutes, steps)
    team = Team.current() if distributed else Team()
    folder = None if out is None or not team.leads else RunFolder(out, resume, overwrite, tensorboard)
    device = choose_device(device)

    cuda = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda), torch.inference_mode(False), torch.enable_grad():
        for generator in torch.default_generator, generator_of(device):
            generator.manual_seed(seed % 2**63)
        framing = _framing(data, method, box)
        stages = chosen.stages if framing is None else _capture_stages(chosen, data, framing)
        stage: Any = chosen.pixels(data, device) if framing is None else whole_pixels(data, device, framing)
        identity: dict[str, Any] = {"method": method, "photos": stage.fingerprint}
        if settings:  # The precision suits a machine, and a run may move to another.
            identity["options"] = {k: x for k, x in asdict(settings["options"]).items() if k != "precision"}
        if chosen.capture_share:
            given = None if box is None else str(check_box(box))
            identity["options"] = identity.get("options", {}) | {"box": given, "uneven_exposure": data.uneven_exposure}
        stage = stages[0][0](stage, **settings)  # It may refuse the photos, before an old run is removed.
        schedule, saved = budget or replace(chosen.budget), None
        history: History = []
        if folder is not None:
            if folder.resuming:
                schedule, history, saved = _resumed(folder, identity, budget)
            folder.begin()
        schedule, saved = team.share((schedule, saved))

        trainer = Trainer(data, schedule, folder, identity, history, started, device, team)
        with tqdm(
            total=1, bar_format="{desc}{percentage:3.0f}%|{bar}|{postfix}", disable=not (progress and team.leads)
        ) as bar:
            for index, (make, end) in enumerate(stages):
                stage = (make(stage, **settings) if index else stage).to(device)
                if index > schedule.stage:
                    schedule.next_stage()
                if index == schedule.stage:
                    trainer.train(stage, end, bar, saved)
                    saved = None
                trainer.close(stage, saved)
            bar.n = 1
    fitted = stage.requires_grad_(False).scene()
    scene = Scene(fitted.objects, fitted.lights, up=up, box=None if framing is None else framing.box)
    if folder is not None:
        folder.write_scene(scene)
    return scene
