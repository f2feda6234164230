"""`render` behaves as a torch function does."""

import copy
import gc
from itertools import accumulate

import pytest
import torch
from shapes import BOX, lambertian, ray_down, spot, square, uniform_sky
from torch import nn

import wrender as wr

KINDS = {
    "texture": lambda x: square(lambertian(x[0, :, :, None])),
    "callable": lambda x: square(lambertian(lambda p: (p[:, :1].sin() * x[0, 0, 1]).sigmoid())),
    "smoke": lambda x: wr.Volume(x, BOX, wr.Medium(0.5)),
    "glow": lambda x: wr.Volume(x, BOX, color=0.3),
}


@pytest.fixture(params=KINDS)
def make(request, device):
    """A scene from a (3, 3, 3) tensor."""
    return lambda x: wr.Scene([KINDS[request.param](x)], [uniform_sky()]).to(device)


@pytest.fixture
def x(device):
    return (0.2 + 0.6 * torch.rand(3, 3, 3)).to(device).requires_grad_()


def view(size=4):
    return spot((0.5, 0.2, 4), fov_deg=30, size=size)


def picture(scene, camera=None, seed=0):
    return wr.render(scene, camera or view(), spp=4, seed=seed).rgb


def gradient(output, x, **options):
    return torch.autograd.grad(output.square().sum(), x, **options)[0]


def test_a_batch_of_cameras_gives_each_its_picture(make, x):
    cameras = [view(), spot((3, 0, 1), fov_deg=60, size=4)]
    batch = wr.render(make(x), cameras, spp=2048)

    assert batch.rgb.shape == batch.normal.shape == (2, 4, 4, 3) and batch.alpha.shape == (2, 4, 4)
    for camera, rgb in zip(cameras, batch.rgb, strict=True):
        torch.testing.assert_close(wr.render(make(x), camera, spp=2048).rgb, rgb, atol=0.02, rtol=0)


def test_bare_rays_see_what_their_camera_does_and_broadcast(make, x):
    camera = spot((0.5, 0.2, 4), fov_deg=0.1, size=2)
    origins, directions = camera.rays()

    out = wr.render(make(x), wr.Rays(origins[0, 0], 3 * directions.transpose(0, 1)[None]), spp=4096)

    assert out.rgb.shape == (1, 2, 2, 3)
    torch.testing.assert_close(out.rgb[0], wr.render(make(x), camera, spp=4096).rgb, atol=0.02, rtol=0)


def test_no_rays_give_empty_layers_and_a_zero_gradient(make, x):
    for nothing, shape in (ray_down(0), (0,)), ([], (0, 0, 0)):
        out = wr.render(make(x), nothing)
        assert out.rgb.shape == (*shape, 3) and out.depth.shape == shape
        assert not gradient(out.rgb, x, materialize_grads=True).any()


def test_rays_that_miss_give_a_zero_gradient(make, x):
    out = wr.render(make(x), wr.Rays(torch.tensor([0.0, 0, 9]), torch.tensor([0.0, 0, 1])))
    assert out.rgb.mean() == 1 and not gradient(out.rgb, x, materialize_grads=True).any()


