import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import mean_is
from scipy.ndimage import map_coordinates
from shapes import lambertian, ray_down, runs, slab, square, uniform_sky

import wrender as wr
from wrender.scenes import sphere, torus


def seen(scene, rays, device, **options):
    """The mean colour of the rays, for each of several seeds."""
    scene = scene.to(device)
    return runs(lambda seed: wr.render(scene, rays, **{"spp": 8, "seed": seed} | options).rgb.mean(0))


def straight_down(x, y):
    x, y = torch.broadcast_tensors(torch.as_tensor(x), torch.as_tensor(y))
    return wr.Rays(torch.stack([x, y, torch.ones_like(x)], dim=-1), torch.tensor([0.0, 0, -1]))


def test_white_glossy_meshes_vanish_in_a_furnace(device):
    white = wr.Disney(1.0, roughness=0.4)
    shapes = [wr.Mesh(s.vertices, s.faces, white) for s in (torus(white), sphere(white, radius=0.38))]
    rays = wr.Camera.look_at((0, -2, 3), (0, 0, 0), fov_deg=25, width=32, height=32).rays(32 * torch.rand(1024, 2))

    assert mean_is(seen(wr.Scene(shapes, [uniform_sky()]), rays, device, bounces=200), 1, slack=1e-3)
    assert not mean_is(seen(wr.Scene(shapes, [uniform_sky()]), rays, device, bounces=2), 1, slack=1e-3)


@given(st.floats(-3, 4), st.floats(-30, 30))
def test_a_convex_mesh_does_not_shadow_itself_at_any_scale_or_place(device, exponent, offset):
    scale, ball = 10.0**exponent, sphere(lambertian(0.5), segments=12)
    mesh = wr.Mesh((ball.vertices + offset) * scale, ball.faces, lambertian(0.5))
    rays = wr.Rays((torch.tensor([0.3, 0.2, 4]) + offset) * scale, torch.rand(64, 3) * 0.1 - torch.tensor([0, 0, 1]))

    out = wr.render(wr.Scene([mesh], [uniform_sky()]).to(device), rays, spp=64, bounces=1, seed=0)

    assert out.alpha.min() == 1 and out.rgb.mean().item() == pytest.approx(0.5, abs=2e-3)


def test_point_lights_follow_the_inverse_square_and_cosine_laws(device):
    lamps = [wr.PointLight((3, 0, 4), (50, 25, 0)), wr.PointLight((0, 0, 2), 4.0)]
    expected = 0.6 / math.pi * (torch.tensor([50, 25, 0]) * 0.8 / 25 + 1)

    assert mean_is(seen(wr.Scene([square(lambertian(0.6))], lamps), ray_down(8), device), expected, slack=1e-4)
    with_sky = seen(wr.Scene([square(lambertian(0.6))], [*lamps, uniform_sky(0.5)]), ray_down(), device)
    assert mean_is(with_sky, expected + 0.3, slack=1e-4)


class TestASquareLamp:
    # The form factor from a point to a unit square, half a unit above it
    SHARE = 4 / math.pi * math.atan(0.5**0.5) * 0.5**0.5
    UNDER = wr.Rays(torch.tensor([0.0, 0, 0.3]).expand(512, 3), torch.tensor([0.0, 0, -1]))

    def scene(self, emission):
        return wr.Scene([square(lambertian(0.8)), square(wr.Disney(0.0, specular=0.0, emission=emission), 0.5, 1)])

    @pytest.mark.parametrize("emission", [3.0, torch.full((2, 2, 3), 3.0), lambda p: 3 + 0 * p])
    def test_it_lights_the_floor_by_its_form_factor(self, emission, device):
        found = seen(self.scene(emission), self.UNDER, device)
        assert mean_is(found, 2.4 * self.SHARE, slack=1e-4) and not mean_is(found, 1.02 * 2.4 * self.SHARE, slack=1e-4)

    def test_it_gets_its_gradient_while_it_is_off(self, device):
        emission = torch.zeros(4, 4, 1, device=device, requires_grad=True)
        scene = self.scene(emission).to(device)

        def gradient(seed):
            return torch.autograd.grad(wr.render(scene, self.UNDER, 8, seed=seed).rgb.mean(), emission)[0].sum()

        assert mean_is(runs(gradient), 0.8 * self.SHARE, slack=1e-4)


