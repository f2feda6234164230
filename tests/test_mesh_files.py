"""Mesh files, written byte by byte so that the truth does not depend on any reader or writer of meshes."""

import base64
import io
import json
import struct

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image

from wrender.io.meshes import read_mesh

TRIANGLE = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
TRIANGLE_OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 0 1\n"
PIXELS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [128, 64, 32]]], dtype=np.uint8)
DEFAULT = {"albedo": (0.8, 0.8, 0.8), "roughness": 0.5, "metallic": 0.0, "specular": 1.0}
ATOL = 1e-6  # Values are near one and rounded to float32.


def linear(srgb):
    srgb = np.asarray(srgb, dtype=float)
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def png(pixels=PIXELS, mode=None):
    stream, image = io.BytesIO(), Image.fromarray(pixels)
    (image.quantize() if mode == "P" else image).save(stream, "PNG")
    return stream.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def triangles(mesh):
    return mesh.vertices[mesh.faces].numpy()


def areas(mesh):
    """Each triangle's normal times its area."""
    a, b, c = triangles(mesh).transpose(1, 0, 2)
    return np.cross(b - a, c - a) / 2


def refused(path, cause, kind=ValueError):
    with pytest.raises(kind, match=cause) as error:
        read_mesh(path)
    assert path.name in str(error.value)


class Gltf:
    """A glTF file with one textured triangle, for a test to alter."""

    def __init__(self):
        self.data = b""
        self.json = {"asset": {"version": "2.0"}, "bufferViews": [], "accessors": [], "textures": [{"source": 0}]}
        self.attributes = {"POSITION": self.add(TRIANGLE), "TEXCOORD_0": self.add([[0, 1], [1, 1], [0, 0]])}
        self.primitive = {"attributes": self.attributes, "material": 0}
        self.material = {"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}
        self.json |= {"meshes": [{"primitives": [self.primitive]}], "materials": [self.material]}
        self.json |= {"nodes": [{"mesh": 0}], "scenes": [{"nodes": [0]}], "images": [{"bufferView": self.view(png())}]}

    def view(self, data, **entries):
        self.json["bufferViews"].append({"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data), **entries})
        self.data += data + bytes(-len(data) % 4)
        return len(self.json["bufferViews"]) - 1

    def add(self, values, dtype="f4", **entries):
        values = np.array(values, dtype).reshape(len(values), -1)
        accessor = {
            "bufferView": self.view(values.tobytes()),
            "componentType": {"f4": 5126, "u1": 5121, "u2": 5123}[dtype],
            "count": len(values),
            "type": ["SCALAR", "VEC2", "VEC3", "VEC4"][values.shape[1] - 1],
        }
        self.json["accessors"].append(accessor | entries)
        return len(self.json["accessors"]) - 1

    def save(self, path, uri=None):
        buffer = {"byteLength": len(self.data)}
        if path.suffix.lower() == ".gltf":
            buffer["uri"] = uri or "data:application/octet-stream;base64," + base64.b64encode(self.data).decode()
            return write(path, json.dumps(self.json | {"buffers": [buffer]}))
        text = json.dumps(self.json | {"buffers": [buffer]}).encode()
        text += b" " * (-len(text) % 4)
        body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.data), b"BIN") + self.data
        return write(path, struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)


@pytest.fixture
def gltf():
    return Gltf()


def ply(encoding, vertex_properties, vertices, face_properties, faces, comment="comment none"):
    """Rows are pairs of a struct format and its values."""
    header = ["ply", f"format {encoding} 1.0", comment, f"element vertex {len(vertices)}"]
    header += [f"property {p}" for p in ["float x", "float y", "float z", *vertex_properties]]
    header += [f"element face {len(faces)}"]
    header += [f"property {p}" for p in ["list uchar int vertex_indices", *face_properties]]
    if encoding == "ascii":
        rows = [" ".join(map(str, values)).encode() + b"\n" for _, values in vertices + faces]
    else:
        rows = [struct.pack("<>"["big" in encoding] + code, *values) for code, values in vertices + faces]
    return "\n".join([*header, "end_header\n"]).encode() + b"".join(rows)


def plain_ply(encoding, points=TRIANGLE, polygons=((0, 1, 2),)):
    return ply(encoding, [], [("3f", p) for p in points], [], [(f"B{len(p)}i", [len(p), *p]) for p in polygons])


def textured_obj(folder, mtl="map_Kd a.png", image=None):
    write(folder / "a.png", image or png())
    write(folder / "a.mtl", f"newmtl paint\n{mtl}\n")
    return write(folder / "a.obj", f"mtllib a.mtl\n{TRIANGLE_OBJ}usemtl paint\nf 1/1 2/2 3/3\n")


encodings = pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])


