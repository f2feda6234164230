"""Every function of `wrender.ops`, forward and, where it has a gradient, backward."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import wrender as wr
from suite import inputs, peers, plain_rays, plain_shading
from suite.rows import Case, Setting, Work, row
from wrender import ops
from wrender.ops.disney import _coat_table


def _tensors(*values: Any) -> list[Tensor]:
    members = [[x] if isinstance(x, Tensor) else _tensors(*x) if isinstance(x, tuple) else [] for x in values]
    return [tensor for member in members for tensor in member]


def _passes(forward: Work, leaves: Sequence[Tensor]) -> Work:
    """Work that gives the outputs, and the leaves' gradients for a fixed sum over the last output."""

    @cache
    def incoming(shape: torch.Size) -> Tensor:
        return torch.linspace(0.5, 1.5, shape.numel(), device=leaves[0].device).view(shape)

    def work() -> list[Tensor]:
        outputs = _tensors(forward())
        return [*outputs, *(torch.autograd.grad(outputs[-1], leaves, incoming(outputs[-1].shape)) if leaves else ())]

    return work


def _case(
    size: str, ours: Work, plain: Callable[..., Any], given: tuple[Any, ...], growing: Sequence[Any], operations: float
) -> Case:
    """`plain(*given)` is the peer, with and without the compiler, which sees the `growing` tensors' lengths vary."""
    leaves = [tensor for tensor in _tensors(*given) if tensor.requires_grad]
    work = _passes(ours, leaves)

    def versions() -> dict[str, Work]:
        for tensor in growing:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        forms = {"torch.compile": peers.compiled(plain), "torch": plain}
        return {name: _passes(partial(form, *given), leaves) for name, form in forms.items()}

    moved = sum(tensor.nbytes for tensor in _tensors(*given, *work()))
    return Case(size, work, versions, moved=moved, operations=operations)


def _uniform(s: Setting, *shape: int, low: float = 0, high: float = 1, learned: bool = False) -> Tensor:
    return torch.empty(shape).uniform_(low, high).to(s.device).requires_grad_(learned)


def _unit(s: Setting, *shape: int, around: Tensor | float = 0.0, learned: bool = False) -> Tensor:
    vectors = F.normalize(torch.randn(*shape, 3), dim=-1).to(s.device) + around
    return F.normalize(vectors.detach(), dim=-1).requires_grad_(learned)


def _packed(s: Setting) -> tuple[str, int, Tensor, Tensor]:
    """Rays of 1 to 47 samples: the size in words, the number of samples, the offsets and each sample's ray."""
    counts = torch.randint(1, 48, (4096 * s.scale,)).to(s.device)
    rays = torch.repeat_interleave(counts)
    return f"{len(counts):,} rays", len(rays), F.pad(counts.cumsum(0), (1, 0)), rays


@row("ops.volume_weights")
def volume_weights(s: Setting) -> Case:
    size, n, offsets, rays = _packed(s)
    given = _uniform(s, n, high=20, learned=True), _uniform(s, n, high=0.03, learned=True), offsets, rays
    return _case(size, partial(ops.volume_weights, *given[:3]), plain_rays.volume_weights, given, given, 14 * n)


@row("ops.accumulate")
def accumulate(s: Setting) -> Case:
    size, n, offsets, rays = _packed(s)
    given = _uniform(s, n, learned=True), _uniform(s, n, 3, learned=True), offsets, rays
    return _case(size, partial(ops.accumulate, *given[:3]), plain_rays.accumulate, given, given, 14 * n)


@row("ops.draw_samples")
def draw_samples(s: Setting) -> Case:
    size, n, offsets, rays = _packed(s)
    given = _uniform(s, n, high=0.04, learned=True), offsets, _uniform(s, len(offsets) - 1, 4), rays
    return _case(size, partial(ops.draw_samples, *given[:3]), plain_rays.draw_samples, given, given, 5 * n)


