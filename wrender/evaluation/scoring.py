"""Render a dataset's views and score them."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor
from tqdm import tqdm

from wrender.datasets.dataset import Dataset
from wrender.datasets.truth import has_patterns, other_lights, photo_under, true_layer
from wrender.evaluation import metrics
from wrender.evaluation.perceptual import load_lpips
from wrender.io.color import over_white
from wrender.model.lights import Light
from wrender.transport.layers import Layers
from wrender.transport.rendering import render
from wrender.transport.scene import Scene

_SHOWN_VIEWS, _SCALING_VIEWS = 2, 3
_Score = Callable[[Tensor, Tensor, Tensor], float]  # Of our picture, the truth, and the pixels that count


@dataclass
class Report:
    """What `evaluate` found.

    Attributes:
        scores: By name, such as "novel_view_psnr". A score that the scene or the dataset cannot give is left out.
        albedo_scale: What the albedo was multiplied by before it and the relit pictures were scored.
        light_scale: What OpenIllumination's relit pictures were multiplied by, since it has no true albedo.
        pictures: For each thing scored, ours and the truth in the first views, as (H, W, 3) display values.
        notes: Why a score that was asked for is missing, or what it leaves out.
    """

    scores: dict[str, float] = field(default_factory=dict)
    albedo_scale: tuple[float, ...] = (1.0, 1.0, 1.0)
    pictures: dict[str, list[tuple[Tensor, Tensor]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    light_scale: tuple[float, ...] = (1.0, 1.0, 1.0)

    def __str__(self) -> str:
        width = max(map(len, self.scores), default=0)
        rows = [f"{k:{width}}  {x:7.{4 if k.endswith(('ssim', 'lpips')) else 2}f}" for k, x in self.scores.items()]
        return "\n".join(rows + self.notes)

    def show(self, name: str, ours: Tensor, truth: Tensor) -> None:
        if len(self.pictures.setdefault(name, [])) < _SHOWN_VIEWS:
            self.pictures[name].append((ours, truth))


class _Photos:
    """Scores pictures one by one, for a mean of their scores."""

    def __init__(self, report: Report, name: str, scores: Mapping[str, _Score], black: bool = False) -> None:
        self.report, self.name, self.scores, self.black = report, name, scores, black
        self.values: list[list[float]] = []

    def add(self, out: Layers, photo: Tensor, valid: Tensor) -> None:
        ours, truth = over_white(out.rgb, out.alpha), over_white(photo[..., :3], photo[..., 3])
        if self.black:
            ours, truth = ours - (1 - out.alpha[..., None]), truth - (1 - photo[..., 3:])
        self.report.show(self.name, ours, truth)
        if valid.any():  # Ignored pixels are made equal, so that they do not count through a window either.
            ours, truth = ours * valid[..., None], truth * valid[..., None]
            self.values.append([score(ours, truth, valid) for score in self.scores.values()])
        for metric, values in zip(self.scores, zip(*self.values, strict=True), strict=bool(self.values)):
            self.report.scores[f"{self.name}_{metric}"] = fmean(values)


def _score_albedo(report: Report, views: list[tuple[Tensor, Tensor, Tensor, Tensor]]) -> None:
    """Each view is its valid pixels, the foreground among them, and the predicted and true albedo there."""
    valids, masks, predicted, true = zip(*views, strict=True)
    scale = metrics.albedo_scale(torch.cat(predicted), torch.cat(true))
    squared, ssims = 0.0, []
    for valid, mask, *albedos in zip(valids, masks, (albedo * scale for albedo in predicted), true, strict=True):
        ours, truth = (metrics.scored_albedo(torch.ones(*mask.shape, 3).index_put((mask,), x), mask) for x in albedos)
        squared += float((ours - truth).square().mean(-1).sum())
        ssims.append(metrics.ssim(ours, truth, valid))
        report.show("albedo", ours, truth)
    report.albedo_scale = tuple(scale.tolist())
    pixels = sum(int(valid.sum()) for valid in valids)
    report.scores.update(albedo_psnr=metrics.psnr(squared / pixels), albedo_ssim=fmean(ssims))


def _valid(data: Dataset, view: int) -> Tensor:
    camera, valid = data.cameras[view], data.mask(view)
    return torch.ones(camera.height, camera.width, dtype=torch.bool) if valid is None else valid


def _light_scale(scene: Scene, data: Dataset, lights: Mapping[str, list[Light]], spp: int | None) -> tuple[float, ...]:
    """The ratio of the object's true to its rendered brightness, in a few views under each light."""
    totals = torch.zeros(2, 3)
    for name, light in lights.items():
        for view in range(0, len(data), math.ceil(len(data) / _SCALING_VIEWS)):
            out = render(scene.relit(light), data.cameras[view], spp, seed=view, background=0)
            photo, shown = photo_under(data, view, name), _valid(data, view) & (out.alpha.cpu() > 0.99)
            shown &= (photo[..., 3] > 0.99) & (photo[..., :3].amax(-1) < 0.99)  # A clipped pixel is only a lower bound.
            totals += torch.stack([photo[shown][:, :3].sum(0), out.rgb.cpu()[shown].sum(0)])
    return tuple(torch.where(totals[1] > 0, totals[0] / totals[1], 1).tolist())