@pytest.mark.parametrize("kind", ["gltf", "GLB", "obj", "ply"])
def test_the_top_of_a_triangle_shows_the_top_of_its_texture(kind, gltf, tmp_path):
    path = textured_obj(tmp_path)
    if kind == "ply":
        rows = [("5f", p + p[:2]) for p in TRIANGLE]
        content = ply("ascii", ["float s", "float t"], rows, [], [("", [3, 0, 1, 2])], "comment TextureFile a.png")
        path = write(tmp_path / "a.ply", content)
    elif kind != "obj":
        path = gltf.save(tmp_path / f"a.{kind}")

    mesh = read_mesh(path, up="z")

    assert triangles(mesh).tolist() == [TRIANGLE]
    assert mesh.uv[mesh.faces].tolist() == [[[0, 1], [1, 1], [0, 0]]]
    assert_allclose(mesh.materials[0]["albedo"], linear(PIXELS / 255), atol=ATOL)
    assert mesh.normals is None and mesh.material_index.tolist() == [0]
    assert {mesh.vertices.dtype, mesh.uv.dtype, mesh.materials[0]["albedo"].dtype} == {torch.float32}
    assert {mesh.faces.dtype, mesh.material_index.dtype} == {torch.int64}


def test_y_is_up_by_default_only_in_gltf(gltf, tmp_path):
    obj = write(tmp_path / "a.obj", TRIANGLE_OBJ + "vn 0 0 2\nf 1//1 2//1 3//1")
    upright = [[0, 0, 0], [1, 0, 0], [0, 0, 1]]

    assert read_mesh(gltf.save(tmp_path / "a.glb")).vertices.tolist() == upright
    assert read_mesh(obj).vertices.tolist() == TRIANGLE
    assert read_mesh(obj, up="y").vertices.tolist() == upright
    assert read_mesh(obj, up="y").normals.tolist() == [[0, -1, 0]] * 3
    with pytest.raises(ValueError, match="up must be"):
        read_mesh(obj, up="x")


def test_nodes_compose_and_unused_ones_are_left_out(gltf, tmp_path):
    child = {"mesh": 0, "translation": [0, 0, 1], "rotation": [0, 0, 0.5**0.5, 0.5**0.5], "scale": [2, 3, 1]}
    parent = {"mesh": 0, "children": [1], "matrix": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 5, 0, 0, 1]}
    gltf.json["nodes"] = [parent, child, {"mesh": 0}]

    mesh = read_mesh(gltf.save(tmp_path / "a.glb"), up="z")

    assert_allclose(triangles(mesh), [[[5, 0, 0], [6, 0, 0], [5, 1, 0]], [[5, 0, 1], [5, 2, 1], [2, 0, 1]]], atol=ATOL)
    assert len(mesh.materials) == 1


def test_gpu_instances_are_placed_within_their_node(gltf, tmp_path):
    instances = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": gltf.add([[0, 0, 1], [0, 0, 2]])}}}
    gltf.json["nodes"][0] |= {"scale": [1, 1, 3], "extensions": instances}
    assert triangles(read_mesh(gltf.save(tmp_path / "a.glb"), up="z"))[..., 2].tolist() == [[3] * 3, [6] * 3]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mirror", [1, -1])
def test_normals_and_winding_stay_outward_under_any_transform(seed, mirror, gltf, tmp_path):
    matrix = np.eye(4)
    matrix[:3] = np.random.default_rng(seed).normal(size=(3, 4))
    matrix[0] *= mirror
    gltf.json["nodes"][0]["matrix"] = matrix.T.ravel().tolist()
    gltf.attributes["NORMAL"] = gltf.add([[0, 0, 1]] * 3)

    mesh = read_mesh(gltf.save(tmp_path / "a.glb"), up="z")

    normal = areas(mesh)[0] / np.linalg.norm(areas(mesh))
    assert_allclose(mesh.normals, [normal] * 3, atol=10 * ATOL)  # The edges are differences of rounded positions.
    assert normal @ matrix[:3, 2] > 0