@row("ops.sample_spaced")
def sample_spaced(s: Setting) -> Case:
    n = 4096 * s.scale
    given = _uniform(s, n, low=1, high=2), _uniform(s, n, low=5, high=6), 64, _uniform(s, n, 65)
    ours = partial(ops.sample_spaced, *given)
    return _case(f"{n:,} rays", ours, plain_rays.sample_spaced, given, _tensors(*given), 4 * 65 * n)


@row("ops.sample_pdf")
def sample_pdf(s: Setting) -> Case:
    n = 2048 * s.scale
    given = _uniform(s, n, 65, high=0.1).cumsum(1), _uniform(s, n, 64) ** 16, 128, _uniform(s, n, 129)
    ours = partial(ops.sample_pdf, *given)
    return _case(f"{n:,} rays", ours, plain_rays.sample_pdf, given, _tensors(*given), 1200 * n)


@row("ops.median_depth")
def median_depth(s: Setting) -> Case:
    n = 4096 * s.scale
    given = _uniform(s, n, 64, high=1 / 32), _uniform(s, n, 64, learned=True)
    return _case(f"{n:,} rays", partial(ops.median_depth, *given), plain_rays.median_depth, given, given, 32 * n)


def _hash_grid(s: Setting, levels: int, finest: int, width: int) -> tuple[Tensor, ops.HashLayout, plain_rays.Levels]:
    layout = ops.HashLayout(np.geomspace(16, finest, levels).round().tolist(), max_rows=2**17)
    masks = [(layout.max_rows - 1) * layout.is_hashed(level) for level in range(levels)]
    columns = [cells[0] for cells in layout.resolutions], layout.offsets[:-1], masks
    records = plain_rays.Levels(*(torch.tensor(x, device=s.device)[:, None] for x in columns))
    return _uniform(s, layout.rows, width, learned=True), layout, records


@row("ops.hash_encode", name="hash_encode", operations=90)
@row("ops.hash_encode_gradient", name="hash_encode_gradient", operations=230)
def hash_grid(s: Setting, name: str, operations: int) -> Case:
    points, (table, layout, levels) = _uniform(s, 4096 * s.scale, 3), _hash_grid(s, 16, 2048, 2)
    ours, plain = partial(getattr(ops, name), points, table, layout), getattr(plain_rays, name)
    given = points, table, levels
    return _case(f"{len(points):,} points", ours, plain, given, [points], operations * len(layout) * len(points))


@row("ops.density_slope")
def density_slope(s: Setting) -> Case:
    points, (table, layout, levels) = _uniform(s, 8192 * s.scale, 3, low=-1), _hash_grid(s, 4, 256, 1)
    field = ops.DensityField(table, layout, torch.ones(4, device=s.device), ((-1.0,) * 3, (1.0,) * 3), 0.01)
    ours, given = partial(ops.density_slope, field, points), (points, table, levels)
    return _case(f"{len(points):,} points", ours, plain_rays.density_slope, given, [points], 520 * len(points))


def _shell(s: Setting, learned: bool = False, skips: bool = True) -> tuple[ops.DensityField, plain_rays.Field]:
    cells, width, step, floor = 96, 0.01, 0.02, 0.5
    grid = (-inputs.wavy_ring(cells) / width - np.log(width)).clamp_max(8).to(s.device).requires_grad_(learned)
    layout, box = ops.HashLayout([cells], max_rows=None), ((-1.0,) * 3, (1.0,) * 3)
    make = partial(ops.DensityField, grid.view(-1, 1), layout, grid.new_ones(1), box, step, 0.0, True, floor)
    occupied = ops.occupancy(make(), (cells,) * 3)
    return make(ops.clearance(occupied) if skips else None), plain_rays.Field(grid, occupied, step, floor)


def _rays(s: Setting, count: int) -> tuple[Tensor, Tensor]:
    """From all around, through the middle of the box (-1, 1)."""
    origins = 3 * _unit(s, count * s.scale)
    return origins, F.normalize(_uniform(s, len(origins), 3, low=-0.7, high=0.7) - origins, dim=-1)