def test_strided_and_expanded_tensors_equal_their_copies(make, x):
    for odd in x.permute(2, 0, 1), x[:, :1].expand(3, 3, 3):
        ours, plain = picture(make(odd)), picture(make(odd.contiguous()))
        assert torch.equal(ours, plain)
        torch.testing.assert_close(gradient(ours, x, retain_graph=True), gradient(plain, x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients_the_picture_is_the_same(mode, make, x):
    scene = make(x)
    with mode():
        plain = picture(scene)
    assert not plain.requires_grad
    torch.testing.assert_close(plain, picture(scene))


def test_several_renders_share_a_loss_and_a_retained_graph_gives_its_gradient_again(make, x):
    scene = make(x)
    first, second = picture(scene, seed=1), picture(scene, view(3), seed=2)
    apart = gradient(first, x, retain_graph=True) + gradient(second, x, retain_graph=True)

    (first.square().sum() + second.square().sum()).backward()

    assert gradient(picture(scene, seed=1), x).abs().sum() > 0
    torch.testing.assert_close(x.grad, apart)


def test_fused_adam_reaches_a_known_picture(make, x):
    target, scene = wr.render(make(torch.full_like(x, 0.95)), view(), spp=1024).rgb, make(x)
    optimiser, before = torch.optim.Adam([x], lr=0.03, fused=True), wr.render(scene, view(), spp=1024).rgb.detach()
    for _ in range(30):
        optimiser.zero_grad()
        (wr.render(scene, view(), spp=32).rgb - target).square().mean().backward()
        optimiser.step()
    assert (wr.render(scene, view(), spp=1024).rgb - target).norm() < 0.5 * (before - target).norm()


@pytest.mark.parametrize("kind", ["texture", "smoke"])
def test_an_edit_between_forward_and_backward_is_an_error(kind, x, device):
    out = picture(wr.Scene([KINDS[kind](x)], [uniform_sky()]).to(device))
    with torch.no_grad():
        x.mul_(0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_compiled_function_may_render(make, x):
    scene = make(x)
    compiled = torch.compile(lambda: 2 * picture(scene), backend="aot_eager")
    torch.testing.assert_close(gradient(compiled(), x), gradient(2 * picture(scene), x))


def test_a_state_dict_carries_a_scene_to_a_copy_and_to_carries_it_to_another_precision(device):
    def fresh():
        paint = wr.Disney(nn.Sequential(nn.Linear(3, 3), nn.Sigmoid()), nn.Parameter(torch.rand(2, 2)))
        smoke = wr.Volume(nn.Parameter(torch.rand(2, 2, 2)), BOX, wr.Medium(torch.rand(3)))
        lights = [wr.EnvMap(torch.rand(2, 4, 3)), wr.PointLight(torch.rand(3) + 2, torch.rand(3))]
        return wr.Scene([square(paint, torch.rand(()).item() - 2), smoke], lights).to(device)

    scene, other = fresh(), fresh()
    assert not torch.equal(picture(scene), picture(other))
    other.load_state_dict(scene.state_dict())
    assert torch.equal(picture(scene), picture(other)) and torch.equal(picture(copy.deepcopy(scene)), picture(scene))

    other.to(torch.float64)
    picture(other).sum().backward()
    torch.testing.assert_close(picture(other).float(), picture(scene), atol=1e-3, rtol=0)
    assert all(p.grad.dtype == torch.float64 and p.grad.any() for p in other.parameters())


def test_the_number_of_threads_changes_neither_picture_nor_gradient(make, x):
    threads, results = torch.get_num_threads(), []
    for count in 1, 3:
        torch.set_num_threads(count)
        try:
            out = picture(make(x), view(40))
            results.append((out, gradient(out, x)))
        finally:
            torch.set_num_threads(threads)
    torch.testing.assert_close(*results)


def peak_bytes(function):
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def test_memory_does_not_grow_with_the_samples(make, x, device):
    if device.type != "cpu":
        pytest.skip("a GPU's chunks are larger than these renders")
    scene = make(x)
    few, many = (peak_bytes(lambda n=n: wr.render(scene, view(64), n, 1).rgb.sum().backward()) for n in (16, 48))
    assert many < 1.2 * few


def test_steps_leave_no_tensor_behind_even_without_the_garbage_collector(make, x):
    def tensors_after(steps):
        for _ in range(steps):
            picture(make(x)).sum().backward()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    tensors_after(2)
    gc.collect()
    gc.disable()
    try:
        assert tensors_after(2) == tensors_after(10)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        ([view(3), view(4)], r"one \(height, width\), but they have \[\(3, 3\), \(4, 4\)\]"),
        (wr.Rays(torch.ones(5, 2), torch.ones(5, 3)), r"origins must have shape \(\.\.\., 3\), but has shape \(5, 2\)"),
        (wr.Rays(torch.ones(5, 3), torch.ones(4, 3)), r"origins \(5,\), directions \(4,\)"),
        (wr.Rays(torch.ones(3), torch.zeros(3)), "no direction may be zero"),
        (torch.eye(4), "camera must be a Camera, a list of them, or Rays"),
    ],
)
def test_bad_views_are_named(camera, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wr.render(wr.Scene([]), camera)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (
            lambda: square(lambertian(lambda p: p[:, :2])),
            r"albedo must have shape \(\d+, 3\), but has shape \(\d+, 2\)",
        ),
        (lambda: wr.Volume(lambda p: p, BOX, color=1.0), r"density must have shape \(\d+\), but has shape \(\d+, 3\)"),
        (lambda: wr.Volume(lambda p: p[:, 2], BOX, color=1.0), "density must be finite and not negative"),
        (lambda: wr.Volume(torch.ones(2, 2, 2), BOX, lambertian(torch.ones(4, 4, 3))), r"\(X, Y, Z, 3\).*\(4, 4, 3\)"),
    ],
)
def test_bad_fields_are_named(member, message):
    with pytest.raises(ValueError, match=message):
        picture(wr.Scene([member()]))