def test_strips_and_fans_are_triangles_and_points_and_lines_are_left_out(gltf, tmp_path):
    square = {"POSITION": gltf.add([*TRIANGLE, [1, 1, 0]])}
    fan = {"attributes": square, "mode": 6, "indices": gltf.add([0, 1, 3, 2], "u1")}
    gltf.json["meshes"][0]["primitives"] = [fan, *({"attributes": square, "mode": mode} for mode in (0, 1, 3, 5))]

    mesh = read_mesh(gltf.save(tmp_path / "a.glb"), up="z")

    assert areas(mesh).tolist() == [[0, 0, 0.5]] * 4
    assert mesh.materials[0] == DEFAULT


def test_strided_sparse_and_normalised_accessors(gltf, tmp_path):
    sparse = {
        "count": 1,
        "indices": {"bufferView": gltf.view(b"\2"), "componentType": 5121},
        "values": {"bufferView": gltf.view(struct.pack("<3f", 7, 8, 9))},
    }
    view = gltf.view(np.arange(12, dtype="f4").tobytes(), byteStride=16)
    gltf.attributes["POSITION"] = gltf.add(TRIANGLE, bufferView=view, byteOffset=4, sparse=sparse)
    gltf.attributes["TEXCOORD_0"] = gltf.add([[65535, 13107]] * 3, "u2", normalized=True)

    mesh = read_mesh(gltf.save(tmp_path / "a.glb"), up="z")

    assert mesh.vertices.tolist() == [[1, 2, 3], [5, 6, 7], [7, 8, 9]]
    assert_allclose(mesh.uv, [[1, 0.2]] * 3, atol=ATOL)


def test_gltf_integers_may_be_written_with_a_point(gltf, tmp_path):
    clean = read_mesh(path := gltf.save(tmp_path / "a.gltf"))
    write(path, json.dumps(json.loads(path.read_text(), parse_int=float)))
    torch.testing.assert_close(read_mesh(path), clean)


def test_gltf_factors_are_exact_and_default_as_the_specification_says(gltf, tmp_path):
    gltf.material.clear()
    assert read_mesh(gltf.save(tmp_path / "a.glb")).materials == [
        {"albedo": (1, 1, 1), "roughness": 1, "metallic": 1, "specular": 1}
    ]
    gltf.material |= {
        "pbrMetallicRoughness": {"baseColorFactor": [0.001, 0.2, 1.5, 0.1], "roughnessFactor": 0.123},
        "emissiveFactor": [1, 0.5, 0],
        "extensions": {
            "KHR_materials_emissive_strength": {"emissiveStrength": 10},
            "KHR_materials_specular": {"specularFactor": 0.3},
        },
    }
    assert read_mesh(gltf.save(tmp_path / "a.glb")).materials == [
        {"albedo": (0.001, 0.2, 1), "roughness": 0.123, "metallic": 1, "specular": 0.3, "emission": (10, 5, 0)}
    ]


def test_gltf_textures_take_their_factors_channels_and_transfer_curves(gltf, tmp_path):
    pbr = {"baseColorFactor": [0.5, 1, 0.25, 1], "roughnessFactor": 0.5, "metallicRoughnessTexture": {"index": 0}}
    gltf.material["pbrMetallicRoughness"] |= pbr
    gltf.material |= {"normalTexture": {"index": 0, "scale": 2}}
    gltf.material |= {"emissiveTexture": {"index": 0}, "emissiveFactor": [1, 1, 0]}
    gltf.json |= {"samplers": [{"wrapS": 33071, "wrapT": 33648}], "textures": [{"source": 0, "sampler": 0}]}

    (material,) = read_mesh(gltf.save(tmp_path / "a.glb")).materials

    stored = PIXELS / 255
    normals = (2 * stored - 1) * [2, 2, 1]
    assert_allclose(material["albedo"], linear(stored) * [0.5, 1, 0.25], atol=ATOL)
    assert_allclose(material["emission"], linear(stored) * [1, 1, 0], atol=ATOL)
    assert_allclose(material["roughness"], stored[..., 1:2] / 2, atol=ATOL)
    assert_allclose(material["metallic"], stored[..., 2:], atol=ATOL)
    assert_allclose(material["normal_map"], normals / np.linalg.norm(normals, axis=-1, keepdims=True), atol=ATOL)
    assert material["wrap"] == ("clamp", "mirror")


