import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import trimesh
from shapes import BOX, solid, uniform_sky

import wrender as wr
from wrender.cli import main
from wrender.io.color import to_linear
from wrender.model.grids import ShellDensity, lattice

SMALL = {"triangles": 3000, "texture_size": 256, "resolution": 96}
CENTRE, RADIUS = torch.tensor([0.1, -0.2, 0.3]), 0.7


def ball(p):
    return (p - CENTRE.to(p)).norm(dim=-1) - RADIUS


def paint(p):
    return 0.5 + 0.35 * p


def bumpy(p):
    return F.normalize(p - CENTRE.to(p), dim=-1) + 0.3 * (5 * p.roll(1, -1)).sin()


def opened(path):
    """By trimesh, and turned back to +z up as Blender's importer does."""
    mesh = trimesh.load_scene(path, process=False).to_mesh()
    return mesh.apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0]))


def texels(image, mesh):
    """At the faces' centres. trimesh counts v from the bottom."""
    colors = trimesh.visual.color.uv_to_color(mesh.visual.uv[mesh.faces].mean(1), image)
    return torch.tensor(colors[:, :3] / 255).float()


@pytest.fixture(scope="module")
def exported(tmp_path_factory, device):
    def distance(p):
        """The ball has a cavity with a pinhole, and a speck floats beside it."""
        cavity = (p - CENTRE).norm(dim=-1) - 0.5
        pinhole = torch.maximum((p - CENTRE)[..., :2].norm(dim=-1) - 0.025, p[..., 2] - CENTRE[2])
        speck = (p + 1.0125).norm(dim=-1) - 0.025
        return torch.minimum(torch.maximum(ball(p), -torch.minimum(cavity, pinhole)), speck)

    material = wr.Disney(paint, lambda p: paint(p)[:, 0], lambda p: paint(p)[:, 2], specular=0.4)
    volume = wr.Volume(**solid(distance, material).config() | {"normals": bumpy})
    scene = wr.Scene([volume], [wr.EnvMap(wr.scenes.sky("sunset").texels, 90)]).to(device)
    return scene, wr.export_glb(scene, tmp_path_factory.mktemp("é") / "my ball.glb", **SMALL)


def test_the_mesh_is_the_outer_surface_in_the_scenes_own_coordinates(exported):
    mesh = opened(exported[1].mesh)
    errors = ball(torch.tensor(mesh.vertices))
    mesh.merge_vertices(merge_tex=True, merge_norm=True)

    # In a shell of width w = 0.002, half of the head-on rays end by 0.37 w outside, and of the grazing ones by 4.2 w.
    assert 0.0007 < errors.quantile(0.05) < errors.quantile(0.95) < 0.0084
    assert errors.min() > -0.13 and errors.max() < 0.025  # A dimple is left of the pinhole.
    assert mesh.is_watertight and mesh.volume == pytest.approx(4 / 3 * np.pi * RADIUS**3, rel=0.03)
    assert len(mesh.faces) == exported[1].triangles == pytest.approx(3000, rel=0.01)


def test_the_textures_hold_the_material_in_gltfs_channels(exported):
    mesh = opened(exported[1].mesh)
    material, expected = mesh.visual.material, paint(torch.tensor(mesh.triangles_center).float())

    # A texel spans about 0.013, over which the paint changes by 0.005.
    assert (to_linear(texels(material.baseColorTexture, mesh)) - expected).abs().quantile(0.99) < 0.015
    assert (texels(material.metallicRoughnessTexture, mesh)[:, 1:] - expected[:, ::2]).abs().quantile(0.99) < 0.015


