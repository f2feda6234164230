"""Every op behaves as torch's own do: compiled, in each gradient mode, and with awkward inputs."""

import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
import warp as wp
from oracles import gradcheck

from wrender import ops
from wrender.ops._bridge import eager, kernels, launch
from wrender.ops._tracing import constant

BOUNDS = (-1.0, -1.0, -1.0), (1.0, 1.0, 2.0)
LAYOUT = ops.HashLayout([2, 5], max_rows=32)
SURFACE = "normal wo albedo roughness metallic specular"


def inputs(count, device, dtype=torch.float64):
    """The arguments of all ops, by name, for `count` rays, points or directions."""
    rand = lambda *shape: torch.rand(shape, dtype=dtype).to(device)  # noqa: E731
    upward = lambda: F.normalize(rand(count, 3) + 0.1, dim=-1)  # noqa: E731
    return {
        **{name: upward() for name in ("directions", "normal", "normals", "wo", "wi")},
        **{name: rand(count, 3) for name in ("points", "positions", "albedo")},
        **{name: 0.2 + 0.7 * rand(count) for name in ("roughness", "metallic", "specular", "jitter", "chance")},
        **{name: rand(2 * count) for name in ("density", "lengths", "weights")},
        **{name: rand(count, 3) for name in ("shares", "distances")},
        "near": rand(count),
        "far": 1 + rand(count),
        "edges": rand(count, 4).cumsum(1),
        "origins": -1.5 * rand(count, 3),
        "values": rand(2 * count, 3),
        "offsets": 2 * torch.arange(count + 1, device=device),
        "u": rand(count, 2),
        "means": F.normalize(rand(4, 3), dim=-1),
        "kappas": 5 * rand(4),
        "amplitudes": 0.1 + rand(4),
        "table": rand(LAYOUT.rows, 1),
        "texels": rand(2 + count, 4, 3),
        "grid": rand(2 + count, 3, 2),
        "occupied": rand(2 + count, 3, 4) < 0.1,
        "streams": torch.arange(count, device=device),
        "indices": torch.arange(count, device=device) % 3,
    }


def field(table):
    return ops.DensityField(table, LAYOUT, table.new_ones(2), BOUNDS, step=0.4, bias=-0.5, exponential=True, floor=0.1)


def with_field(op):
    return lambda table, *rest: op(field(table), *rest)


def with_distribution(op):
    return lambda texels, given: op(ops.envmap_distribution(texels), given, rotation=0.3)


@constant
def tree(device):
    corners = torch.eye(3, dtype=torch.float64, device=device) * 9 - 2
    return ops.triangle_tree(corners, torch.arange(3, device=device)[None])


class Case(NamedTuple):
    call: Callable
    arguments: str
    differentiable: str = ""


CASES = {
    "DensityField": Case(
        lambda grid, o, d: ops.transmittance(ops.DensityField.from_grid(grid, (-1, 1)), o, d),
        "grid origins directions",
        "grid",
    ),
    "HashLayout": Case(lambda p, t: ops.hash_encode(p, t, ops.HashLayout([2, 5], 32)), "points table", "table"),
    "accumulate": Case(ops.accumulate, "weights values offsets", "weights values"),
    "cast_rays": Case(lambda o, d: ops.cast_rays(tree(o.device), o, d), "origins directions"),
    "clearance": Case(ops.clearance, "occupied"),
    "density_slope": Case(with_field(ops.density_slope), "table positions", "table positions"),
    "disney_eval": Case(ops.disney_eval, SURFACE.replace("wo", "wo wi"), f"{SURFACE} wi"),
    "disney_pdf": Case(ops.disney_pdf, SURFACE.replace("wo", "wo wi"), f"{SURFACE} wi"),
    "disney_sample": Case(ops.disney_sample, SURFACE.replace("wo", "wo u")),
    "draw_samples": Case(ops.draw_samples, "weights offsets u", "weights"),
    "envmap_distribution": Case(ops.envmap_distribution, "texels"),
    "envmap_lookup": Case(ops.envmap_lookup, "texels directions", "texels directions"),
    "envmap_pdf": Case(with_distribution(ops.envmap_pdf), "texels directions"),
    "envmap_sample": Case(with_distribution(ops.envmap_sample), "texels u"),
    "free_flight": Case(with_field(ops.free_flight), "table origins directions chance"),
    "hash_encode": Case(lambda p, t: ops.hash_encode(p, t, LAYOUT), "points table", "points table"),
    "hash_encode_gradient": Case(lambda p, t: ops.hash_encode_gradient(p, t, LAYOUT), "points table", "points table"),
    "leave_shell": Case(with_field(ops.leave_shell), "table positions normals"),
    "march": Case(
        lambda table, o, d, jitter: ops.march(field(table), o, d, jitter=jitter),
        "table origins directions jitter",
        "table origins directions",
    ),
    "median_depth": Case(ops.median_depth, "shares distances", "distances"),
    "occupancy": Case(lambda table: ops.occupancy(replace(field(table), floor=1.7), (3, 4, 5)), "table"),
    "sample_pdf": Case(lambda edges, w, u: ops.sample_pdf(edges, w, 1, u), "edges shares u"),
    "sample_spaced": Case(lambda near, far, u: ops.sample_spaced(near, far, 1, u), "near far u"),
    "sobol": Case(lambda streams, indices: ops.sobol(streams, indices, 3, 2**31 + 5), "streams indices"),
    "transmittance": Case(with_field(ops.transmittance), "table origins directions", "table origins directions"),
    "vmf_mixture_pdf": Case(
        ops.vmf_mixture_pdf, "directions means kappas amplitudes", "directions means kappas amplitudes"
    ),
    "vmf_mixture_sample": Case(ops.vmf_mixture_sample, "u means kappas amplitudes"),
    "volume_weights": Case(ops.volume_weights, "density lengths offsets", "density lengths"),
}
RECORDS = {"Directions", "Draws", "EnvDistribution", "Hits", "Samples", "TriangleTree"}
DIFFERENTIABLE = [name for name, case in CASES.items() if case.differentiable]