def test_a_texture_transform_moves_the_uv_set_that_it_names(gltf, tmp_path):
    # The extension's own example, which selects the lower left quarter of the image
    transform = {"offset": [0, 1], "rotation": np.pi / 2, "scale": [0.5, 0.5], "texCoord": 1}
    gltf.material["pbrMetallicRoughness"]["baseColorTexture"]["extensions"] = {"KHR_texture_transform": transform}
    gltf.attributes["TEXCOORD_1"] = gltf.add([[0, 0], [1, 0], [0, 1]])
    assert_allclose(read_mesh(gltf.save(tmp_path / "a.glb")).uv, [[0, 1], [0, 0.5], [0.5, 1]], atol=ATOL)

    gltf.material["normalTexture"] = {"index": 0}
    with pytest.warns(UserWarning, match="placed differently"):
        read_mesh(gltf.save(tmp_path / "a.glb"))


def test_parts_may_differ_in_normals_and_vertex_colours(gltf, tmp_path):
    gltf.material["pbrMetallicRoughness"] = {"baseColorFactor": [0.5, 1, 1, 1]}
    colors = gltf.add([[255, 51, 0, 0]] * 3, "u1", normalized=True)
    attributes = {"POSITION": 0, "NORMAL": gltf.add([[0, 0, 1]] * 3), "COLOR_0": colors}
    gltf.json["meshes"][0]["primitives"].append({"attributes": attributes, "material": 0})

    mesh = read_mesh(gltf.save(tmp_path / "a.glb"), up="z")

    plain, painted = (mesh.materials[i]["albedo"] for i in mesh.material_index)
    assert mesh.normals.tolist() == [[0, 0, 0]] * 3 + [[0, 0, 1]] * 3
    assert plain == (0.5, 1, 1) and painted.shape == (6, 3)
    assert_allclose(painted[mesh.faces[1]], [[0.5, 0.2, 0]] * 3, atol=ATOL)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda g: g.json.update(extensionsRequired=["KHR_draco_mesh_compression"]), "KHR_draco"),
        (lambda g: g.json.update(extensionsRequired=["EXT_meshopt_compression"]), "meshopt"),
        (lambda g: g.json["accessors"][0].update(count=10**12), "limit"),
        (lambda g: g.json["accessors"][0].update(count=6), "does not fit"),
        (lambda g: g.json["accessors"][0].pop("type"), "missing.*type"),
        (lambda g: g.json["nodes"][0].update(children=[0]), "tree"),
        (lambda g: g.json.update(images=[{"bufferView": 0}]), "embedded texture: not a readable image"),
        (lambda g: g.json.update(images=[{"uri": "a.glb"}]), "not a readable image"),
        (lambda g: g.json.update(images=[{"uri": "https://example.invalid/a.png"}]), "only local files"),
        (lambda g: g.primitive.update(indices=g.add([0, 1, 3], "u2")), "out of range"),
        (lambda g: g.primitive.update(material=-1), "out of range"),
        (lambda g: g.primitive.update(mode=1), "no triangles"),
        (lambda g: g.attributes.update(POSITION=g.add([[np.nan] * 3] * 3)), "NaN"),
        (lambda g: g.attributes.pop("TEXCOORD_0"), "no texture coordinates"),
    ],
)
def test_a_bad_gltf_is_refused_with_its_cause(damage, cause, gltf, tmp_path):
    damage(gltf)
    refused(gltf.save(tmp_path / "a.glb"), cause)