def _march(field: ops.DensityField, origins: Tensor, directions: Tensor) -> tuple[Tensor, ...]:
    samples = ops.march(field, origins, directions)
    return samples.rays, samples.positions, samples.distances, samples.density


@row("ops.march", ours=_march, plain=plain_rays.march)
@row("ops.transmittance", ours=ops.transmittance, plain=plain_rays.transmittance)
@row("ops.free_flight", ours=ops.free_flight, plain=plain_rays.free_flight)
def marching(s: Setting, ours: Callable[..., Any], plain: Callable[..., Any]) -> Case:
    draws = plain is plain_rays.free_flight
    (field, twin), rays = _shell(s, learned=not draws), _rays(s, 4096)
    samples, rays = len(ops.march(field, *rays).rays), (*rays, _uniform(s, len(rays[0])))[: 2 + draws]
    return _case(f"{len(rays[0]):,} rays", partial(ours, field, *rays), plain, (twin, *rays), rays, 60 * samples)


@row("ops.leave_shell")
def leave_shell(s: Setting) -> Case:
    (field, twin), (origins, directions) = _shell(s), _rays(s, 16384)
    distances = ops.free_flight(field, origins, directions, _uniform(s, len(origins)))
    points = (origins + distances[:, None] * directions)[distances.isfinite()][: 4096 * s.scale].clone()
    given = points, -F.normalize(ops.density_slope(field, points), dim=-1)
    ours, size = partial(ops.leave_shell, field, *given), f"{len(points):,} points"
    return _case(size, ours, plain_rays.leave_shell, (twin, *given), given, 150 * len(points))


@row("ops.occupancy")
def occupancy(s: Setting) -> Case:
    (field, twin), side = _shell(s, skips=False), s.side(40, 3)
    ours, given = partial(ops.occupancy, field, (side,) * 3), (twin, (side,) * 3)
    return _case(f"{side}³ cells", ours, plain_rays.occupancy, given, [], 100 * side**3)


@row("ops.clearance")
def clearance(s: Setting) -> Case:
    occupied = (inputs.wavy_ring(s.side(60, 3) - 1) < 0).to(s.device)
    ours, size = partial(ops.clearance, occupied), f"{len(occupied)}³ cells"
    return _case(size, ours, plain_rays.clearance, (occupied,), [], 12 * occupied.numel())


@row("ops.disney_eval", name="disney_eval", operations=450)
@row("ops.disney_pdf", name="disney_pdf", operations=200)
@row("ops.disney_sample", name="disney_sample", operations=160)
def disney(s: Setting, name: str, operations: int) -> Case:
    n, learned = 4096 * s.scale, name != "disney_sample"
    normals = _unit(s, n, 1)
    wo, wi = (_unit(s, n, count, around=1.1 * normals, learned=learned) for count in (1, 8))
    paint = [_uniform(s, n, 1, *tail, low=low, learned=learned) for tail, low in (((3,), 0), ((), 0.3), ((), 0))]
    given = normals, wo, wi if learned else _uniform(s, n, 8, 2), *paint
    ours, table = partial(getattr(ops, name), *given), _coat_table(torch.float32, s.device)
    return _case(
        f"{n:,} × 8 directions", ours, getattr(plain_shading, name), (table, *given), given, operations * 8 * n
    )


@row("ops.vmf_mixture_pdf", name="vmf_mixture_pdf", operations=40)
@row("ops.vmf_mixture_sample", name="vmf_mixture_sample", operations=18)
def vmf(s: Setting, name: str, operations: int) -> Case:
    n, learned = 2048 * s.scale, name == "vmf_mixture_pdf"
    lobes = _unit(s, n, 8, learned=learned), *(_uniform(s, n, 8, low=1, high=x, learned=learned) for x in (40, 5))
    given = _unit(s, n, 16, learned=True) if learned else _uniform(s, n, 16, 2), *lobes
    ours, size = partial(getattr(ops, name), *given), f"{n:,} × 16 directions"
    return _case(size, ours, getattr(plain_shading, name), given, given, operations * 8 * 16 * n)