def arguments_of(name, count, device, change=lambda x: x):
    case, given = CASES[name], inputs(count, device)
    return [change(given[key]).requires_grad_(key in case.differentiable.split()) for key in case.arguments.split()]


def outputs_of(call, arguments):
    result = call(*arguments)
    return list(result) if isinstance(result, tuple) else [result]


def loss_of(outputs):
    return sum(y.sin().sum() for y in outputs if y.requires_grad)


def results(call, arguments):
    """The outputs, then the gradients."""
    outputs, leaves = outputs_of(call, arguments), [x for x in arguments if x.requires_grad]
    return [*outputs, *(torch.autograd.grad(loss_of(outputs), leaves) if leaves else ())]


def assert_same(compiled, call, arguments):
    torch.testing.assert_close(results(compiled, arguments), results(call, arguments))


@pytest.fixture
def compile():
    """`torch.compile`, which has forgotten earlier graphs. By default it generates no code, which is quicker."""
    torch.compiler.reset()
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):  # Probing for vector instructions takes seconds.
        yield partial(torch.compile, backend="aot_eager", fullgraph=True)


def test_every_op_has_a_case():
    assert set(ops.__all__) - set(CASES) <= RECORDS | {"triangle_tree"}  # The tree of `cast_rays`


@pytest.mark.parametrize("name", CASES)
def test_compiled_equals_eager_at_every_size(name, compile, device):
    compiled = compile(CASES[name].call)
    first = arguments_of(name, 5, device)
    for key, tensor in zip(CASES[name].arguments.split(), first, strict=True):
        if key != "table":
            torch._dynamo.maybe_mark_dynamic(tensor, 0)

    assert_same(compiled, CASES[name].call, first)
    assert_same(compiled, CASES[name].call, arguments_of(name, 7, device))


def test_numbers_may_change_between_compiled_calls(compile, device):
    def call(streams, texels, directions, seed, rotation):
        return ops.sobol(streams, streams, 2, seed), ops.envmap_lookup(texels, directions, rotation=rotation)

    compiled, given = compile(call), inputs(4, device)
    for step in range(3):
        arguments = given["streams"], given["texels"], given["directions"], 2**33 + step, 0.3 * step
        torch.testing.assert_close(compiled(*arguments), call(*arguments))


def test_marching_may_break_the_graph(compile, device):
    def call(table, origins, directions):
        return ops.march(field(table), origins, directions).density

    table, *rays = arguments_of("transmittance", 4, device)
    assert_same(compile(call, fullgraph=False), call, [table, *(x.detach() for x in rays)])