def test_a_closed_glowing_room_sums_its_geometric_series(device):
    walls = [wr.Disney(0.6, specular=0.0, emission=1.0), wr.Disney(0.6, specular=0.0, emission=torch.ones(1, 1, 3))]
    room = sphere(walls[0], radius=3, segments=8)
    mesh = wr.Mesh(room.vertices, room.faces, walls, room.uv, material_index=torch.arange(len(room.faces)) % 3 // 2)

    assert mean_is(seen(wr.Scene([mesh]), ray_down(), device, bounces=3), 1 + 0.6 + 0.36 + 0.216, slack=1e-3)


@pytest.mark.parametrize(("wrap", "mode"), [("repeat", "grid-wrap"), ("clamp", "nearest"), ("mirror", "reflect")])
def test_textures_are_read_as_scipy_does_with_the_top_left_corner_first(wrap, mode, device):
    texture, (x, y) = torch.rand(5, 7, 3), 1.9 * torch.rand(2, 200) - 0.95
    flat = square(wr.Disney(texture, texture, texture, wrap=wrap), size=2)
    scene = wr.Scene([wr.Mesh(flat.vertices, flat.faces, flat.material, 4 * flat.uv - 1.5)]).to(device)
    u, v = 2 * x + 0.5, 0.5 - 2 * y
    expected = np.stack([map_coordinates(c, [5 * v - 0.5, 7 * u - 0.5], order=1, mode=mode) for c in texture.unbind(2)])

    out = wr.render(scene, straight_down(x, y), spp=1)

    np.testing.assert_allclose(out.albedo.cpu().T, expected, atol=1e-4)
    np.testing.assert_allclose(torch.stack([out.roughness, out.metallic]).cpu(), expected[1:], atol=1e-4)


def test_values_at_vertices_are_interpolated_also_in_a_later_mesh(device):
    flat, (x, y) = square(lambertian(0.5), size=2), 1.9 * torch.rand(2, 50) - 0.95
    colored = wr.Mesh(flat.vertices, flat.faces, wr.Disney((flat.vertices + 1) / 2, roughness=flat.uv[:, 0]))

    out = wr.render(wr.Scene([square(lambertian(0.1), -1), colored]).to(device), straight_down(x, y), spp=1)

    torch.testing.assert_close(out.albedo.cpu(), (torch.stack([x, y, 0 * x], dim=1) + 1) / 2)
    torch.testing.assert_close(out.roughness.cpu(), (x + 1) / 2)
    torch.testing.assert_close(out.depth.cpu(), torch.ones(50))


def test_normals_are_flat_smooth_or_mapped(device):
    ball, down = sphere(lambertian(0.5), radius=0.9, segments=24), straight_down(0.4, 0.3)
    tilt = torch.tensor([0.36, 0.48, 0.8])

    def normal(mesh):
        return wr.render(wr.Scene([mesh]).to(device), down, spp=1).normal.cpu()

    true = torch.tensor([0.4, 0.3, 0.56**0.5]) / 0.9
    assert (
        (normal(ball) - true).norm() < 0.01 < (normal(wr.Mesh(ball.vertices, ball.faces, ball.material)) - true).norm()
    )
    torch.testing.assert_close(normal(square(wr.Disney(0.5, normal_map=tilt.expand(2, 2, 3)))), tilt)


def test_meshes_and_volumes_shadow_and_light_each_other(device):
    lamp, floor = wr.PointLight((0, 0, 5), 36 * math.pi), square(lambertian(0.5), -1)
    under = wr.Rays(torch.tensor([0, 0, -0.9]).expand(256, 3), torch.tensor([0.0, 0, -1]))

    shadowed = seen(wr.Scene([floor, slab(2.0, 0.5, material=wr.Medium(0.0))], [lamp]), under, device)
    lit = seen(wr.Scene([floor, slab(400.0, 0.5, color=(1, 2, 3))]), under, device)
    covered = seen(wr.Scene([square(lambertian(0.0), -0.25), slab(2.0, color=1.0)]), ray_down(), device)

    assert mean_is(shadowed, 0.5 * math.exp(-1), 1e-4) and mean_is(lit, (0.5, 1, 1.5), 2e-3)
    assert mean_is(covered, 1 - math.exp(-0.5), 1e-4)


def test_a_fitted_scene_stands_among_meshes_without_its_light(device):
    fitted, ray = wr.scenes.still_life(32), wr.Rays(torch.tensor([[0, 0, 0.0], [3, 0, 0]]), -torch.eye(3)[2])
    out = wr.render(wr.Scene([fitted, square(lambertian(0.5), -1)]).to(device), ray)
    assert not out.rgb.any() and out.depth.tolist() == pytest.approx([0.33, 1], abs=0.05)


def test_moved_vertices_and_edited_faces_show_in_the_next_render(device):
    mesh = square(lambertian(0.5)).to(device)
    scene = wr.Scene([mesh])
    assert wr.render(scene, ray_down(1)).depth.item() == pytest.approx(2)
    mesh.vertices.data[:, 2] -= 1
    assert wr.render(scene, ray_down(1)).depth.item() == pytest.approx(3)
    mesh.faces.data.zero_()
    assert wr.render(scene, ray_down(1)).alpha.item() == 0


def test_a_loaded_mesh_is_relit_saved_and_opened_with_its_texture(tmp_path, device):
    wr.write_image(tmp_path / "paint.png", torch.tensor([[[1.0, 0, 0]], [[0, 0, 1]]]).repeat_interleave(4, dim=0))
    (tmp_path / "a.mtl").write_text("newmtl paint\nmap_Kd paint.png\nnewmtl lamp\nKd 0 0 0\nKe 0 2 0\n")
    (tmp_path / "a.obj").write_text(
        "mtllib a.mtl\nv -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nv 3 -1 0\nv 3 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
        "usemtl paint\nf 1/1 2/2 3/3 4/4\nusemtl lamp\nf 2 5 6 3\n"
    )
    scene = wr.Scene([wr.Mesh.load(tmp_path / "a.obj")]).relit([wr.PointLight((0, 0, 9), 0)], albedo_scale=0.5)
    scene.save(tmp_path / "scene.safetensors")

    rays = straight_down([0.0, 0, 2], [0.5, -0.5, 0])
    out = wr.render(wr.load(tmp_path / "scene.safetensors", device), rays, spp=1)

    torch.testing.assert_close((out.albedo + out.rgb).cpu(), torch.tensor([[0.5, 0, 0], [0, 0, 0.5], [0, 2, 0]]))


TRIANGLE = torch.eye(3), torch.tensor([[0, 1, 2]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wr.Mesh(torch.eye(4), TRIANGLE[1], lambertian(1)), r"vertices must have shape \(V, 3\).*\(4, 4\)"),
        (lambda: wr.Mesh(TRIANGLE[0], [[1, 2, 3]], lambertian(1)), "faces must index the 3 vertices"),
        (lambda: wr.Mesh(TRIANGLE[0] / 0, TRIANGLE[1], lambertian(1)), "vertices must be finite"),
        (lambda: wr.Mesh(*TRIANGLE, lambertian(1), torch.ones(2, 2)), r"uv must have shape \(3, 2\).*\(2, 2\)"),
        (lambda: wr.Mesh(*TRIANGLE, lambertian(torch.ones(4, 4, 3))), "albedo is a texture, so the mesh needs uv"),
        (lambda: square(lambertian(torch.ones(3, 8, 8))), r"albedo of a mesh must .*\(H, W, 3\).*\(3, 8, 8\)"),
        (lambda: square(lambertian(255 * torch.ones(8, 8, 3))), "albedo must be finite and from 0 to 1"),
        (lambda: wr.Mesh(*TRIANGLE, [lambertian(1)] * 2), "need a material_index"),
        (lambda: wr.Mesh(*TRIANGLE, wr.Medium(1)), "material must be a Disney material"),
        (lambda: wr.PointLight((0, 0), 1), r"position must .*\(2,\)"),
        (lambda: wr.PointLight((0, 0, 1), -1), "intensity must be finite and from 0"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_texture_that_an_optimiser_broke_is_named():
    texture = torch.ones(2, 2, 3)
    scene = wr.Scene([square(lambertian(texture))])
    texture[0, 0] = math.nan
    with pytest.raises(ValueError, match="albedo holds a NaN"):
        wr.render(scene, ray_down(1))