@row("ops.envmap_lookup")
def envmap_lookup(s: Setting) -> Case:
    given = inputs.dusk().to(s.device).requires_grad_(), _unit(s, n := 32768 * s.scale)
    ours = partial(ops.envmap_lookup, *given)
    return _case(f"{n:,} directions", ours, plain_shading.envmap_lookup, given, given[1:], 100 * n)


@row("ops.envmap_distribution")
def envmap_distribution(s: Setting) -> Case:
    texels = inputs.dusk(height := s.side(256)).to(s.device)
    ours, size = partial(ops.envmap_distribution, texels), f"{height} × {2 * height}"
    return _case(size, ours, plain_shading.envmap_distribution, (texels,), [], 3 * texels.numel())


@row("ops.envmap_pdf", name="envmap_pdf", operations=60)
@row("ops.envmap_sample", name="envmap_sample", operations=120)
def envmap_draws(s: Setting, name: str, operations: int) -> Case:
    table, n = ops.envmap_distribution(inputs.dusk().to(s.device)), 32768 * s.scale
    given = _unit(s, n) if name == "envmap_pdf" else _uniform(s, n, 2)
    ours, plain = partial(getattr(ops, name), table, given), getattr(plain_shading, name)
    return _case(f"{n:,} directions", ours, plain, (*table, given), [given], operations * n)


@row("ops.sobol")
def sobol(s: Setting) -> Case:
    numbers = torch.arange(n := 32768 * s.scale, device=s.device)
    given = numbers // 16, numbers % 16, 4
    return _case(f"{n:,} points", partial(ops.sobol, *given, 0), plain_shading.sobol, given, given[:2], 300 * n)


def _mitsuba_scene(s: Setting, mesh: wr.Mesh) -> Work:
    peer = peers.mitsuba(s.device)
    shape = peer.shape(mesh, {"type": "diffuse"})
    return lambda: peer.mi.load_dict({"type": "scene", "mesh": shape})


@row("ops.triangle_tree")
def triangle_tree(s: Setting) -> Case:
    mesh = inputs.knot(wr.Disney(0.5), s.side(144))

    def theirs() -> dict[str, Work]:
        build = _mitsuba_scene(s, mesh)
        return {"Mitsuba": lambda: build() and None}

    ours = partial(ops.triangle_tree, mesh.vertices.to(s.device), mesh.faces.to(s.device))
    return Case(f"{len(mesh.faces):,} faces", ours, theirs)


@row("ops.cast_rays")
def cast_rays(s: Setting) -> Case:
    mesh, rays = inputs.knot(wr.Disney(0.5)), _rays(s, 32768)
    tree = ops.triangle_tree(mesh.vertices.to(s.device), mesh.faces.to(s.device))

    def theirs() -> dict[str, Work]:
        peer, scene = peers.mitsuba(s.device), _mitsuba_scene(s, mesh)()
        ray = peer.mi.Ray3f(*(peer.mi.Vector3f(x.T.cpu().contiguous().numpy()) for x in rays))
        peer.dr.eval(ray)

        def cast() -> list[Any]:
            hits = scene.ray_intersect_preliminary(ray, coherent=False)
            peer.dr.eval(hits.t, hits.prim_index, hits.prim_uv)
            peer.dr.sync_thread()
            return [hits.t]

        return {"Mitsuba": cast}

    moved = sum(x.nbytes for x in (mesh.vertices, mesh.faces, *rays, *ops.cast_rays(tree, *rays)))
    ours, n = lambda: [ops.cast_rays(tree, *rays).distances], len(rays[0])
    return Case(f"{n:,} rays", ours, theirs, moved=moved, operations=500 * n)