def test_a_buffer_must_be_a_whole_bin_file_beside_the_mesh(gltf, tmp_path):
    path = tmp_path / "model" / "a.gltf"
    for name in ("model/é b.bin", "model/notes.txt", "outside.bin"):
        write(tmp_path / name, gltf.data)
    write(tmp_path / "model/short.bin", gltf.data[:40])
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "outside.bin")

    assert len(read_mesh(gltf.save(path, "%C3%A9%20b.bin")).faces) == 1
    refused(gltf.save(path, "gone.bin"), r"gone\.bin", FileNotFoundError)
    refused(gltf.save(path, "short.bin"), "truncated")
    for uri in ("notes.txt", "../outside.bin", "link.bin"):
        refused(gltf.save(path, uri), "in the mesh's folder")


def test_negative_obj_indices_count_back_from_their_own_line(tmp_path):
    text = "".join(f"v 0 0 {z}\nv 1 0 {z}\nv 0 1 {z}\nvn 0 0 {z}\nf -3//-1 -2//-1 -1//-1\n" for z in (-1, 1))
    mesh = read_mesh(write(tmp_path / "a.obj", text))
    assert triangles(mesh)[..., 2].tolist() == mesh.normals[mesh.faces][..., 2].tolist() == [[-1] * 3, [1] * 3]


def test_obj_vertices_are_shared_except_across_seams(tmp_path):
    square = TRIANGLE_OBJ + "v 1 1 0\nvt 1 1\nf 1/1 2/2 3/3\n"
    assert read_mesh(write(tmp_path / "a.obj", square + "f 2/2 4/4 3/3")).faces.tolist() == [[0, 1, 2], [1, 3, 2]]
    assert len(read_mesh(write(tmp_path / "a.obj", square + "f 2/1 4/4 3/3")).vertices) == 5


@pytest.mark.parametrize("outline", ["0 0,2 1,0 2,1 1", "0 0,3 0,3 3,2 3,2 1,1 1,1 3,0 3", "0 0,1 0,2 0,2 2,0 2"])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("axis", range(3))
def test_polygons_are_covered_exactly_even_if_concave(outline, direction, axis, tmp_path):
    points = np.roll([[*map(int, p.split()), 0] for p in outline.split(",")][::direction], axis, axis=1)
    expected = np.cross(points, np.roll(points, -1, axis=0)).sum(axis=0) / 2
    starts = [np.roll(np.arange(len(points)), shift) for shift in range(len(points))]

    mesh = read_mesh(write(tmp_path / "a.ply", plain_ply("ascii", points, starts)))

    assert_allclose(areas(mesh).sum(axis=0), len(starts) * expected)
    assert (areas(mesh) @ expected >= 0).all()


def test_mtl_values_follow_blender(tmp_path):
    write(tmp_path / "a b.mtl", "newmtl Material #1\nKd 0.1 0.2 0.3\nNs 250\nKe 0 0 0\n")
    write(tmp_path / "c.mtl", "newmtl Material #2\nKd 0.5\nNs 10\nPr 0.25\nPm 1\nKe 4 0 0\n")
    faces = "f 1 2 3\n" + "".join(f"usemtl Material #{i}\nf 1 2 3\n" for i in (1, 2, 1))

    mesh = read_mesh(write(tmp_path / "a.obj", f"mtllib a b.mtl c.mtl\n{TRIANGLE_OBJ}{faces}"))

    assert mesh.material_index.tolist() == [0, 1, 1, 2] and mesh.uv is None
    assert mesh.materials == [
        DEFAULT,
        DEFAULT | {"albedo": (0.1, 0.2, 0.3)},
        DEFAULT | {"albedo": (0.5, 0.5, 0.5), "roughness": 0.25, "metallic": 1, "emission": (4, 0, 0)},
    ]


@pytest.mark.parametrize(("kd", "factor"), [("Kd 0.5 0.5 0.5", 0.5), ("Kd 0 0 0", 1)])
def test_mtl_maps_take_their_factor_and_options(kd, factor, tmp_path):
    mesh = read_mesh(textured_obj(tmp_path, f"{kd}\nmap_Kd -s 2 3 1 -o 0.5 -clamp on -mm 0 1 a.png"))

    assert_allclose(mesh.materials[0]["albedo"], factor * linear(PIXELS / 255), atol=ATOL)
    assert mesh.uv.tolist() == [[0.5, 1], [2.5, 1], [0.5, -2]] and mesh.materials[0]["wrap"] == ("clamp", "clamp")


