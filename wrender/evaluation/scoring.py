"""Render a dataset's views and score them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor
from tqdm import tqdm

from wrender.datasets.dataset import Dataset
from wrender.datasets.truth import other_lights, photo_under, true_layer
from wrender.evaluation import metrics
from wrender.evaluation.perceptual import load_lpips
from wrender.io.color import over_white
from wrender.model.lights import EnvMap
from wrender.transport.layers import Layers
from wrender.transport.rendering import render
from wrender.transport.scene import Scene

_SHOWN_VIEWS = 2
_Score = Callable[[Tensor, Tensor], float]  # Of our picture and the truth


@dataclass
class Report:
    """What `evaluate` found.

    Attributes:
        scores: By name, such as "novel_view_psnr". A score that the scene or the dataset cannot give is left out.
        albedo_scale: What the albedo was multiplied by before it and the relit pictures were scored.
        pictures: For each thing scored, ours and the truth in the first views, as (H, W, 3) display values.
        notes: Why a score that was asked for is missing.
    """

    scores: dict[str, float] = field(default_factory=dict)
    albedo_scale: tuple[float, ...] = (1.0, 1.0, 1.0)
    pictures: dict[str, list[tuple[Tensor, Tensor]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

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

    def add(self, out: Layers, photo: Tensor) -> None:
        ours, truth = over_white(out.rgb, out.alpha), over_white(photo[..., :3], photo[..., 3])
        if self.black:
            ours, truth = ours - (1 - out.alpha[..., None]), truth - (1 - photo[..., 3:])
        self.values.append([score(ours, truth) for score in self.scores.values()])
        self.report.show(self.name, ours, truth)
        for metric, values in zip(self.scores, zip(*self.values, strict=True), strict=True):
            self.report.scores[f"{self.name}_{metric}"] = fmean(values)


def _score_albedo(report: Report, views: list[tuple[Tensor, Tensor, Tensor]]) -> None:
    """Each view is its foreground mask, and the predicted and true albedo of the pixels in it."""
    masks, predicted, true = zip(*views, strict=True)
    scale = metrics.albedo_scale(torch.cat(predicted), torch.cat(true))
    squared, ssims = 0.0, []
    for mask, *albedos in zip(masks, (albedo * scale for albedo in predicted), true, strict=True):
        ours, truth = (metrics.scored_albedo(torch.ones(*mask.shape, 3).index_put((mask,), x), mask) for x in albedos)
        squared += float((ours - truth).square().mean(-1).sum())
        ssims.append(metrics.ssim(ours, truth))
        report.show("albedo", ours, truth)
    report.albedo_scale = tuple(scale.tolist())
    report.scores.update(albedo_psnr=metrics.psnr(squared / sum(map(torch.numel, masks))), albedo_ssim=fmean(ssims))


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
        envmaps: A folder with the maps of the other lights that the views were photographed under.
        spp: As for `render`.
        lpips: Add LPIPS or, if its library or its weights cannot be had, a note that says so.
        progress: Show a progress bar.
    """
    lights = {} if envmaps is None else {k: EnvMap.load(x) for k, x in other_lights(data, Path(envmaps)).items()}
    if lights:
        scene.relit([])  # Fails now, and not after the novel views, if there are no materials.
    report, albedos, angles = Report(), [], torch.zeros(2, 2, dtype=torch.float64)
    scores: dict[str, _Score] = {"psnr": lambda a, b: metrics.psnr((a - b).square().mean()), "ssim": metrics.ssim}
    if lpips:
        try:
            scores["lpips"] = load_lpips(min(min(camera.width, camera.height) for camera in data.cameras))
        except LookupError as error:
            report.notes.append(f"No LPIPS: {error}")
    # A NeRF that was trained over black cannot tell a black object from none, so it is scored over black.
    black = scene.nerf is not None and scene.nerf.options.background in ("black", "last-sample")
    pictures = 1 + len(lights) + (scene.nerf is not None)
    with tqdm(total=len(data) * pictures, desc="scoring", unit="view", disable=not progress) as bar:

        def rendered(subject: Scene, view: int) -> Layers:
            out = render(subject, data.cameras[view], spp, seed=view, background=0)
            bar.update()
            return Layers(*(layer.to("cpu", torch.float32) for layer in out))

        novel, coarse = (_Photos(report, name, scores, black) for name in ("novel_view", "coarse"))
        for view in range(len(data)):
            out, photo = rendered(scene, view), data.images[view].cpu().float()
            novel.add(out, photo)
            if scene.nerf is not None:
                coarse.add(rendered(Scene([scene.nerf.coarse_only()]), view), photo)
                report.scores["fine_psnr"] = report.scores["novel_view_psnr"]
            mask = photo[..., 3] > 0.5
            if scene.has_materials and mask.any() and (albedo := true_layer(data, view, "albedo")) is not None:
                albedos.append((mask, out.albedo[mask], albedo[mask]))
            if (normal := true_layer(data, view, "normal")) is not None:
                ours, truth = metrics.scored_normal(out.normal, out.alpha), metrics.scored_normal(normal, photo[..., 3])
                angle = metrics.angle_deg(ours, truth)
                angles += torch.tensor([[angle.sum(), angle[mask].sum()], [mask.numel(), mask.sum()]])
                report.show("normal", (ours + 1) / 2, (truth + 1) / 2)
        if albedos:
            _score_albedo(report, albedos)
        if angles[1].all():
            overall, foreground = (angles[0] / angles[1]).tolist()
            report.scores.update(normal_error_deg=overall, normal_error_foreground_deg=foreground)

        for name, light in lights.items():
            relit, photos = scene.relit([light], report.albedo_scale), _Photos(report, f"relit_{name}", scores)
            for view in range(len(data)):
                photos.add(rendered(relit, view), photo_under(data, view, name))
    for metric in scores if lights else ():
        report.scores[f"relit_{metric}"] = fmean(report.scores[f"relit_{name}_{metric}"] for name in lights)
    return report
