"""`export_glb`: from a scene to a GLB, with its light beside it."""

import os
from pathlib import Path
from typing import NamedTuple

import torch

from wrender.export.atlas import unwrap
from wrender.export.baking import bake
from wrender.export.glb import Part, encode_glb
from wrender.export.surface import extract, from_box, simplify
from wrender.io.atomic import replacing
from wrender.io.images import write_image
from wrender.model.grids import ShellDensity, cells_over, extent, lattice
from wrender.model.lights import EnvMap
from wrender.model.materials import Medium
from wrender.model.volume import Volume
from wrender.ops.density import Bounds
from wrender.transport.rendering import _check_count
from wrender.transport.scene import Scene
from wrender.viewing.upright import axes_of, resampled, up_of

_CROP_CELLS = 256


class Exported(NamedTuple):
    mesh: Path
    light: Path | None  # If the scene has materials and an environment map
    triangles: int


def _cropped(volume: Volume, box: Bounds, resolution: int) -> Volume:
    """The part of a fitted density that lies in a box."""
    shell = volume.density
    if not isinstance(shell, ShellDensity):
        return volume
    points = lattice(box, cells_over(box, min(resolution, _CROP_CELLS))).to(shell.grid.table)
    depth = torch.stack([(shell(layer) * shell.width).clamp_min(1e-9).log() * shell.width for layer in points])
    return Volume(ShellDensity.from_distance(-depth, box, shell.width), color=volume.color)


def _subjects(scene: Scene, resolution: int) -> list[Volume]:
    """The soft surfaces or, if nothing scatters, the glows; of a fit with surroundings, what lies in its box."""
    if not isinstance(scene, Scene):
        raise TypeError(f"scene must be a Scene, not {type(scene).__name__}")
    volumes = []
    for index, member in enumerate(scene.objects):
        if not isinstance(member, Volume) or isinstance(member.material, Medium):
            kind = type(member.material if isinstance(member, Volume) else member).__name__
            raise ValueError(f"objects[{index}] is a {kind}; only flash-cache and ngp fits and solid volumes export")
        if (member.material is not None) == scene.has_materials:
            volumes.append(member)
    if not volumes:
        raise ValueError("the scene is empty")
    return volumes if scene.box is None or scene.has_materials else [_cropped(volumes[0], scene.box, resolution)]


def _part(volume: Volume, like: torch.Tensor, triangles: int, texture_size: int, resolution: int) -> Part:
    field = volume.field(like)
    atlas = unwrap(simplify(extract(volume, field, resolution), triangles), texture_size)
    textures = bake(volume, field, atlas, texture_size, resolution)
    centre = (atlas.vertices.amin(0) + atlas.vertices.amax(0)) / 2
    atlas = atlas._replace(vertices=(atlas.vertices - centre) * extent(volume.bounds))
    return Part(atlas, from_box(centre, volume.bounds), textures)


@torch.no_grad()
def export_glb(
    scene: Scene,
    path: str | os.PathLike[str],
    *,
    triangles: int = 60_000,
    texture_size: int = 2048,
    resolution: int = 384,
    upright: bool = False,
) -> Exported:
    """Write a fit as a textured mesh, and its light as NAME.light.exr beside it. Needs the `export` extra.

    A scene with materials gets albedo, metallic-roughness and normal textures. One that only glows gets its colour as
    an unlit texture. Positions are the scene's own, with (x, y, z) stored as (x, z, -y), since glTF has +y up.

    Args:
        scene: A "flash-cache" or "ngp" fit, or other volumes with a surface.
        path: The file, ending in .glb.
        triangles: About how many each volume is simplified to.
        texture_size: Texels a side.
        resolution: Cells along the longest side of the lattice on which the surface is found.
        upright: Turn the mesh and the light so that `scene.up` is up. They then no longer line up with the cameras.
    """
    path = Path(path)
    if path.suffix.lower() != ".glb":
        raise ValueError(f"{path}: the name must end in .glb")
    _check_count("triangles", triangles, 100, 2**22)
    _check_count("texture_size", texture_size, 64, 8192)
    _check_count("resolution", resolution, 16, 768)
    volumes = _subjects(scene, resolution)
    skies = [light for light in scene.lights if isinstance(light, EnvMap) and scene.has_materials]
    light = path.with_suffix(".light.exr") if skies else None
    turn = axes_of(up_of(scene, None)).T if upright else torch.eye(3)
    with replacing(path) as temporary:
        parts = [_part(volume, scene.blank(), triangles, texture_size, resolution) for volume in volumes]
        temporary.write_bytes(encode_glb([part.turned(turn) for part in parts]))
        if light is not None:
            as_it_is = len(skies) == 1 and skies[0].rotation_deg == 0 and torch.equal(turn, torch.eye(3))
            write_image(light, skies[0].texels if as_it_is else resampled(skies, turn).texels)
    return Exported(path, light, sum(len(part.atlas.faces) for part in parts))