@pytest.mark.parametrize(("color", "is_normal_map"), [([128, 128, 255], True), ([128, 128, 128], False)])
def test_a_bump_map_is_read_only_if_it_holds_normals(color, is_normal_map, tmp_path):
    mesh = read_mesh(textured_obj(tmp_path, "map_Bump -bm 1.0 a.png", png(np.array([[color]], dtype=np.uint8))))
    assert ("normal_map" in mesh.materials[0]) == is_normal_map


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", " \t").replace("\n", " \n\n  "),
        lambda text: "# From C:\\models\\\n" + text.replace("v 1 0 0", "v 1 \\\n0 0 # Right"),
        lambda text: ("# Créé\n" + text).encode("latin-1"),
    ],
)
def test_the_layout_of_obj_text_changes_nothing(change, tmp_path):
    clean = read_mesh(path := textured_obj(tmp_path))
    for file in (path, tmp_path / "a.mtl"):
        write(file, change(file.read_text()))
    torch.testing.assert_close(read_mesh(path.rename(tmp_path / "A.OBJ")), clean)


@pytest.mark.parametrize(
    ("name", "location"),
    [
        ("maps\\bois é.PNG", "model/maps/bois é.PNG"),
        ("..\\textures\\b.png", "textures/b.png"),
        ("b%20c.png", "model/b c.png"),
        ("b%20c.png", "model/b%20c.png"),
        ("e\u0301.png", "model/é.png"),
        ('"b c.png"', "model/b c.png"),
        ("C:\\Users\\Ann\\b.png", "model/b.png"),
        ("/no/such/folder/b.png", "model/b.png"),
    ],
)
def test_a_texture_is_found_however_its_path_is_spelt(name, location, tmp_path):
    write(tmp_path / location, png())
    assert read_mesh(textured_obj(tmp_path / "model", f"map_Kd {name}")).materials[0]["albedo"].shape == (2, 2, 3)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (png(mode="P"), PIXELS / 255),
        (png(np.dstack([PIXELS, PIXELS[..., 0]])), PIXELS / 255),
        (png(PIXELS[..., 0]), PIXELS[..., [0, 0, 0]] / 255),
        (png(PIXELS[..., :2]), PIXELS[..., [0, 0, 0]] / 255),
        (png(np.array([[1000]], dtype=np.uint16)), np.full((1, 1, 3), 1000 / 65535)),
    ],
    ids=["palette", "alpha", "grey", "grey-alpha", "16-bit"],
)
def test_every_kind_of_png_gives_three_opaque_channels(image, expected, tmp_path):
    mesh = read_mesh(textured_obj(tmp_path, image=image))
    assert_allclose(mesh.materials[0]["albedo"], linear(expected), atol=ATOL)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("l 1 2", "no triangles"),
        ("f 1 2 4", "vertex index is out of range"),
        ("f 0 1 2", "vertex index is out of range"),
        ("f -4 1 2", "vertex index is out of range"),
        ("f 1/4 2/1 3/1", "texture coordinate index"),
        ("f 1//1 2//1 3//1", "normal index"),
        ("f 1 2 3\nf 1 2", "truncated"),
        ("f 1/1 2/2 3", "truncated"),
        ("f 1 2 3\nv 1 2", "truncated"),
        ("v 0 nan 0\nf 1 2 4", "NaN"),
        ("v 0 0 1.#QNAN\nf 1 2 4", "QNAN"),
    ],
)
def test_a_bad_obj_is_refused_with_its_cause(lines, cause, tmp_path):
    refused(write(tmp_path / "a.obj", TRIANGLE_OBJ + lines), cause)


def test_missing_and_unreadable_files_are_named(tmp_path):
    refused(tmp_path / "gone.obj", "no such mesh", FileNotFoundError)
    refused(write(tmp_path / "a.stl", "solid"), "must end in")
    refused(write(tmp_path / "a.glb", ""), "empty")
    refused(textured_obj(tmp_path, "map_Kd gone.png"), r"gone\.png", FileNotFoundError)
    refused(textured_obj(tmp_path, "map_Kd a.mtl"), "not a readable image")
    refused(textured_obj(tmp_path, "Kd 0,5 0,5 0,5"), "Kd must be")
    refused(path := textured_obj(tmp_path, image=png()[:50]), r"a\.png.*truncated")
    write(tmp_path / "a.mtl", "newmtl other")
    refused(path, "'paint' is not in")
    (tmp_path / "a.mtl").unlink()
    refused(path, r"a\.mtl", FileNotFoundError)


