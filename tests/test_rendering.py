import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import mean_is
from shapes import BOX, floor, lambertian, solid, spot, uniform_sky

import wrender as wr

coordinate = st.floats(-5, 5)


def slab(density, low, high, color):
    return wr.Volume(torch.full((2, 2, 2), density), ((-1, -1, low), (1, 1, high)), color=color)


@given(coordinate, coordinate, st.floats(10, 120))
def test_rays_project_back_onto_their_pixels_and_span_the_field_of_view(y, z, fov_deg):
    camera = wr.Camera.look_at((6, y, z), (0, 0, 0), fov_deg=fov_deg, width=7, height=4)
    rays = camera.rays()
    left, right = camera.rays(torch.tensor([[0.0, 2], [7, 2]])).directions

    positions, depths = camera.project(rays.origins + 3 * rays.directions)

    assert rays.directions.shape == (4, 7, 3) and (depths > 0).all()
    torch.testing.assert_close(positions[2, 5], torch.tensor([5.5, 2.5]), atol=1e-3, rtol=0)
    assert math.degrees(math.acos(left @ right)) == pytest.approx(fov_deg, abs=0.01)


def test_up_is_up_and_right_is_right(device):
    ball = solid(lambda p: (p - torch.tensor([0.6, 0, 0.6])).norm(dim=-1) - 0.3, lambertian(0.5), cells=24)
    camera = wr.Camera.look_at((0, -4, 0), (0, 0, 0), width=16, height=16)

    alpha = wr.render(wr.Scene([ball]).to(device), camera, spp=4).alpha

    assert alpha[:8, 8:].sum() == alpha.sum() > 0


def test_layers_describe_the_surface_and_are_not_multiplied_by_alpha(device):
    scene = wr.Scene([floor(wr.Disney((0.2, 0.4, 0.6), 0.3, 0.7))], [uniform_sky(2.0)]).to(device)
    edge = spot((1.2, 0, 3), (1.2, 0, 0), size=1)

    out, clear, red = (wr.render(scene, edge, spp=256, seed=0, background=b) for b in (None, 0, (1, 0, 0)))

    assert out.alpha.item() == pytest.approx(0.5, abs=0.02) and out.depth.item() == pytest.approx(3, abs=0.01)
    described = torch.cat([layer.flatten() for layer in out[3:]]).cpu()
    torch.testing.assert_close(described, torch.tensor([0, 0, 1, 0.2, 0.4, 0.6, 0.3, 0.7]), atol=1e-4, rtol=0)
    torch.testing.assert_close(out.rgb, clear.rgb + 2 * (1 - out.alpha[..., None]))
    torch.testing.assert_close(red.rgb[..., 0], clear.rgb[..., 0] + 1 - out.alpha)


def test_emitting_slabs_hide_each_other_and_the_sky_in_closed_form(device):
    volumes = [slab(2.0, -1, -0.5, (0, 1, 0)), slab(0.7, 0, 1, (1, 0, 0))]
    sky = wr.EnvMap(torch.tensor([[[0.0, 0, 1]]]))
    expected = torch.tensor([1 - math.exp(-0.7), math.exp(-0.7) * (1 - math.exp(-1)), math.exp(-1.7)])

    marched = wr.render(wr.Scene(volumes, [sky]).to(device), spot((0, 0, 4), size=1)).rgb
    unseen = wr.Volume(torch.zeros(2, 2, 2), BOX, lambertian(0.5))  # A material makes it a job for the path tracer.
    traced = wr.render(wr.Scene([*volumes, unseen], [sky]).to(device), spot((0, 0, 4)), seed=0).rgb

    torch.testing.assert_close(marched[0, 0].cpu(), expected)
    assert mean_is(traced.view(-1, 3), expected, slack=1e-4)


def test_edits_that_bypass_autograd_show_in_the_next_render(device):
    density, texels = torch.zeros(4, 4, 4, device=device), torch.ones(2, 4, 3, device=device)
    scene, camera = wr.Scene([wr.Volume(density, BOX, color=0.0)], [wr.EnvMap(texels)]), spot((0, 0, 4), size=1)
    assert wr.render(scene, camera).rgb.mean().item() == 1

    density.data += 0.5
    texels.data *= 3

    assert wr.render(scene, camera).rgb.mean().item() == pytest.approx(3 * math.exp(-1.2), rel=1e-4)


def test_relighting_keeps_nothing_of_the_old_light_and_scales_the_albedo(device):
    scene = wr.Scene([floor(lambertian(0.5))], [uniform_sky(7.0)]).to(device)

    assert not wr.render(scene.relit([]), spot((0, 0, 3))).rgb.any()
    out = wr.render(scene.relit([uniform_sky()], albedo_scale=(1, 0.5, 4)), spot((0, 0, 3)), seed=0)

    assert mean_is(out.albedo.view(-1, 3), (0.5, 0.25, 1), 1e-5) and mean_is(out.rgb.view(-1, 3), (0.5, 0.25, 1), 1e-3)
    with pytest.raises(ValueError, match="no materials"):
        wr.Scene([slab(1.0, 0, 1, 0.5)]).relit([uniform_sky()])


def test_a_turned_light_turns_the_shadow_anticlockwise(device):
    texels = torch.zeros(16, 32, 3)
    texels[4, 15:17] = 50  # Towards +x
    post = solid(lambda p: (p - torch.tensor([0, 0, 0.4])).norm(dim=-1) - 0.25, lambertian(0.0), cells=32)

    def darkest(rotation_deg):
        scene = wr.Scene([floor(lambertian(0.5)), post], [wr.EnvMap(texels, rotation_deg)]).to(device)
        places = {"-x": (-0.5, 0, 0), "+x": (0.5, 0, 0), "-y": (0, -0.5, 0), "+y": (0, 0.5, 0)}
        return min(places, key=lambda name: wr.render(scene, spot((0, 0, 9), places[name], 0.1, 2)).rgb.mean())

    assert (darkest(0), darkest(90)) == ("-x", "-y")


def test_a_tensor_put_in_later_gets_its_gradient_in_every_layer_and_render(device):
    paint, albedo = lambertian(0.1), torch.tensor(0.5, device=device, requires_grad=True)
    scene = wr.Scene([floor(paint)], [uniform_sky()]).to(device)
    paint.albedo = albedo

    edge, middle = wr.render(scene, spot((1.2, 0, 3), (1.2, 0, 0), size=1)), wr.render(scene, spot((0, 0, 3)))
    (edge.albedo.mean() + 10 * middle.rgb.mean()).backward()

    assert albedo.grad.item() == pytest.approx(11, abs=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wr.Disney((0.5, 0.5)), r"albedo must be one number or have shape \(3,\)"),
        (lambda: wr.Disney(0.5, roughness=math.nan), "roughness must be finite"),
        (lambda: wr.Volume(torch.ones(2, 2, 2), BOX), "either a material or a color"),
        (lambda: wr.Volume(torch.ones(2, 2, 2), (1, 0), color=1), "low corner below"),
        (lambda: wr.EnvMap(torch.ones(3, 4, 8)), r"texels must have shape \(height, width, 3\)"),
        (lambda: wr.Camera.look_at((0, 0, 3), (0, 0, 0)), "up must not lie along"),
        (lambda: wr.render(wr.Scene([]), spot((0, 0, 3)), spp=0), "spp must be"),
        (lambda: wr.render(wr.Scene([slab(math.nan, 0, 1, 1)]), spot((0, 0, 3))), "density must be finite"),
        (lambda: wr.render(wr.Scene([], [uniform_sky(math.nan)]), spot((0, 0, 3))), "NaN"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
