"""Rays against triangle meshes: agreement with brute force, watertightness and the shape of the tree."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull
from torch.linalg import cross
from torch.nn.functional import normalize

from wrender.ops import triangles
from wrender.ops._bridge import kernels, launch
from wrender.ops.triangles import cast_rays, triangle_tree

precisions = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def brute_force(corners, origins, directions, far=math.inf):
    """Every ray against every triangle (Möller and Trumbore 1997), in float64."""
    corners, origins, directions = corners.double(), origins.double()[:, None], directions.double()[:, None]
    p0, p1, p2 = corners[None].unbind(2)
    p, q = cross(directions, p2 - p0), cross(origins - p0, p1 - p0)
    determinant = (p * (p1 - p0)).sum(-1)
    u, v, t = ((a * b).sum(-1) / determinant for a, b in [(origins - p0, p), (directions, q), (p2 - p0, q)])
    distances, faces = t.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0) & (t < far), math.inf).min(1)
    missed = distances.isinf()
    barycentrics = torch.stack([u, v], -1)[torch.arange(len(faces)), faces].masked_fill(missed[:, None], 0)
    return faces.masked_fill(missed, -1), distances.masked_fill(missed, far), barycentrics


def tree_of(corners):
    return triangle_tree(corners.reshape(-1, 3), torch.arange(3 * len(corners), device=corners.device).view(-1, 3))


def soup(rand, count, size=0.3):
    return rand(count, 1, 3) + size * (rand(count, 3, 3) - 0.5)


def rays(rand, count):
    return 2 * rand(count, 3) - 0.5, normalize(rand(count, 3) - 0.5, dim=-1)


def aimed(rand, corners, count):
    """Rays from around the unit cube that reach the inside of some triangle at distance one."""
    weights = normalize(rand(count, 3, 1) + 0.1, p=1, dim=1)
    origins = 2 * rand(count, 3) - 0.5
    return origins, (corners[torch.arange(count) % len(corners)] * weights).sum(1) - origins


def depth_of(tree):
    """The most nodes on a way from the root to a leaf."""
    children = tree.nodes.view(-1, 7, 8)[:, 6].contiguous().view(torch.int32)[:, :8].long()
    level, depth = children.new_zeros(1), 0
    while len(level):
        level, depth = children[level][children[level] > 0], depth + 1
    return depth


@precisions
@pytest.mark.parametrize("count", [1, 8, 9, 65, 1000])
@pytest.mark.parametrize("far", [0.7, math.inf])
def test_hits_match_brute_force(count, far, dtype, rand):
    corners = soup(rand, count).to(dtype)
    origins, directions = (torch.cat(x).to(dtype) for x in zip(rays(rand, 200), aimed(rand, corners, 200), strict=True))

    hits = cast_rays(tree_of(corners), origins, directions, far=far)

    faces, distances, barycentrics = brute_force(corners, origins, directions, far)
    assert torch.equal(hits.faces, faces)
    # Thin and grazed triangles magnify the rounding of the corners.
    tolerance = {"atol": 1e4 * torch.finfo(dtype).eps, "rtol": 0}
    torch.testing.assert_close(hits.distances.double(), distances, **tolerance)
    torch.testing.assert_close(hits.barycentrics.double(), barycentrics, **tolerance)


@given(
    seed=st.integers(0, 2**31),
    count=st.integers(1, 300),
    size=st.floats(0.01, 3),
    stretch=st.tuples(*[st.floats(0.01, 100)] * 3),
    exponent=st.integers(-60, 60),
    offset=st.floats(-1e4, 1e4),
)
def test_any_soup_matches_brute_force(seed, count, size, stretch, exponent, offset, rand):
    torch.manual_seed(seed)
    corners = soup(rand, count, size)
    origins, directions = aimed(rand, corners, 100)
    scale = corners.new_tensor(stretch) * 10.0**exponent
    corners, origins, directions = (corners + offset) * scale, (origins + offset) * scale, directions * scale

    hits = cast_rays(tree_of(corners), origins, directions)

    faces, distances, _ = brute_force(corners, origins, directions)
    assert torch.equal(hits.faces, faces)
    torch.testing.assert_close(hits.distances, distances)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
@pytest.mark.parametrize("unit_directions", [False, True])
def test_the_scale_of_a_scene_changes_nothing(scale, unit_directions, rand):
    corners, origins, directions = (x.float() for x in (soup(rand, 300), *rays(rand, 500)))
    expected = cast_rays(tree_of(corners), origins, directions)

    hits = cast_rays(tree_of(corners * scale), origins * scale, directions * (1 if unit_directions else scale))

    assert torch.equal(hits.faces, expected.faces) and torch.equal(hits.barycentrics, expected.barycentrics)
    assert torch.equal(hits.distances, expected.distances * (scale if unit_directions else 1))


@precisions
def test_any_hit_finds_a_hit_exactly_where_there_is_a_nearest(dtype, rand, device):
    corners, origins, directions, far = (x.to(dtype) for x in (soup(rand, 1000), *rays(rand, 1000), 2 * rand(1000)))
    tree = tree_of(corners)
    nearest = cast_rays(tree, origins, directions, far=far)

    faces, distances, uv = out = [torch.empty_like(x) for x in nearest]
    launch(kernels("triangles", dtype).cast_rays, 1000, device, tree.as_struct(), origins, directions, far, True, *out)

    hit = faces >= 0
    assert torch.equal(hit, nearest.faces >= 0) and not torch.equal(faces, nearest.faces)
    assert (distances[hit] < far[hit]).all() and torch.equal(distances[~hit], far[~hit])
    points = (corners[faces] * torch.cat([1 - uv.sum(1, keepdim=True), uv], 1)[..., None]).sum(1)
    torch.testing.assert_close(points[hit], (origins + distances[:, None] * directions)[hit])


def ball():
    points = normalize(torch.randn(500, 3, dtype=torch.float64), dim=-1)
    return points, torch.tensor(ConvexHull(points).simplices).long()


def tiled_cube():
    """Its boxes are flat, and many share a wall."""
    line = torch.linspace(-1, 1, 9, dtype=torch.float64)
    sheet = torch.cartesian_prod(line, line, line[-1:])
    index = torch.arange(81).view(9, 9)
    quads = torch.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], -1).view(-1, 4)
    faces = torch.cat([quads[:, :3], quads[:, [0, 2, 3]]])
    sides = [sign * sheet.roll(axis, 1) for axis in range(3) for sign in (1, -1)]
    return torch.cat(sides), torch.cat([faces + 81 * side for side in range(6)])


@precisions
@pytest.mark.parametrize("shape", [ball, tiled_cube])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (3e11, 1e12), (0.7, 1000)])
def test_no_ray_escapes_a_closed_mesh(shape, scale, offset, dtype, rand, device):
    vertices, faces = (x.to(device) for x in shape())
    vertices = (vertices * scale + offset).to(dtype)
    ends = vertices[faces].view(-1, 3), vertices[faces.roll(1, 1)].view(-1, 3)
    targets = torch.cat([vertices, torch.lerp(*ends, 0.5), torch.lerp(*ends, rand(len(ends[0]), 1).to(dtype))])
    # From the centre, from anywhere inside, and from just under the point aimed at
    inside = [0 * rand(len(targets), 3), rand(len(targets), 3) - 0.5]
    inside.append(0.99 * (targets.double() - offset) / scale + 0.005 * inside[1])
    origins = (torch.stack(inside) * scale + offset).to(dtype)

    hits = cast_rays(triangle_tree(vertices, faces), origins, targets - origins)

    assert (hits.faces >= 0).all()
    torch.testing.assert_close(hits.distances, torch.ones_like(hits.distances), atol=0.05, rtol=0)


@precisions
@pytest.mark.parametrize("zero", [0.0, -0.0, 1e-42])
def test_rays_along_the_axes_hit_flat_boxes_at_their_walls(zero, dtype, device):
    vertices, faces = (x.to(device) for x in tiled_cube())
    vertices = vertices.to(dtype)
    outward = torch.cat(
        [sign * vertices.new_tensor([0, 0, 1]).roll(a).expand(81, 3) for a in range(3) for sign in (1, -1)]
    )
    within = vertices.abs().sort(1).values[:, 1] < 1 if zero else slice(None)

    hits = cast_rays(triangle_tree(vertices, faces), vertices + 2 * outward, (-outward).where(outward != 0, zero))

    assert (hits.distances[within] == 2).all()


@precisions
def test_a_ray_in_the_plane_of_a_triangle_does_not_hit_it_from_beside(dtype, rand):
    flat = torch.tensor([[0, 0], [1, 0], [0, 1]]).to(rand(1))
    frame = rand(2, 3) - 0.5
    origins, targets = (flat[end] * 1.1 + 0.2 * rand(20000, 2) for end in (1, 2))
    # The second triangle widens the leaf's box to take in the rays.
    corners = torch.stack([flat @ frame, torch.tensor([[-9, -9, -9], [9, 9, 9], [9, 9, 9]]).to(frame)])

    hits = cast_rays(tree_of(corners.to(dtype)), (origins @ frame).to(dtype), ((targets - origins) @ frame).to(dtype))

    assert (hits.faces == -1).all()


@precisions
def test_both_ends_of_a_ray_are_open(dtype, device):
    tree = tree_of(torch.tensor([[[0, 0, 0], [4, 0, 0], [0, 4, 0]]], dtype=dtype, device=device))
    origins = tree.nodes.new_tensor([[1, 2, 0], [1, 2, -3], [1, 2, -3], [1, 2, -3], [1, 2, -3]])
    far = origins.new_tensor([9, 3, 3 + 2 * torch.finfo(dtype).eps, -1, math.nan])

    hits = cast_rays(tree, origins, origins.new_tensor([0, 0, 1]), far=far)

    assert hits.faces.tolist() == [-1, -1, 0, -1, -1]
    assert hits.distances[:4].tolist() == [9, 3, 3, -1] and hits.barycentrics[2].tolist() == [0.25, 0.5]


@precisions
def test_rays_that_are_not_finite_or_have_no_direction_miss(dtype, device):
    vertices, faces = (x.to(device) for x in tiled_cube())
    tree = triangle_tree(vertices.to(dtype), faces)
    broken = torch.cat([tree.nodes.new_full((3,), x).diag() for x in (math.nan, math.inf, -math.inf)]) + 0.1
    good = torch.full_like(broken, 0.1)

    for origins, directions in [(broken, good), (good, broken), (broken, broken), (good, 0 * good)]:
        hits = cast_rays(tree, origins, directions, far=50.0)
        assert (hits.faces == -1).all() and (hits.distances == 50).all()


@precisions
def test_faces_without_area_hide_nothing(dtype, rand):
    corners = soup(rand, 400).to(dtype)
    corners[100:200, 1] = corners[100:200, 0]
    corners[200:300] = corners[200:300, :1]
    corners[300:, 2] = corners[300:, :2].mean(1)
    origins, directions = (x.to(dtype) for x in aimed(rand, corners[:100], 500))

    hits = cast_rays(tree_of(corners), origins, directions)

    assert torch.equal(hits.faces, brute_force(corners[:100], origins, directions)[0])
    assert (cast_rays(tree_of(0 * corners), origins, -origins).faces == -1).all()


@precisions
def test_coincident_faces_stay_within_the_stack(dtype, rand):
    corners = soup(rand, 1).to(dtype).expand(4096, 3, 3)
    tree = tree_of(corners)

    hits = cast_rays(tree, *(x.to(dtype) for x in aimed(rand, corners, 20)))

    assert depth_of(tree) <= kernels("triangles", dtype).MAX_DEPTH
    torch.testing.assert_close(hits.distances, torch.ones_like(hits.distances), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("dtype", "octaves"), [(torch.float32, 50), (torch.float64, 340)])
def test_exponentially_growing_faces_stay_within_the_stack(dtype, octaves, device):
    sizes = torch.logspace(-octaves, 0, 3000, base=2, dtype=torch.float64, device=device).to(dtype)
    corners = sizes[:, None, None] * sizes.new_tensor([[-1, -1, 1], [2, -1, 1], [-1, 2, 1]])
    tree = tree_of(corners)

    # Each ray starts just before one face, and passes through the boxes of all the larger ones.
    up = sizes.new_tensor([0, 0, 1])
    hits = cast_rays(tree, 0.999 * sizes[:, None] * up, up)

    assert depth_of(tree) <= kernels("triangles", dtype).MAX_DEPTH
    assert hits.faces.tolist() == list(range(3000))


def test_a_mesh_without_faces_and_a_batch_without_rays(rand, device):
    for vertices in (rand(0, 3), rand(5, 3)):
        tree = triangle_tree(vertices, torch.zeros(0, 3, dtype=torch.int64, device=device))
        hits = cast_rays(tree, *rays(rand, 4), far=2.0)
        assert hits.faces.tolist() == [-1] * 4 and hits.distances.tolist() == [2] * 4
    assert cast_rays(tree_of(soup(rand, 3)), *rays(rand, 0)).barycentrics.shape == (0, 2)


def test_leading_dimensions_broadcast_and_strides_do_not_matter(rand, device):
    corners, origins, directions = soup(rand, 200, 1.0), rand(4, 1, 3), rand(3, 5).T - 0.5
    faces = torch.arange(600, device=device).view(3, 200).T
    tree = triangle_tree(corners.permute(2, 1, 0).reshape(3, -1).T, faces)

    hits = cast_rays(tree, origins, directions)

    assert [x.shape for x in hits] == [(4, 5), (4, 5), (4, 5, 2)]
    flat = (x.expand(4, 5, 3).reshape(-1, 3) for x in (origins, directions))
    assert torch.equal(hits.faces.view(-1), brute_force(corners, *flat)[0])
    assert cast_rays(tree, origins[0, 0], directions[0]).faces == hits.faces[0, 0]


def test_errors_name_the_argument(rand, device, monkeypatch):
    vertices, faces = rand(4, 3), torch.tensor([[0, 1, 2], [1, 2, 3]], device=device)
    tree, (origins, directions) = triangle_tree(vertices, faces), rays(rand, 5)
    for error, message, function, *arguments in [
        (ValueError, r"vertices must have shape \(V, 3\)", triangle_tree, rand(4, 2), faces),
        (ValueError, r"faces must have shape \(F, 3\)", triangle_tree, vertices, faces[0]),
        (TypeError, "faces must hold torch.int64", triangle_tree, vertices, faces.int()),
        (ValueError, "vertices must be finite", triangle_tree, vertices / 0, faces),
        (ValueError, "faces must index the 4 vertices, but holds 4", triangle_tree, vertices, faces + 1),
        (ValueError, "faces must index the 4 vertices, but holds -1", triangle_tree, vertices, faces - 1),
        (TypeError, "tree must be a TriangleTree", cast_rays, vertices, origins, directions),
        (TypeError, "origins must hold torch.float64", cast_rays, tree, origins.float(), directions),
        (ValueError, "must broadcast", cast_rays, tree, origins, directions[:2]),
        (NotImplementedError, "directions requires a gradient", cast_rays, tree, origins, rand(3).requires_grad_()),
    ]:
        with pytest.raises(error, match=message):
            function(*arguments)
    monkeypatch.setattr(triangles, "MAX_FACES", 1)
    with pytest.raises(ValueError, match="faces has 2 rows, and a tree takes at most 1"):
        triangle_tree(vertices, faces)