@encodings
def test_ply_with_mixed_polygons_normals_and_srgb_colours(encoding, tmp_path):
    properties = [f"float n{axis}" for axis in "xyz"] + [f"uchar {name}" for name in ("red", "green", "blue")]
    rows = [("6f3B", [*p, 0, 0, 2, 128, 1, 0]) for p in [*TRIANGLE, [1, 1, 0]]]
    faces = [("B3i", [3, 0, 1, 2]), ("B4i", [4, 0, 1, 3, 2])]

    mesh = read_mesh(write(tmp_path / "a.ply", ply(encoding, properties, rows, [], faces)))

    assert mesh.faces.tolist() == [[0, 1, 2], [0, 1, 3], [0, 3, 2]] and mesh.normals.tolist() == [[0, 0, 1]] * 4
    assert_allclose(mesh.materials[0]["albedo"], linear([[128 / 255, 1 / 255, 0]] * 4), atol=ATOL)


def test_obj_vertex_colours_and_ply_face_colours_are_srgb(tmp_path):
    obj = "".join(f"v {x} {y} {z} 1 0.2 0\n" for x, y, z in TRIANGLE) + "f 1 2 3"
    channels = ["uchar red", "uchar green", "uchar blue"]
    faces = ply("ascii", [], [("", p) for p in TRIANGLE], channels, [("", [3, 0, 1, 2, 255, 51, 0])])
    for path in (write(tmp_path / "a.obj", obj), write(tmp_path / "a.ply", faces)):
        assert_allclose(read_mesh(path).materials[0]["albedo"], linear([[1, 0.2, 0]] * 3), atol=ATOL)


@encodings
def test_ply_faces_may_have_their_own_uv_and_texture(encoding, tmp_path):
    write(tmp_path / "a b.png", png())
    write(tmp_path / "c.png", png(PIXELS[:1]))
    faces = [("B3iB6fi", [3, 0, 1, 2, 6, u, 0, 1, 0, 0, 1, slot]) for u, slot in [(0, 0), (-0.5, 0), (0, 1)]]
    properties = ["list uchar float texcoord", "int texnumber"]
    comments = "comment TextureFile a b.png\ncomment TextureFile c.png"
    path = write(tmp_path / "a.ply", ply(encoding, [], [("3f", p) for p in TRIANGLE], properties, faces, comments))

    mesh = read_mesh(path)

    assert triangles(mesh).tolist() == [TRIANGLE] * 3 and len(mesh.vertices) == 7
    assert mesh.uv[mesh.faces[:, 0]].tolist() == [[0, 1], [-0.5, 1], [0, 1]]
    assert [len(mesh.materials[i]["albedo"]) for i in mesh.material_index] == [2, 2, 1]
    (tmp_path / "c.png").unlink()
    refused(path, r"c\.png", FileNotFoundError)


@encodings
def test_a_bad_ply_is_refused_with_its_cause(encoding, tmp_path):
    path = tmp_path / "a.ply"
    refused(write(path, plain_ply(encoding).replace(b"vertex 3", b"vertex 3000000000000")), "wrong count")
    refused(write(path, plain_ply(encoding, polygons=[(0, 1, 2)] * 2).replace(b"face 2", b"face 1")), "more data")
    refused(write(path, plain_ply(encoding, polygons=[])), "no triangles")
    refused(write(path, plain_ply(encoding, polygons=[(0, 1, -1)])), "out of range")
    refused(write(path, plain_ply(encoding, points=[[np.inf] * 3] * 3)), "infinity")


@pytest.mark.parametrize("kind", ["gltf", "glb", "ascii", "binary_little_endian"])
def test_a_file_cut_anywhere_is_refused(kind, gltf, tmp_path):
    path = gltf.save(tmp_path / f"a.{kind}") if "gl" in kind else write(tmp_path / "a.ply", plain_ply(kind))
    data = path.read_bytes().strip()
    for length in range(1, len(data), 3):
        refused(write(path, data[:length]), "truncated")
