"""One small problem for each differentiable op, and for each kind of parameter that `render` has a gradient for."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.model.camera import Camera
from wrender.model.grids import lattice
from wrender.model.lights import EnvMap, PointLight
from wrender.model.materials import Disney, Medium
from wrender.model.volume import Volume
from wrender.scenes.shapes import cloud, plane, sphere, torus
from wrender.scenes.skies import sky
from wrender.transport.scene import Scene

BOUNCES = 3


class OpCase(NamedTuple):
    name: str
    function: Callable[..., Any]
    tensors: dict[str, Tensor]
    step: float | None = None


def op_cases(device: torch.device) -> Iterator[OpCase]:
    """In float64, and deterministic."""
    generator = torch.Generator().manual_seed(0)

    def rand(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64).to(device)

    rays = {"origins": rand(12, 3) - rand(1).new_tensor([0.5, 0.5, 3]), "directions": 0.2 * rand(12, 3)}
    rays["directions"][:, 2] = 1
    grid, offsets = {"density": 0.2 + rand(4, 5, 6)}, torch.tensor([0, 3, 3, 10], device=device)

    def along(op: Callable[..., Any]) -> Callable[..., Any]:
        return lambda g, o, d: op(ops.DensityField.from_grid(g, (-1, 1)), o, F.normalize(d, dim=-1))

    yield OpCase("march", along(lambda *arguments: ops.march(*arguments)[2:]), grid | rays)
    yield OpCase("transmittance", along(ops.transmittance), grid | rays)
    slope = along(lambda field, positions, _: ops.density_slope(field, positions))
    yield OpCase("density_slope", lambda g, p: slope(g, p, p), grid | {"positions": rand(12, 3)})
    weights = {"weights": 0.1 + rand(10)}
    per_sample = {"density": rand(10), "lengths": rand(10)}
    yield OpCase("volume_weights", lambda *arguments: ops.volume_weights(*arguments, offsets), per_sample)  # type: ignore[call-arg]
    yield OpCase("accumulate", lambda w, v: ops.accumulate(w, v, offsets), weights | {"values": rand(10, 3)})

    def drawn_sum(w: Tensor, values: Tensor = rand(10)) -> Tensor:  # noqa: B008
        draws = ops.draw_samples(w, offsets, torch.rand(3, 2**16).to(w))
        return (draws.weights * values[draws.indices]).sum(1)

    yield OpCase("draw_samples", drawn_sum, weights, step=0.04)
    yield OpCase("median_depth", ops.median_depth, {"weights": 0.3 * rand(4, 6), "distances": rand(4, 6).cumsum(1)})
    layout = ops.HashLayout([2, 7], max_rows=64)
    hashed = {"points": rand(12, 3), "table": rand(layout.rows, 2)}
    yield OpCase("hash_encode", lambda p, t: ops.hash_encode(p, t, layout), hashed)
    yield OpCase("hash_encode_gradient", lambda p, t: ops.hash_encode_gradient(p, t, layout), hashed)
    surface = {name: F.normalize(0.3 + rand(12, 3), dim=1) for name in ("normal", "wo", "wi")} | {"albedo": rand(12, 3)}
    surface |= {name: 0.2 + 0.6 * rand(12) for name in ("roughness", "metallic", "specular")}
    yield OpCase("disney_eval", ops.disney_eval, surface)
    yield OpCase("disney_pdf", ops.disney_pdf, surface)
    lobes = {"directions": surface["wi"], "means": surface["wo"][:4], "kappas": 9 * rand(4), "weights": 0.1 + rand(4)}
    yield OpCase("vmf_mixture_pdf", ops.vmf_mixture_pdf, lobes)
    yield OpCase("envmap_lookup", ops.envmap_lookup, {"texels": rand(4, 8, 3), "directions": rand(12, 3) - 0.5})


class RenderCase(NamedTuple):
    """A scene and a camera as functions of one number."""

    name: str
    value: float
    step: float  # For finite differences
    scene: Callable[[Tensor], Scene]
    camera: Callable[[Tensor, int], Camera] = lambda _, size: _camera(size)
    spp: int | None = 64


def _camera(size: int, eye: Any = (0.6, -3.6, 1.7), fov_deg: Any = 36) -> Camera:
    return Camera.look_at(eye, (0, 0, -0.15), fov_deg=fov_deg, width=size, height=size)


def render_cases(device: torch.device) -> Iterator[RenderCase]:
    """Each number changes many values unevenly, so that a gradient that lands in the wrong place shows."""
    light = EnvMap(sky("daylight").texels.view(8, 16, 16, 16, 3).mean((1, 3))).to(device)  # A broad sun
    ramp = torch.linspace(0.2, 1, 8, device=device)
    pattern = torch.stack(torch.broadcast_tensors(ramp[:, None], ramp, ramp.flip(0)), dim=-1)
    points, puffs = lattice(((-1, -1, -1), (1, 1, 1)), [23] * 3).to(device), cloud(24).to(device)
    grey = Disney(0.6, roughness=0.6)
    floor = plane(grey, (0, 0, -0.7), 5).to(device)
    shapes = [sphere(grey, (0, 0, 0.05), 0.55, 24).to(device), torus(grey, (0, 0, -0.45), 0.8, 0.25, 24).to(device)]

    def meshes(paint: Disney, *lights: EnvMap | PointLight) -> Scene:
        return Scene([floor, *(shape.with_material(lambda _: paint) for shape in shapes)], lights or [light])

    def mesh_case(name: str, paint: Callable[[Tensor], Disney], step: float = 0.12, spp: int = 128) -> RenderCase:
        return RenderCase(name, 0.5, step, lambda x: meshes(paint(x)), spp=spp)

    yield mesh_case("albedo", lambda x: Disney(x * pattern[2, 5]))
    yield mesh_case("albedo texture", lambda x: Disney(x * pattern))
    yield mesh_case("albedo callable", lambda x: Disney(lambda p: (4 * x * p).sigmoid()), 0.08, 64)
    yield mesh_case("roughness", lambda x: Disney(0.9, x * (1.1 + 0.4 * pattern[..., 0]), 1.0), 0.04)
    yield mesh_case("metalness", lambda x: Disney((0.9, 0.6, 0.3), 0.6, x), 0.2)
    yield mesh_case("specular weight", lambda x: Disney(0.05, 0.6, specular=x), 0.22)
    up, tilt = torch.tensor([[0.0, 0, 1], [-1, 0, 0]], device=device)
    yield mesh_case("normal map", lambda x: Disney(0.7, 0.9, normal_map=up + (x - 0.5) * pattern * tilt), 0.2)
    yield mesh_case("emission", lambda x: Disney(0.3, emission=x * pattern))
    yield RenderCase("environment map", 0.5, 0.2, lambda x: meshes(grey, EnvMap(0.2 + x * pattern)))
    yield RenderCase("point light's intensity", 9, 1, lambda x: meshes(grey, light, PointLight((1, -2, 2), x)))

    def smoke(density: Any, medium: Medium | None = None, *others: Any, lamp: PointLight | None = None) -> Scene:
        return Scene([Volume(density, (-1, 1), medium or Medium(0.7, 0.3)), *others], [lamp or light])

    behind = PointLight((-1, 4, -0.5), 100)

    def solid(radius: Tensor | float) -> Volume:
        distance = (points * points.new_tensor([1, 1, 1.3])).norm(dim=-1)
        return Volume(60 * (12 * (radius - distance)).sigmoid() ** 3, (-1, 1), Disney((0.4, 0.15, 0.05), 0.6))

    yield RenderCase("medium's albedo", 0.5, 0.1, lambda x: smoke(8 * puffs, Medium(x * (0.5 + pattern[2, 5]))))
    yield RenderCase(
        "medium's anisotropy", 0.3, 0.035, lambda x: smoke(4 * puffs, Medium(0.9, x), lamp=behind), spp=128
    )
    yield RenderCase("medium's density", 2, 0.3, lambda x: smoke(x * puffs, Medium(0.25), floor))
    yield RenderCase("soft surface's density", 0.6, 0.027, lambda x: Scene([solid(x), floor], [light]), spp=128)

    def blob(x: Tensor) -> Scene:
        density = lambda p: 9 * (-(p / x).square().sum(-1)).exp()  # noqa: E731
        return Scene([Volume(density, (-1, 1), Medium(0.3), resolution=20), floor], [light])

    yield RenderCase("callable density", 0.4, 0.035, blob)
    yield RenderCase(
        "point light's position",
        0.5,
        0.08,
        lambda x: smoke(6 * puffs, lamp=PointLight(x * up.flip(0) + up.new_tensor([0.7, -1.5, 1.5]), 30)),
        spp=128,
    )

    def glow(density: Tensor, color: Any = lambda p: (3 * p).sigmoid()) -> Scene:
        return Scene([Volume(density, (-1, 1), color=color)])

    yield RenderCase("glow's density", 4, 0.1, lambda x: glow(x * puffs), spp=None)
    yield RenderCase("glow's colour", 0.5, 0.04, lambda x: glow(4 * puffs, x * points.abs()), spp=None)

    def moved(x: Tensor, size: int) -> Camera:
        return _camera(size, (0.6 + 0.3 * x, -3.6 + x, 1.7 - 0.4 * x))

    def zoomed(x: Tensor, size: int) -> Camera:
        return _camera(size, fov_deg=x)

    glowing, lit = (
        glow(4 * puffs),
        Scene([solid(0.5), Volume(3 * cloud(12), (-1.2, 1.2), Medium(0.3))], [EnvMap(0.5 + pattern)]),
    )
    yield RenderCase("camera's pose, glow", 0.0, 0.01, lambda _: glowing, moved, None)
    yield RenderCase("camera's pose, scattering", 0.0, 0.15, lambda _: lit, moved, 128)
    yield RenderCase("focal length, glow", 36, 0.1, lambda _: glowing, zoomed, None)
    yield RenderCase("focal length, scattering", 36, 1.0, lambda _: lit, zoomed)