def test_inductor_compiles_a_pipeline_whose_size_depends_on_data(compile, device):
    layout = ops.HashLayout([2] * 6)  # Enough levels to be read one at a time

    def render(table, colours, texels, origins, directions):
        samples = ops.march(field(table), origins, directions)
        albedo = ops.hash_encode(samples.positions, colours, layout)[:, -1]
        w = directions[samples.rays]
        radiance = ops.disney_eval(w, w, w, albedo, 0.5) * ops.envmap_lookup(texels, w)
        weights = ops.volume_weights(samples.density, samples.lengths, samples.offsets)
        return ops.accumulate(weights, radiance, samples.offsets)

    compiled = compile(render, backend="inductor")
    colours = torch.rand(layout.rows, 3, device=device, requires_grad=True)
    for _ in range(2):
        given = inputs(5, device, torch.float32)
        leaves = given["table"].requires_grad_(), colours, given["texels"].requires_grad_()
        assert_same(compiled, render, [*leaves, given["origins"], given["directions"]])


def test_inductor_lets_a_kernel_read_and_write_views(compile, device):
    def call(offsets, depths):
        both = depths.new_zeros(2, len(depths))
        kernel = kernels("compositing", depths.dtype).depths_before
        launch(kernel, len(offsets) - 1, device, offsets, torch.stack([-depths, depths])[1], both[1])
        return both

    given = inputs(4, device)
    assert_same(compile(call, backend="inductor", dynamic=True), call, [given["offsets"], given["density"]])


def test_a_launch_takes_warp_arrays_compiled_or_not(compile, device):
    given = inputs(4, device)
    offsets, depths = given["offsets"], given["density"]
    array, kernel = wp.from_torch(offsets), kernels("compositing", torch.float64).depths_before

    def call(depths):
        before = torch.empty_like(depths)
        launch(kernel, 4, depths.device, array, depths, before)
        return torch.exp(-before) * -torch.expm1(-depths)

    for run in call, compile(call, fullgraph=False):
        torch.testing.assert_close(run(depths), ops.volume_weights(depths, torch.ones_like(depths), offsets))


def test_an_eager_function_is_not_traced(compile):
    def traced(x):
        return x + torch.compiler.is_dynamo_compiling()

    untraced = eager(lambda x: traced(x))
    compiled = compile(lambda x: (traced(x), untraced(x)), fullgraph=False)

    assert compiled(torch.zeros(())) == (1, 0)


