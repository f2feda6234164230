"""The folder in which a fit keeps its checkpoint, its pictures and its result."""

import os
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from wrender.datasets.dataset import Dataset, reduce
from wrender.fitting.board import Board
from wrender.fitting.framing import shrunk
from wrender.io.archive import read_archive, write_archive
from wrender.io.atomic import remove_partial, replacing
from wrender.io.color import over_white
from wrender.io.images import write_image
from wrender.io.sheets import write_sheet
from wrender.model.lights import EnvMap
from wrender.transport.rendering import render
from wrender.transport.scene import CHECKPOINT_FILE, SCENE_FILE, Scene

History = list[tuple[str, int, float]]  # The stage, the step, and the mean squared error since the last entry
_PREVIEW_SPP = 8


class RunFolder:
    def __init__(self, path: str | os.PathLike[str], resume: bool, overwrite: bool, tensorboard: bool = False) -> None:
        """Check, without changing anything, that the fit may use this folder."""
        self.path = Path(path)
        self.board = Board(self.path / "tensorboard", tensorboard)
        if resume and overwrite:
            raise ValueError("choose resume or overwrite, not both")
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{path}: is a file, and a run needs a folder")
        self.resuming = resume and (self.path / CHECKPOINT_FILE).exists()
        if self._files() and not (self.resuming or overwrite):
            if resume:
                raise FileExistsError(f"{path}: holds a run, but no {CHECKPOINT_FILE} to resume it from")
            raise FileExistsError(f"{path}: already holds a run; use --resume or --overwrite, or another folder")

    def _files(self) -> list[Path]:
        """The checkpoint comes last, so that a run whose removal is cut short can still be resumed."""
        names = "light.exr", "loss.png", "previews/step_*.png", SCENE_FILE, CHECKPOINT_FILE
        return [path for name in names for path in self.path.glob(name)]

    def begin(self) -> None:
        """Remove an earlier run's files and the writes that a kill cut short, and nothing else."""
        self.path.mkdir(parents=True, exist_ok=True)
        for folder in self.path, self.path / "previews":
            remove_partial(folder)
        for path in [] if self.resuming else self.board.files() + self._files():
            path.unlink()

    def read_checkpoint(self) -> tuple[Any, dict[str, Tensor]]:
        return read_archive(self.path / CHECKPOINT_FILE, "checkpoint")

    def write_checkpoint(self, content: Any, tensors: dict[str, Tensor]) -> None:
        write_archive(self.path / CHECKPOINT_FILE, "checkpoint", content, tensors)

    def write_scene(self, scene: Scene) -> None:
        scene.save(self.path / SCENE_FILE)

    @torch.no_grad()
    def write_pictures(self, scene: Scene, data: Dataset, step: int, history: History, side: int) -> None:
        """A preview beside the first photo, the loss curve, and the light."""
        camera = shrunk(data.cameras[0], side)
        photo = reduce(data.images[0], camera)
        out = render(scene, camera, _PREVIEW_SPP if scene.has_materials else None, seed=0, background=0)
        pictures = {"photo": over_white(photo[..., :3], photo[..., 3])}
        names = ("color", "normal", "albedo", "roughness", "metallic")[: 5 if scene.has_materials else 2]
        pictures.update({name: out.shown(name) for name in names})
        write_sheet(self.path / "previews" / f"step_{step:07}.png", [list(pictures.values())], list(pictures))
        self.board.pictures(step, pictures)
        self._write_curve(history)
        if scene.lights and isinstance(light := scene.lights[0], EnvMap):
            write_image(self.path / "light.exr", light.texels)

    def _write_curve(self, history: History) -> None:
        figure = Figure(figsize=(7, 4))
        axes = figure.subplots()
        for title in dict.fromkeys(entry[0] for entry in history):
            axes.semilogy(*zip(*(entry[1:] for entry in history if entry[0] == title), strict=True), ".-", label=title)
        axes.set(xlabel="step", ylabel="mean squared sRGB error of the training pixels")
        axes.legend()
        with replacing(self.path / "loss.png") as temporary:
            figure.savefig(temporary)
