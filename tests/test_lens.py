from dataclasses import replace

import numpy as np
import pycolmap
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from shapes import lambertian

import wrender as wr
from wrender.fitting.camera_table import CameraTable
from wrender.model.camera import rays_through

INTRINSICS = [900.0, 910.0, 610.5, 395.25]
LENSES = {
    "OPENCV": ([-0.2, 0.05, 0.003, -0.002], wr.Lens([-0.2, 0.05], [0.003, -0.002])),
    "FULL_OPENCV": (
        [0.3, -0.1, 0.002, 0.001, 0.02, 0.5, -0.05, 0.01],
        wr.Lens([0.3, -0.1, 0.02], [0.002, 0.001], [0.5, -0.05, 0.01]),
    ),
    "OPENCV_FISHEYE": ([0.05, -0.02, 0.01, -0.003], wr.Lens([0.05, -0.02, 0.01, -0.003], fisheye=True)),
}
each_lens = pytest.mark.parametrize("lens", [lens for _, lens in LENSES.values()], ids=list(LENSES))
SIZE = torch.tensor([1200, 800])


def camera_with(lens, eye=(1, -3, 2)):
    return wr.Camera(wr.Camera.look_at(eye, (0, 0, 0)).to_world, torch.tensor(INTRINSICS), 1200, 800, lens=lens)


@pytest.mark.parametrize("model", LENSES)
def test_rays_and_projections_agree_with_pycolmap(model, device):
    terms, lens = LENSES[model]
    camera, pixels = (
        camera_with(lens).to(device),
        torch.cat([torch.rand(500, 2) * SIZE, torch.tensor([INTRINSICS[2:]])]),
    )
    theirs = pycolmap.Camera(model=model, width=1200, height=800, params=INTRINSICS + terms)

    origins, directions = camera.rays(pixels.to(device))
    expected = theirs.img_from_cam((directions @ camera.to_world[:3, :3]).cpu().double().numpy() * [1, -1, -1])

    np.testing.assert_allclose(pixels, expected, atol=0.002)
    np.testing.assert_allclose(camera.project(origins + 3 * directions)[0].cpu(), expected, atol=0.002)


@given(st.floats(-0.6, 0.6), st.floats(-0.3, 0.3), st.floats(-0.01, 0.01), st.booleans(), st.floats(0.6, 3))
def test_every_pixel_has_a_ray_that_projects_back_even_where_the_formula_folds(k1, k2, p, fisheye, zoom):
    camera = camera_with(wr.Lens([k1, k2], [p, -p], fisheye=fisheye)).to("cpu", torch.float64)
    camera = replace(camera, intrinsics=camera.intrinsics * torch.tensor([zoom, zoom, 1, 1])).resized(60, 40)

    pixels, _ = camera.project_directions(camera.rays().directions)

    torch.testing.assert_close(pixels, camera.corners(torch.arange(2400).view(40, 60)) + 0.5, atol=1e-5, rtol=0)


def test_a_point_far_outside_the_view_is_not_folded_into_the_picture():
    camera = replace(camera_with(wr.Lens([0.06, -0.08], [0.001, 0.001])), to_world=torch.eye(4))
    beside = torch.logspace(0, 5, 300)[:, None, None] * torch.tensor([[1.0, 0], [-1, 0], [0, 1], [-1, -1]])

    pixels, _ = camera.project(torch.nn.functional.pad(beside, (0, 1), value=-1.0))

    assert ((pixels < 0) | (pixels > SIZE)).any(-1).all()


def test_a_fisheye_sees_behind_itself():
    camera = wr.Camera(torch.eye(4), torch.tensor([10.0, 10, 30, 30]), 60, 60, lens=wr.Lens(fisheye=True))
    angle = torch.tensor(2.5)
    torch.testing.assert_close(camera.rays(torch.tensor([55.0, 30]))[1], torch.tensor([angle.sin(), 0, -angle.cos()]))


@each_lens
def test_resizing_keeps_the_view(lens):
    camera, pixels = camera_with(lens), torch.rand(50, 2) * SIZE
    torch.testing.assert_close(camera.resized(300, 100).rays(pixels / torch.tensor([4, 8])), camera.rays(pixels))


def test_a_table_of_mixed_cameras_gives_each_its_own_rays(device):
    cameras = [camera_with(None), *(camera_with(lens).resized(600, 500) for _, lens in LENSES.values())]
    pixels = torch.rand(100, 4, 2) * torch.tensor([600, 500])

    rays = rays_through(*CameraTable(cameras, device).aim(torch.arange(4, device=device), pixels.to(device)))

    for view, camera in enumerate(cameras):
        torch.testing.assert_close(rays.directions[:, view].cpu(), camera.rays(pixels[:, view]).directions)
    assert CameraTable(cameras[:1], device).aim(torch.zeros(1, device=device).long(), pixels)[-1] is None


@each_lens
def test_a_rendered_pixel_is_the_mean_over_its_distorted_square(lens, device):
    camera = camera_with(lens, eye=(0.3, -1.2, 1.8)).resized(24, 16)
    scene = wr.Scene([wr.scenes.torus(lambertian(0.5), segments=12)], [wr.PointLight((0, 0, 1), 1)]).to(device)

    ours = wr.render(scene, camera, 256, 1).alpha
    fine, straight = (wr.render(scene, x.resized(384, 256).rays(), 1, 1).alpha for x in (camera, camera_with(None)))

    # Both count 256 samples against an edge, which leaves each up to a row of 16 wrong.
    torch.testing.assert_close(ours, fine.view(16, 16, 24, 16).mean((1, 3)), atol=0.06, rtol=0)
    assert 0.1 < ours.mean() < 0.9 and not torch.equal(fine, straight)


@each_lens
def test_a_glowing_scene_is_seen_along_the_rays_and_passes_gradcheck_for_the_camera(lens, rand):
    scene = wr.Scene([wr.Volume(0.5 + rand(2, 3, 2), (-3, 3), color=rand(2, 2, 2, 3))])
    camera = camera_with(lens, eye=(1, -2, 1)).resized(3, 2).to(rand(1).device, torch.float64)

    def picture(intrinsics):
        return wr.render(scene, replace(camera, intrinsics=intrinsics)).rgb

    torch.testing.assert_close(picture(camera.intrinsics), wr.render(scene, camera.rays()).rgb)
    assert torch.autograd.gradcheck(picture, camera.intrinsics.clone().requires_grad_())


def test_gradients_that_a_lens_cannot_give_are_errors(device):
    camera = camera_with(wr.Lens([0.1])).resized(3, 2)
    camera.to_world.requires_grad_()
    with pytest.raises(NotImplementedError, match=r"to_world requires a gradient.*lens"):
        wr.render(wr.Scene([wr.Volume(torch.ones(2, 2, 2), (-1, 1), wr.Medium(0.5))]).to(device), camera, 1)
    with pytest.raises(NotImplementedError, match="radial requires a gradient"):
        wr.Lens(torch.zeros(2, requires_grad=True))
    with pytest.raises(ValueError, match="tangential distortion must be up to 2 numbers"):
        wr.Lens(tangential=[0, float("nan")])