def test_eager_use_does_not_import_the_compiler():
    program = """if True:
        import sys, torch
        from wrender import ops
        from wrender.ops._bridge import eager
        grid, w = torch.rand(2, 2, 2, requires_grad=True), torch.ones(3, requires_grad=True)
        eager(ops.transmittance)(ops.DensityField.from_grid(grid, (0, 2)), w, w).backward()
        ops.disney_eval(w, w, w, w, 0.5)
        sys.exit("torch._dynamo" in sys.modules or "sympy" in sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_compiled_checks_of_values_still_fail(compile):
    given = inputs(2, "cpu")  # On CUDA a failed assertion ends the process's use of the device.
    with pytest.raises(RuntimeError, match="offsets must rise"):
        compile(ops.volume_weights)(given["density"], given["lengths"], torch.tensor([0, 5, 4]))
    with pytest.raises(RuntimeError, match="not negative"):
        compile(lambda grid: ops.DensityField.from_grid(grid, BOUNDS).table)(-given["grid"])


# The gradients of `draw_samples` and `median_depth` are made of torch's own ops, so they have every order.
@pytest.mark.parametrize("name", [x for x in DIFFERENTIABLE if x not in ("draw_samples", "median_depth")])
def test_a_second_derivative_is_an_error(name, device):
    arguments = arguments_of(name, 4, device)
    loss = loss_of(outputs_of(CASES[name].call, arguments))
    with pytest.raises(RuntimeError, match="only once"):
        torch.autograd.grad(loss, [x for x in arguments if x.requires_grad], create_graph=True)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_second_derivative_is_an_error_when_compiled(backend, compile, device):
    arguments = arguments_of("volume_weights", 4, device)
    loss = compile(ops.volume_weights, backend=backend)(*arguments).sum()
    with pytest.raises(RuntimeError, match="only once"):
        torch.autograd.grad(loss, arguments[0], create_graph=True)


def strided(x):
    """The same values, with gaps between them and the axes stored in reverse."""
    backwards = tuple(reversed(range(x.ndim)))
    return torch.stack([x.permute(backwards).contiguous()] * 2, dim=-1)[..., 1].permute(backwards)


def expanded(x):
    return x[:1].expand(x.shape) if x.is_floating_point() else x


@pytest.mark.parametrize("layout", [strided, expanded])
@pytest.mark.parametrize("name", CASES)
def test_the_layout_in_memory_changes_nothing(name, layout, device):
    awkward = arguments_of(name, 4, device, layout)
    dense = [x.detach().contiguous().requires_grad_(x.requires_grad) for x in awkward]
    torch.testing.assert_close(results(CASES[name].call, awkward), results(CASES[name].call, dense))


@pytest.mark.parametrize("name", CASES)
def test_an_empty_batch_has_empty_results_and_zero_gradients(name, device):
    call, arguments = CASES[name].call, arguments_of(name, 0, device)
    usual, found = outputs_of(call, arguments_of(name, 4, device)), results(call, arguments)

    assert [(y.ndim, y.dtype) for y in found[: len(usual)]] == [(y.ndim, y.dtype) for y in usual]
    assert found[len(usual) - 1].numel() == 0 or name in ("clearance", "envmap_distribution", "occupancy")
    assert not any(gradient.any() for gradient in found[len(usual) :])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", CASES)
def test_modes_without_gradients_give_the_same_values(name, mode, device):
    arguments = arguments_of(name, 4, device)
    with mode():
        found = outputs_of(CASES[name].call, [x.clone() for x in arguments])

    assert not any(y.requires_grad for y in found)
    torch.testing.assert_close(found, results(CASES[name].call, arguments)[: len(found)])


def test_what_inference_mode_caches_can_be_saved_for_backward(device):
    table, *rays = arguments_of("transmittance", 4, device)
    unseen = replace(field(table), bounds=((-1.1,) * 3, (1.2,) * 3), layout=ops.HashLayout([2, 7], max_rows=32))
    with torch.inference_mode():
        ops.density_slope(unseen, rays[0])

    ops.transmittance(unseen, *rays).sum().backward()


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_retained_graph_gives_its_gradient_again(name, device):
    arguments = arguments_of(name, 4, device)
    loss, leaves = loss_of(outputs_of(CASES[name].call, arguments)), [x for x in arguments if x.requires_grad]

    first = [gradient.clone() for gradient in torch.autograd.grad(loss, leaves, retain_graph=True)]

    assert all(gradient.any() for gradient in first)
    torch.testing.assert_close(list(torch.autograd.grad(loss, leaves)), first)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_an_edit_before_backward_is_an_error_or_harmless(name, device):
    """As in torch, an edit is an error where backward would read the tensor. It never changes a gradient."""
    call, originals = CASES[name].call, arguments_of(name, 4, device)
    expected, leaves = results(call, originals), [x for x in originals if x.requires_grad]
    count, errors = len(expected) - len(leaves), 0

    for edited in range(len(originals) + count):
        arguments = [x.clone() for x in originals]
        outputs = outputs_of(call, arguments)
        loss = loss_of([y.clone() for y in outputs])
        (arguments + outputs)[edited].detach().zero_()
        try:
            torch.testing.assert_close(list(torch.autograd.grad(loss, leaves)), expected[count:])
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
            errors += 1

    assert errors > 0


@pytest.mark.parametrize("name", ["DensityField", "density_slope", "march"])  # The others are in their own files.
def test_gradients_match_finite_differences(name, device):
    arguments = arguments_of(name, 2, device)

    def call(*leaves):
        given = iter(leaves)
        outputs = outputs_of(CASES[name].call, [next(given) if x.requires_grad else x for x in arguments])
        return tuple(y for y in outputs if y.is_floating_point())

    gradcheck(call, *(x for x in arguments if x.requires_grad))


@pytest.mark.parametrize("name", CASES)
def test_a_wrong_shape_is_named_with_the_right_one(name, device):
    for index, key in enumerate(CASES[name].arguments.split()):
        arguments = arguments_of(name, 4, device)
        good = arguments[index]
        if key in ("roughness", "metallic", "specular", "jitter", "chance", "streams", "indices", "near", "far"):
            # Any shape that broadcasts is right for these.
            arguments[index], wanted = good[:3], r"broadcast, but they are .*\(4,\)"
        else:
            arguments[index], wanted = good[..., None] if key != "values" else good[1:], r"shape \(.*\), (but|not)"
        received = re.escape(str(tuple(arguments[index].shape)))
        with pytest.raises(ValueError) as caught:
            CASES[name].call(*arguments)

        public = {"grid": "density", "chance": "u", "shares": "weights", "amplitudes": "weights"}.get(key, key)
        assert all(re.search(part, str(caught.value)) for part in (rf"\b{public}\b", wanted, received)), caught.value
