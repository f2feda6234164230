"""A scene as the path tracer's kernels read it. A snapshot lasts for one render, so nothing in it goes stale."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from wrender import ops
from wrender.model.grids import ShellDensity
from wrender.model.lights import EnvMap, PointLight
from wrender.model.materials import Material
from wrender.model.memory import remembered
from wrender.model.mesh import Mesh
from wrender.model.values import as_like
from wrender.model.volume import Volume
from wrender.ops._bridge import kernels
from wrender.ops._checks import needs_gradient, refuse_gradient
from wrender.ops._records import record, records
from wrender.ops.disney import _coat_table
from wrender.transport.headroom import describe_headroom
from wrender.transport.looks import Thing, constant_looks, describe_things
from wrender.transport.paints import describe_paint
from wrender.transport.scene import Scene
from wrender.transport.triangles import describe_meshes, mesh_things

MOVES_EDGES = (
    "moving it would move a mesh's silhouette or shadow edge, and that part of the gradient cannot be given "
    "(a wr.Volume in place of the mesh has gradients for its edges)"
)
_AIM_ABOVE = 1.2  # Shadow rays aim at what exceeds this times a map's mean brightness; scattering finds the rest.
_MAX_GRADIENT = 2**31 - 2**18


@remembered
def _sky_tables(texels: Tensor, like: Tensor) -> dict[str, Any]:
    texels = texels.to(like)
    table = ops.envmap_distribution(texels, above=_AIM_ABOVE)
    density = table.rows.diff()[:, None] * table.columns.diff() * texels.shape[:2].numel()
    return {"texels": torch.cat([texels, density[..., None]], dim=2), "table": table._asdict()}


def check_finite(**tensors: Tensor) -> None:
    """With one wait for the device."""
    totals = [tensor.detach().sum() for tensor in tensors.values()]
    for name, total in zip(tensors, torch.stack(totals).tolist() if totals else (), strict=True):
        if not math.isfinite(total):
            raise ValueError(f"{name} holds a NaN or an infinity")


class Snapshot:
    """The kernels' `World`, and the tensors whose gradients the kernels sum.

    Attributes:
        tensors: Those that need a gradient.
        starts: Where their gradients begin in the kernels' `Sums`.
        copied, shared: How many numbers the small ones hold, and the large ones.
        all_lobes: Whether a gradient needs the derivatives of the BRDF.
        probed: Whether a density needs a gradient.
        step: The shortest of the volumes' marching steps.
    """

    def __init__(self, scene: Scene, like: Tensor) -> None:
        self.like, self.copied, self.shared, self.step = like, 0, 0, math.inf
        self.tensors: list[Tensor] = []
        self.starts: list[int] = []
        self._read: dict[str, Tensor] = {}
        volumes = [member for member in scene.objects if isinstance(member, Volume)]
        meshes = [member for member in scene.objects if isinstance(member, Mesh)]
        for mesh in meshes:
            refuse_gradient(MOVES_EDGES, vertices=mesh.vertices)
            if mesh.uv is not None:
                refuse_gradient("it has none; use a callable of the position as the material", uv=mesh.uv)
            if mesh.normals is not None:
                refuse_gradient("it has none; use the material's normal_map", normals=mesh.normals)

        paints = [describe_paint(volume.material, like) for volume in volumes]
        self.things = [Thing(x, x.look(material=not paint)) for x, paint in zip(volumes, paints, strict=True)]
        self.things += mesh_things(meshes)
        self.looks = constant_looks(self.things, like)
        self.all_lobes = any(thing.may_need_brdf_gradient for thing in self.things)
        self.probed = self.moving_lamps = self.learns_sky = False
        things, textures = describe_things(self.things, like, self._enter)
        mesh_members, aimed = describe_meshes(meshes, self.things, like)
        kinds, device = kernels("world", like.dtype), like.device
        skies = [self._sky(index, light) for index, light in enumerate(scene.lights) if isinstance(light, EnvMap)]
        lamps = self._lamps([light for light in scene.lights if isinstance(light, PointLight)], bool(meshes))
        fields = [self._volume(x) | {"paint": paint} for x, paint in zip(volumes, paints, strict=True)]
        self.grid_starts, self.sky_count = [field["gradient"] for field in fields], len(skies)
        members = {
            "things": records(kinds.Thing, [t | {"aimed": a} for t, a in zip(things, aimed, strict=True)], device),
            "looks": self.looks,
            "textures": records(kinds.Texture, textures, device),
            "volumes": records(kinds.Volume, fields, device),
            "mesh": mesh_members,
            "skies": records(kinds.Sky, skies, device),
            "lamps": lamps,
            "coat": _coat_table(like.dtype, device),
            "emits": int(any(thing.emits for thing in self.things)),
            "looks_gradient": self._enter("a material", self.looks),
            "lamps_gradient": self._enter("a point light", lamps),
        }
        check_finite(**self._read)
        self.world = record(kinds.World, members)

    @property
    def waits_for_gradient(self) -> bool:
        """Whether some look that only torch can evaluate may need a gradient."""
        return torch.is_grad_enabled() and any(thing.may_need_gradient_in_torch for thing in self.things)

    def _enter(self, name: str, tensor: Tensor) -> int:
        """Note a tensor that the kernels read, and say where its gradient begins, or -1."""
        if tensor.numel():
            known = self._read.get(name)
            self._read[name] = tensor if known is None else tensor.detach().sum() + known.detach().sum()
        if not needs_gradient(tensor):
            return -1
        limit, size = kernels("sums", self.like.dtype).COPIED, tensor.numel()
        if self.copied + size < limit:
            start, self.copied = self.copied, self.copied + size
        else:
            start, self.shared = limit + self.shared, self.shared + size
        if self.shared > _MAX_GRADIENT:
            raise ValueError(f"the scene's tensors that need a gradient hold over {_MAX_GRADIENT} numbers")
        self.tensors.append(tensor)
        self.starts.append(start)
        return start

    def _volume(self, volume: Volume) -> dict[str, Any]:
        if isinstance(volume.density, ShellDensity):
            refuse_gradient(
                "a fitted density has none where light scatters; to get one, wrap it in a callable, as in "
                "wr.Volume(lambda x: 300 * torch.sigmoid(300 * density.depth(x)), density.bounds, ...)",
                density=volume.density.grid.table,
            )
        field = volume.field(self.like)
        self.step = min(self.step, field.step)
        if not needs_gradient(field.table):
            return {"field": field.as_struct(), "gradient": -1} | describe_headroom(field)
        self.probed = True
        self.all_lobes |= isinstance(volume.material, Material)
        # Rays may skip empty space here even so, because the gradient walks on its own.
        grid = field.table.detach().view([n + 1 for n in field.layout.resolutions[0]])
        skip = None if grid.min() > 0 else ops.DensityField.from_grid(grid, field.bounds).clearance
        return {"field": replace(field, clearance=skip).as_struct(), "gradient": self._enter("density", field.table)}

    def _sky(self, index: int, light: EnvMap) -> dict[str, Any]:
        self.learns_sky |= needs_gradient(light.texels)
        gradient = self._enter(f"lights[{index}]", light.texels.to(self.like))
        return _sky_tables(light.texels, self.like) | {"turn": light.rotation, "gradient": gradient}

    def _lamps(self, lamps: list[PointLight], has_meshes: bool) -> Tensor:
        positions = [as_like(lamp.position, self.like) for lamp in lamps]
        self.moving_lamps = any(map(needs_gradient, positions))
        self.all_lobes |= self.moving_lamps
        for position in positions if has_meshes else ():
            refuse_gradient(MOVES_EDGES, **{"a point light's position": position})
        intensities = [as_like(lamp.intensity, self.like).expand(3) for lamp in lamps]
        rows = [torch.stack(pair) for pair in zip(positions, intensities, strict=True)]
        return torch.stack(rows) if rows else self.like.new_empty(0, 2, 3)
