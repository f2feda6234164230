"""Loading and saving. The files are in the system's cache, so these rows do not time a disk's reading."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import wrender as wr
from suite import inputs, peers
from suite.rows import Case, Setting, Work, row
from wrender.io.color import to_linear


@row("load dataset")
def load_dataset(s: Setting) -> Case:
    root, linear = inputs.capture(s), to_linear(torch.arange(256) / 255)

    def read(path: Path) -> Tensor:
        stored = torch.from_numpy(np.array(Image.open(path)))
        alpha = stored[..., 3:] / 255
        return torch.cat([linear[stored[..., :3].long()] * alpha, alpha], dim=-1)

    def plain() -> list[Tensor]:
        return [read(path) for path in sorted(root.glob("train_*/rgba*.png"))]

    size = f"{inputs.PHOTOS * s.scale} photos"
    return Case(size, lambda: list(wr.load_dataset(root).images), lambda: {"Pillow": plain})


def _scene(s: Setting) -> tuple[str, Tensor, wr.Scene]:
    grid = torch.rand(s.scale * 100, 100, 100, device=s.device)
    return f"{grid.nbytes / 1e6:.0f} MB", grid, wr.Scene([wr.Volume(grid, (-1, 1), wr.Medium(0.8))])


@row("save scene")
def save_scene(s: Setting) -> Case:
    size, grid, scene = _scene(s)

    def plain() -> None:
        with open(s.folder / "scene.pt", "wb") as file:
            torch.save(grid, file)
            os.fsync(file.fileno())

    return Case(size, lambda: scene.save(s.folder / "scene.safetensors"), lambda: {"torch.save": plain})


@row("load scene")
def load_scene(s: Setting) -> Case:
    (size, grid, scene), ours, theirs = _scene(s), s.folder / "scene.safetensors", s.folder / "scene.pt"
    scene.save(ours)
    torch.save(grid, theirs)
    plain = {"torch.load": lambda: [torch.load(theirs)]}
    return Case(size, lambda: [wr.load(ours, s.device).objects[0].density], lambda: plain)


def _write_obj(path: Path, mesh: wr.Mesh) -> None:
    with path.open("w") as file:
        np.savetxt(file, mesh.vertices.numpy(), "v %.6f %.6f %.6f")
        np.savetxt(file, mesh.faces.numpy() + 1, "f %d %d %d")


def _write_ply(path: Path, mesh: wr.Mesh) -> None:
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(mesh.vertices)}"]
    header += [f"property float {axis}" for axis in "xyz"]
    header += [f"element face {len(mesh.faces)}", "property list uchar int vertex_indices", "end_header", ""]
    faces = np.zeros(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces.numpy()
    path.write_bytes("\n".join(header).encode() + mesh.vertices.numpy().tobytes() + faces.tobytes())


@row("load mesh, OBJ", kind="obj", write=_write_obj)
@row("load mesh, PLY", kind="ply", write=_write_ply)
def load_mesh(s: Setting, kind: str, write: Callable[[Path, wr.Mesh], None]) -> Case:
    write(path := s.folder / f"mesh.{kind}", mesh := inputs.knot(wr.Disney(0.5), s.side(144)))

    def theirs() -> dict[str, Work]:
        mi = peers.mitsuba(s.device).mi

        def load() -> list[Any]:
            return [mi.load_dict({"type": kind, "filename": str(path), "face_normals": True}).face_count()]

        return {"Mitsuba": load}

    return Case(f"{len(mesh.faces):,} faces", lambda: [len(wr.Mesh.load(path).to(s.device).faces)], theirs)
