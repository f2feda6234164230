"""What a render's gradient costs in memory, paths and waits for the device; and that saving them changes nothing."""

from contextlib import contextmanager

import pytest
import torch
from oracles import mean_is
from shapes import BOX, lambertian, ray_down, runs, spot, square, uniform_sky
from test_render_in_torch import peak_bytes
from traffic import Traffic

import wrender as wr
from wrender.model import memory
from wrender.model.grids import lattice
from wrender.transport import effort, path_gradients, paths
from wrender.transport.chunks import mean_over_chunks
from wrender.transport.paths import PathTracer


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def wanting(*shape):
    return (0.2 + 0.6 * torch.rand(shape)).requires_grad_()


def large_textures():
    tensors = wanting(256, 200, 3), wanting(400, 400), wanting(210, 210, 3), wanting(160, 320, 3), wanting(3)
    albedo, roughness, emission, sky, lamp = tensors
    ring = wr.scenes.torus(wr.Disney(albedo, roughness, emission=emission), segments=12)
    return wr.Scene([ring], [wr.EnvMap(sky), wr.PointLight((0, 0, 3), lamp)]), tensors


def large_grids():
    ball = (9 - 9 * lattice(((-1,) * 3, (1,) * 3), [56, 50, 48]).norm(dim=-1)).clamp_min(0).requires_grad_()
    thin = wanting(5, 170, 170)  # Fewer planes than threads
    volumes = [wr.Volume(ball, (-1, 1), wr.Disney(0.7)), wr.Volume(thin, (-1.2, 1.2), wr.Medium(0.8))]
    return wr.Scene(volumes, [uniform_sky()]), (ball, thin)


@pytest.mark.parametrize(("make", "spp"), [(large_textures, 16), (large_textures, 65), (large_grids, 16)])
def test_sixteen_threads_give_large_tensors_the_gradient_that_one_does(make, spp):
    (scene, tensors), camera, found = make(), spot((0.5, 2, 3), fov_deg=30, size=32), []
    for count in 1, 16:
        with threads(count):
            found.append(torch.autograd.grad(wr.render(scene, camera, spp, 2, seed=0).rgb.square().sum(), tensors))
    for one, many in zip(*found, strict=True):
        assert one.any()
        torch.testing.assert_close(many, one, rtol=1e-4, atol=1e-5 * one.abs().max().item())


@pytest.mark.parametrize("spp", [4, 2**17], ids=["summed in single precision", "in double"])
def test_a_large_texture_gets_its_gradient_where_it_is_seen(spp, device):
    albedo, lamp = torch.full((300, 300, 3), 0.5, device=device, requires_grad=True), wanting(3)
    scene = wr.Scene([square(lambertian(albedo), size=0.5)], [wr.PointLight((0, 0, 1), lamp)]).to(device)

    wr.render(scene, ray_down(1), spp, 1).rgb.sum().backward()

    torch.testing.assert_close(albedo.grad[149:151, 149:151].sum((0, 1)).cpu(), lamp.detach() / torch.pi)
    torch.testing.assert_close(lamp.grad, torch.full((3,), 0.5 / torch.pi))
    assert albedo.grad.count_nonzero() <= 12


def test_a_large_texture_needs_little_more_memory_than_its_gradient():
    albedo = torch.full((2048, 1024, 3), 0.5, requires_grad=True)
    scene, camera = wr.Scene([square(lambertian(albedo))], [uniform_sky()]), spot((0, 0.1, 4), size=32)
    with threads(16):
        peak = peak_bytes(lambda: wr.render(scene, camera, 16, 1).rgb.sum().backward())
    assert peak < 2 * albedo.nbytes


class TestEffort:
    """In a uniform sky, each pixel of a plane shows its albedo."""

    def gradient(self, weights, seed, device):
        albedo = torch.full((2, 2, 3), 0.5, device=device, requires_grad=True)
        scene = wr.Scene([square(lambertian(albedo))], [uniform_sky()]).to(device)
        rgb = wr.render(scene, ray_down(len(weights)), 16, 1, seed).rgb
        return torch.autograd.grad(rgb[:, 0] @ weights.to(device), albedo)[0].sum()

    @pytest.fixture(autouse=True)
    def _however_few_paths(self, monkeypatch, device):
        monkeypatch.setitem(effort._LEAST_PATHS, device.type, 0)

    def test_pixels_with_fewer_paths_count_in_full(self, device):
        weights = torch.cat([torch.tensor([-30.0, 0]), torch.logspace(-2, 1, 200)])
        gradients = runs(lambda seed: self.gradient(weights, seed, device), 16)
        truth = weights.sum().item()
        assert mean_is(gradients, truth, slack=1e-4 * truth) and not mean_is(gradients, 0.97 * truth)

    @pytest.mark.parametrize(
        ("weights", "wanted"), [([3.0, -3, 3], 48), ([1.0, 0, 0], 16), ([1.0, 0.25, 1e-9], 28), ([0.0, 0, 0], 0)]
    )
    def test_the_paths_follow_the_gradient(self, weights, wanted, device, monkeypatch):
        sizes, add = [], path_gradients.Pullback.add
        monkeypatch.setattr(path_gradients.Pullback, "add", lambda *a, **k: (sizes.append(a[2].size), add(*a, **k)))
        self.gradient(torch.tensor(weights), 0, device)
        assert sum(sizes) == wanted

    def test_a_large_gradient_of_the_background_takes_no_paths_from_the_object(self, device):
        alpha, d_rows = torch.tensor([[0, 1, 0.1], [1000, 1, 1]], device=device)
        assert effort._portions(d_rows[:, None], alpha[:, None], 4).sum(1).tolist() == [1, 4, 4]

    def test_a_gradient_that_is_not_a_number_shows(self, device):
        assert self.gradient(torch.tensor([1, torch.nan]), 0, device).isnan()


@pytest.mark.parametrize(
    ("member", "waits", "copies"),
    [
        (lambda: square(lambertian(wanting(4, 4, 3))), 4, 4),
        (lambda: wr.Volume(wanting(4, 4, 4), BOX, wr.Medium(0.5)), 5, 6),
    ],
    ids=["texture", "grid"],
)
def test_a_step_waits_for_the_device_a_few_times_however_many_chunks_it_has(member, waits, copies, monkeypatch):
    scene, camera, traffic = wr.Scene([member()], [uniform_sky()]), spot((0, 0.1, 4), size=16), Traffic()
    camera = camera.to("cpu", torch.float64)  # It must be converted, as one on another device is.
    for owner, name, kind in (
        (torch.Tensor, "tolist", "waits"),
        (memory, "_same", "waits"),
        (torch, "frombuffer", "copies"),
    ):
        plain = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, plain=plain, kind=kind, **k: (traffic.counts.update([kind]), plain(*a, **k))[1]
        )

    def count():
        traffic.counts.clear()
        with traffic:
            wr.render(scene, camera, 16, 2, seed=0).rgb.sum().backward()
        return dict(traffic.counts)

    count()
    whole = count()
    monkeypatch.setattr(PathTracer, "taped_chunk_size", 256)
    monkeypatch.setattr(paths, "mean_over_chunks", lambda *arguments: mean_over_chunks(*arguments[:3], 256))
    assert count() == whole and 0 < whole["waits"] <= waits and whole["copies"] <= copies
