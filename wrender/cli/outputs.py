"""The subcommands that show or export a fit. Each imports what it needs when it runs, so that `--help` is instant."""

import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from wrender.cli.commands import Split, run_folder

Layer = Literal["color", "depth", "normal", "albedo", "roughness", "metallic"]


@dataclass(frozen=True)
class Shots:
    """Which pictures to make."""

    data: Path | None = None
    """Follow this dataset's cameras instead of an orbit."""
    cameras: Path | None = None
    """Follow the cameras of a transforms.json, or of nerfstudio's camera_path.json."""
    split: Split = "test"
    """Of the dataset."""
    downscale: int = 1
    """Divide the size of the dataset's or the camera file's pictures by this."""
    move: Literal["camera", "light", "both"] = "camera"
    """What changes from frame to frame. The light makes one whole turn."""
    frames: int | None = None
    """Pictures in a turn (default 8, or 72 in a video), or how many of the given cameras to follow (default all)."""
    fps: float | None = None
    """Frames a second of a video (default the camera file's, or 24)."""
    size: int = 400
    """Pixels a side, on the orbit and for a camera file that gives no size."""
    elevation: float = 30
    """Of the orbit, in degrees."""
    up: str | None = None
    """Overrides the scene's up axis, for the orbit and the light, as in --up=-y or --up=0,-0.9,0.1."""
    spp: int | None = None
    """Samples a pixel (default 64, or 16 in a video; one ray for an ngp or nerf fit)."""
    bounces: int = 8
    """How often light may scatter; 1 is direct light only."""
    denoise: bool = False
    """Smooth the colour's noise, at the cost of some blur in the lighting. About four samples a pixel then do."""
    format: Literal["png", "exr"] = "png"
    """Of the pictures in a folder. PNG is 8-bit sRGB; EXR keeps linear values."""
    seed: int = 0
    """For the samples."""
    time: float | None = None
    """At which a temporal NeRF is shown (default each of the dataset's frames' own, or 0)."""


_Shots = Annotated[Shots, tyro.conf.arg(name="")]
_SHOTS = Shots()
_IDLE_SECONDS = 0.02


def _refuse_without_materials(run: Path, has_materials: bool, consequence: str) -> None:
    if not has_materials:
        raise ValueError(f"{run}: the scene has no materials, {consequence}; fit it with --method flash-cache")


def render(
    run: Path, /, out: Path, layers: tuple[Layer, ...] = (), device: str | None = None, shots: _Shots = _SHOTS
) -> None:
    """Render a fit's colour, depth, normals and materials, under its own light and with a transparent background.

    Args:
        run: A run folder or a scene file.
        out: The folder for the pictures, or an .mp4 or .gif file.
        layers: What to write; by default all that the scene has. A video has them side by side, by default the colour.
        device: cpu or cuda; by default CUDA where there is one.
    """
    from wrender.cli.pictures import write_pictures
    from wrender.fitting.team import launched_team
    from wrender.transport.scene import load
    from wrender.viewing.display import layers_of

    with launched_team() as team:
        scene = load(run, device)
        if missing := [layer for layer in layers if layer not in layers_of(scene)]:
            _refuse_without_materials(run, scene.has_materials, f"and so no {missing[0]}")
        if shots.move != "camera":
            _refuse_without_materials(run, scene.has_materials, "so its light cannot turn")
        if shots.denoise:
            _refuse_without_materials(run, scene.has_materials, "and so no noise to remove")
        write_pictures(team, scene, run_folder(run), None, shots, out, layers, transparent=True)


def relight(
    run: Path,
    /,
    env: Path,
    out: Path,
    rotate: float = 0.0,
    albedo_scale: tuple[float, float, float] = (1.0, 1.0, 1.0),
    transparent: bool = False,
    device: str | None = None,
    shots: _Shots = _SHOTS,
) -> None:
    """Path trace a flash-cache fit under a new light.

    Args:
        run: A run folder or a scene file.
        env: A latitude-longitude map, .exr or .hdr.
        out: The folder for the pictures, or an .mp4 or .gif file.
        rotate: Turn the map anticlockwise about the up axis, in degrees.
        albedo_scale: Multiply the red, green and blue albedo.
        transparent: Leave the map out of the background, which in a video is then white.
        device: cpu or cuda; by default CUDA where there is one.
    """
    from wrender.cli.pictures import write_pictures
    from wrender.fitting.team import launched_team
    from wrender.model.lights import EnvMap
    from wrender.transport.scene import load

    with launched_team() as team:
        scene, light = load(run, device), EnvMap.load(env, rotate)
        _refuse_without_materials(run, scene.has_materials, "so it cannot be relit")
        write_pictures(team, scene, run_folder(run), light, shots, out, ["color"], transparent, albedo_scale)


def view(
    run: Path,
    /,
    env: tuple[Path, ...] = (),
    up: str | None = None,
    size: int = 800,
    host: str = "127.0.0.1",
    port: int = 8080,
    device: str | None = None,
) -> None:
    """Look at a fit in the browser: orbit, choose and rotate the light, and switch layers.

    Args:
        run: A run folder or a scene file.
        env: More lights to choose from: .exr or .hdr maps, or folders of them.
        up: Overrides the scene's up axis, for the orbit and the light, as in --up=-y or --up=0,-0.9,0.1.
        size: Pixels on the longer side of the refined picture.
        host: The address to listen on. The page has no password, so any other than loopback shows it to the network.
        port: The first port to try.
        device: cpu or cuda; by default CUDA where there is one.
    """
    from wrender.cli.skies import skies_to_choose
    from wrender.transport.scene import load
    from wrender.viewing.page import Page

    scene = load(run, device)
    if env:
        _refuse_without_materials(run, scene.has_materials, "so it cannot be relit")
    skies = skies_to_choose(env) if scene.has_materials else {}
    with closing(Page(scene, skies, up, host, port, size)) as page:
        print("Open the HTTP address above in a browser. Ctrl-C stops.", flush=True)
        while True:
            if not page.step():
                time.sleep(_IDLE_SECONDS)


def export(
    run: Path,
    /,
    out: Path,
    triangles: int = 60_000,
    texture_size: int = 2048,
    resolution: int = 384,
    upright: bool = False,
    device: str | None = None,
) -> None:
    """Write a fit as a textured GLB, with its light as an EXR beside it.

    Args:
        run: A run folder or a scene file.
        out: The .glb file.
        triangles: About how many the mesh is simplified to.
        texture_size: Texels a side.
        resolution: Cells along the longest side of the lattice on which the surface is found.
        upright: Stand the object on its up axis, and not where it lines up with the capture's cameras.
        device: cpu or cuda; by default CUDA where there is one.
    """
    from wrender.export.asset import export_glb
    from wrender.transport.scene import load

    sizes = {"triangles": triangles, "texture_size": texture_size, "resolution": resolution}
    done = export_glb(load(run, device), out, upright=upright, **sizes)
    print(
        f"Wrote {done.triangles} triangles to {done.mesh}" + (f", and the light to {done.light}" if done.light else "")
    )