def test_the_asset_renders_like_the_scene_under_the_exported_light(exported, device):
    scene, files = exported
    asset = wr.Scene([wr.Mesh.load(files.mesh)], [wr.EnvMap.load(files.light)]).to(device)
    camera = wr.Camera.look_at((1, -3, 1.5), CENTRE, width=40, height=40)

    ours, theirs = (wr.render(x, camera, 64, seed=0) for x in (scene, asset))

    inside = ours.alpha > 0.99
    assert torch.linalg.vecdot(ours.normal, theirs.normal)[inside].clamp_max(1).acos().rad2deg().mean() < 2
    assert (ours.rgb - theirs.rgb)[inside].abs().mean() < 0.06 * ours.rgb[inside].mean()
    torch.testing.assert_close(
        ours.rgb[ours.alpha == 0].mean(0), theirs.rgb[ours.alpha == 0].mean(0), rtol=0.02, atol=0
    )
    assert asset.objects[0].material.specular == pytest.approx(0.4)


def test_a_glow_far_from_the_origin_exports_unlit_and_without_a_light(tmp_path, device, capsys):
    scale, shift = 50, 3000
    density = ShellDensity.from_distance(scale * ball(lattice(BOX, [48] * 3)), np.array(BOX) * scale + shift, 0.1)
    wr.Scene([wr.Volume(density, color=paint(lattice(BOX, [1] * 3)))]).save(tmp_path / "scene.safetensors")
    options = "--triangles", "500", "--texture-size", "128", "--resolution", "32", "--device", str(device)

    assert main(["export", str(tmp_path), "--out", str(tmp_path / "glow.glb"), *options]) == 0

    mesh = opened(tmp_path / "glow.glb")
    centres = (torch.tensor(mesh.triangles_center).float() - shift) / scale
    assert ball(centres).abs().max() < 0.03
    assert (to_linear(texels(mesh.visual.material.baseColorTexture, mesh)) - paint(centres)).abs().mean() < 0.01
    assert b"KHR_materials_unlit" in (tmp_path / "glow.glb").read_bytes() and not list(tmp_path.glob("*.exr"))
    assert "500 triangles" in capsys.readouterr().out
    camera = wr.Camera.look_at((shift, shift - 200, shift), (shift,) * 3, fov_deg=5, width=4, height=4)
    again = wr.Scene([wr.Mesh.load(tmp_path / "glow.glb")], [wr.EnvMap(torch.ones(2, 4, 3))])
    pictures = (wr.render(scene, camera, 16).rgb for scene in (again, wr.load(tmp_path, "cpu")))
    torch.testing.assert_close(*pictures, atol=0.02, rtol=0)


def test_a_uniform_block_becomes_its_box(tmp_path, device):
    block = wr.Volume(torch.full((2, 2, 2), 300.0), ((0, 1, 2), (2, 2, 3)), wr.Disney(0.5))
    wr.export_glb(wr.Scene([block]).to(device), tmp_path / "a.glb", triangles=200, texture_size=64, resolution=40)

    np.testing.assert_allclose(opened(tmp_path / "a.glb").bounds, block.bounds, atol=0.025)  # Half a cell


@pytest.mark.parametrize(
    ("objects", "name", "options", "message"),
    [
        (None, "a.obj", {}, r"a\.obj: .*\.glb"),
        (None, "a.glb", {"texture_size": 10**6}, "texture_size must be"),
        (None, "a.glb", {"resolution": 10**4}, "resolution must be"),
        (None, "a.glb", {"triangles": 0}, "triangles must be"),
        ([], "a.glb", {}, "empty"),
        ([wr.Volume(torch.ones(2, 2, 2), BOX, wr.Medium(0.5))], "a.glb", {}, r"objects\[0\] is a Medium"),
        ([wr.Volume(torch.zeros(2, 2, 2), BOX, wr.Disney(0.5))], "a.glb", {}, "no surface"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_is_written(exported, objects, name, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        wr.export_glb(
            exported[0] if objects is None else wr.Scene(objects, [uniform_sky()]), tmp_path / name, **options
        )
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(exported, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xatlas", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install '\.\[export\]'"):
        wr.export_glb(exported[0], tmp_path / "a.glb", resolution=16)
