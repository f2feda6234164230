"""Backward calls a scene's callables again, so they must then still give what they gave in forward."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from wrender.model.mesh import Mesh
from wrender.model.values import Value, may_need_gradient
from wrender.model.volume import Volume
from wrender.ops._checks import generator_of
from wrender.transport.looks import LOOK_WIDTH, Thing
from wrender.transport.scene import Scene

_POINTS = 32


def _points_of(member: Mesh | Volume, like: Tensor) -> Tensor:
    """Some places at which a render might ask for the object's values."""
    if isinstance(member, Mesh):
        return member.vertices.detach()[member.faces[:: len(member.faces) // _POINTS + 1]].mean(1).to(like)
    u = (torch.arange(1, _POINTS + 1)[:, None] * torch.tensor([0.8191725, 0.6710436, 0.5497005])) % 1
    low, high = torch.tensor(member.bounds)
    return low.lerp(high, u).to(like)


def _questions(scene: Scene, like: Tensor) -> list[Callable[[], Tensor]]:
    questions: list[Callable[[], Tensor]] = []
    for member in (x for x in scene.objects if isinstance(x, Mesh | Volume)):
        looks = [each.look() for each in member.materials] if isinstance(member, Mesh) else [member.look()]
        for look in looks:
            called: dict[str, Value] = {name: x for name, x in look.items() if callable(x) and may_need_gradient(x)}
            if called:
                points, blank = _points_of(member, like), like.new_zeros(LOOK_WIDTH)
                direction = like.new_tensor([0.48, 0.6, -0.64]).repeat(len(points), 1)
                questions += [partial(Thing(member, called).answer, blank, points, direction)] * (len(points) > 0)
        if isinstance(member, Volume) and member.is_callable and may_need_gradient(member.density):
            questions.append(partial(member.density_at, _points_of(member, like)))
    return questions


def watched(rows: Tensor, scene: Scene) -> Tensor:
    """A result whose backward fails if a callable has changed, as a closure over a loop's variable does."""
    questions = _questions(scene, rows.new_empty(0)) if torch.is_grad_enabled() else []
    if not questions:
        return rows

    def answers() -> Tensor:
        with torch.random.fork_rng([device] * (device.type == "cuda")), torch.autocast(*autocast):
            for generator in torch.default_generator, generator_of(device):
                generator.manual_seed(0)
            return torch.cat([question().flatten() for question in questions])

    device, kind = rows.device, rows.device.type
    autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
    with torch.set_grad_enabled(not rows.requires_grad):
        first = answers()
    if not rows.requires_grad:  # No ray met a callable that has a gradient. That is then zero, and not missing.
        return rows + first[:0].sum()

    def check(_: Tensor) -> None:
        with torch.no_grad():
            if not torch.allclose(answers(), first, rtol=1e-4, atol=1e-7, equal_nan=True):
                raise RuntimeError(
                    "a callable in the scene gives other values than when it was rendered, so its gradient would be "
                    "wrong; call backward() before changing its tensors, and bind a loop's variable with "
                    "functools.partial"
                )

    rows.register_hook(check)
    return rows