@torch.no_grad()
def evaluate(
    scene: Scene,
    data: Dataset,
    envmaps: str | os.PathLike[str] | None = None,
    *,
    spp: int | None = None,
    lpips: bool = False,
    progress: bool = False,
) -> Report:
    """Score novel views and, as far as the scene and the dataset have them, albedo, normals and relit views.

    Args:
        scene: A fit.
        data: Its test split.
        envmaps: A folder with the maps or `lamps.json` of the other lights that the views were photographed under.
        spp: As for `render`.
        lpips: Add LPIPS or, if its library or its weights cannot be had, a note that says so.
        progress: Show a progress bar.
    """
    lights = {} if envmaps is None else other_lights(data, Path(envmaps))
    if lights:
        scene.relit([])  # Fails now, and not after the novel views, if there are no materials.
    report, albedos, angles = Report(), [], torch.zeros(2, 2, dtype=torch.float64)
    scores: dict[str, _Score] = {"psnr": lambda a, b, valid: metrics.psnr((a - b)[valid].square().mean())}
    scores["ssim"] = metrics.ssim
    if lpips:
        try:
            perceptual = load_lpips(min(min(camera.width, camera.height) for camera in data.cameras))
            scores["lpips"] = lambda a, b, _: perceptual(a, b)
        except LookupError as error:
            report.notes.append(f"No LPIPS: {error}")
    # A NeRF that was trained over black cannot tell a black object from none, so it is scored over black.
    black = scene.nerf is not None and scene.nerf.options.background in ("black", "last-sample")
    if cut_out := scene.has_materials and scene.box is not None and not data.has_silhouettes:
        report.notes.append("The photos have a background and the scene has none, so only pixels that it covers count.")
    pictures = 1 + len(lights) + (scene.nerf is not None)
    with tqdm(total=len(data) * pictures, desc="scoring", unit="view", disable=not progress) as bar:

        def rendered(subject: Scene, view: int) -> Layers:
            out = render(subject, data.cameras[view], spp, seed=view, background=0)
            bar.update()
            return Layers(*(layer.to("cpu", torch.float32) for layer in out))

        novel, coarse = (_Photos(report, name, scores, black) for name in ("novel_view", "coarse"))
        for view in range(len(data)):
            out, photo = rendered(scene, view), data.images[view].cpu().float()
            valid = _valid(data, view) & (out.alpha > 0.99) if cut_out else _valid(data, view)
            novel.add(out, photo, valid)
            if scene.nerf is not None:
                coarse.add(rendered(Scene([scene.nerf.coarse_only()]), view), photo, valid)
            mask = (photo[..., 3] > 0.5) & valid
            if scene.has_materials and mask.any() and (albedo := true_layer(data, view, "albedo")) is not None:
                albedos.append((valid, mask, out.albedo[mask], albedo[mask]))
            if (normal := true_layer(data, view, "normal")) is not None:
                ours, truth = metrics.scored_normal(out.normal, out.alpha), metrics.scored_normal(normal, photo[..., 3])
                angle = metrics.angle_deg(ours, truth)
                angles += torch.tensor([[angle[valid].sum(), angle[mask].sum()], [valid.sum(), mask.sum()]])
                report.show("normal", (ours + 1) / 2, (truth + 1) / 2)
        if not novel.values:
            raise ValueError(f"{data.name(0)} and the other photos: no pixel of them is left to score")
        if scene.nerf is not None:
            report.scores["fine_psnr"] = report.scores["novel_view_psnr"]
        if albedos:
            _score_albedo(report, albedos)
        if angles[1].all():
            overall, foreground = (angles[0] / angles[1]).tolist()
            report.scores.update(normal_error_deg=overall, normal_error_foreground_deg=foreground)

        if lights and has_patterns(data):
            report.light_scale = _light_scale(scene, data, lights, spp)
        for name, light in lights.items():
            relit, photos = scene.relit(light, report.albedo_scale), _Photos(report, f"relit_{name}", scores)
            for view in range(len(data)):
                out = rendered(relit, view)
                out = out._replace(rgb=out.rgb * torch.tensor(report.light_scale))
                photos.add(out, photo_under(data, view, name), _valid(data, view))
    for metric in scores if lights else ():
        report.scores[f"relit_{metric}"] = fmean(report.scores[f"relit_{name}_{metric}"] for name in lights)
    return report
