"""`render`, forward and with its gradient, beside Mitsuba."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import wrender as wr
from suite import inputs, peers
from suite.rows import Case, Setting, Work, row

_BOUNCES, _TARGET = 4, 0.6


class _Subject(NamedTuple):
    parameter: Tensor
    ours: wr.Mesh | wr.Volume
    theirs: Callable[[Any], dict[str, Any]]  # Of `mitsuba_peer`
    integrator: str
    key: str


def _mesh(device: torch.device) -> _Subject:
    texture = inputs.patches().to(device)
    mesh = inputs.knot(wr.Disney(texture, specular=0.0))
    plain = inputs.knot(wr.Disney(0.5))
    key = "thing.bsdf.reflectance.data"
    return _Subject(texture, mesh, lambda peer: peer.shape(plain, peer.diffuse(inputs.patches())), "prb", key)


def _medium(device: torch.device) -> _Subject:
    """It is nowhere empty, since Mitsuba's gradient is missing where it is."""
    grid = 0.2 + 6 * torch.sigmoid(-20 * inputs.wavy_ring(31).to(device))
    volume, key = wr.Volume(grid, (-1, 1), wr.Medium(0.8, 0.2)), "thing.interior_medium.sigma_t.data"
    return _Subject(grid, volume, lambda peer: peer.medium(grid.cpu(), 0.8, 0.2), "prbvolpath", key)


def _in_mitsuba(s: Setting, subject: _Subject, camera: wr.Camera, spp: int, gradient: bool) -> dict[str, Work]:
    """Frozen functions, one for each sampler. Without a gradient, the plain integrators are faster."""
    peer = peers.mitsuba(s.device)
    mi, dr, seeds = peer.mi, peer.dr, itertools.count()
    integrator = subject.integrator if gradient else {"prb": "path", "prbvolpath": "volpath"}[subject.integrator]
    scene = peer.scene(integrator, _BOUNCES, sky=peer.envmap(inputs.dusk()), thing=subject.theirs(peer))
    values = mi.traverse(scene)
    if gradient:
        dr.enable_grad(values[subject.key])
        values.update()

    def trace(scene: Any, sensor: Any, _parameter: Any, seed: Any) -> Any:
        picture = mi.render(scene, values, sensor=sensor, seed=seed)
        return dr.backward(dr.mean(dr.square(picture - _TARGET), axis=None)) if gradient else picture

    def with_sampler(sampler: str) -> Work:
        sensor, frozen, parameter = peer.sensor(camera, sampler, spp), dr.freeze(trace), values[subject.key]

        def work() -> Any:
            dr.clear_grad(parameter)
            picture = frozen(scene, sensor, parameter, dr.opaque(mi.UInt32, next(seeds)))
            dr.eval(result := dr.grad(parameter) if gradient else picture)
            dr.sync_thread()
            return result

        work()  # Freezing records a second time, once it has seen which inputs change.
        return work

    # In a medium, the stratified samplers' means differ from the independent one's. ldsampler needs a power of two.
    stratified = ["multijitter"] + ["ldsampler"] * (spp.bit_count() == 1)
    samplers = ["independent"] + stratified * isinstance(subject.ours, wr.Mesh)
    return {f"Mitsuba, {sampler}": with_sampler(sampler) for sampler in samplers}


@row("render mesh, step", scales=(1,), make=_mesh, gradient=True, side=32, spp=4)
@row("render medium, gradient", make=_medium, gradient=True, side=32, spp=4)
@row("render medium", make=_medium, gradient=False, side=48, spp=4)
@row("render mesh, gradient by samples", make=_mesh, gradient=True, side=64, spp=(9, 90))
@row("render mesh, gradient", make=_mesh, gradient=True, side=48, spp=16)
@row("render mesh by samples", make=_mesh, gradient=False, side=64, spp=(9, 90))
@row("render mesh", make=_mesh, gradient=False, side=64, spp=16)
def render(s: Setting, make: Callable[..., _Subject], gradient: bool, side: int, spp: int | tuple[int, int]) -> Case:
    """The pixels grow, or else the samples. The gradient is that of a squared error, for the texture or the density."""
    side, spp = (s.side(side), spp) if isinstance(spp, int) else (side, spp[s.scale > 1])
    subject, camera = make(s.device), inputs.camera(side)
    scene = wr.Scene([subject.ours], [wr.EnvMap(inputs.dusk())]).to(s.device)
    subject.parameter.requires_grad_(gradient)

    def ours() -> Tensor:
        picture = wr.render(scene, camera, spp, _BOUNCES).rgb
        if not gradient:
            return picture
        subject.parameter.grad = None
        F.mse_loss(picture, torch.full_like(picture, _TARGET)).backward()
        return subject.parameter.grad

    return Case(f"{side}² × {spp}", ours, lambda: _in_mitsuba(s, subject, camera, spp, gradient), noisy=True)
