"""Rays against a triangle mesh, through a bounding volume hierarchy with eight children a node.

Nodes and leaves are rows of eight lanes. A loop over the lanes has no branches and carries only integer reductions,
so on the CPU it becomes one pass of vector instructions. Such loops are written with `while`, because Warp would
unroll a `range`, and the compiler does not put unrolled lanes together again.
"""

import warp as wp

from .precision import ONE, ZERO, Real, Vec2, Vec3

wp.set_module_options({"enable_backward": False})

LANES = 8
NODE_ROWS = 7  # Low and high x, y and z of the children's boxes; then the children
LEAF_ROWS = 10  # x, y and z of the first, second and third corners; then the faces
MAX_DEPTH = 16  # Nodes on the way from the root to a leaf
STACK_SIZE = (LANES - 1) * MAX_DEPTH
ROW_BYTES = LANES * wp.types.type_size_in_bytes(Real)
EPSILON = 2.0**-23 if Real is wp.float32 else 2.0**-52
SLACK = Real(1.0 + 8.0 * EPSILON)  # Covers the rounding of a box's distances and of the shear.
NO_KEY = 2**31 - 1

Keys = wp.types.vector(LANES, wp.int32)


@wp.struct
class Tree:
    """Both arrays are dense. The last row of a node or leaf begins with eight int32.

    A child is the index of a node or the complement of that of a leaf. Unused lanes hold inverted boxes or NaN.
    """

    nodes: wp.array[Real]
    leaves: wp.array[Real]
    scale: Real  # The power of two by which the stored coordinates are multiplied


@wp.struct
class Shear:
    """The map that takes a ray to the z axis."""

    axes: wp.vec3i  # The last is the one that the ray follows most closely.
    origin: Vec3  # In the order of `axes`
    slope: Vec2


@wp.func
def node_address(nodes: wp.array[Real], node: int) -> wp.uint64:
    return nodes.ptr + wp.uint64(node) * wp.uint64(NODE_ROWS * ROW_BYTES)


@wp.func
def leaf_address(leaves: wp.array[Real], leaf: int) -> wp.uint64:
    return leaves.ptr + wp.uint64(leaf) * wp.uint64(LEAF_ROWS * ROW_BYTES)


@wp.func
def real_at(address: wp.uint64, row: int, lane: int) -> Real:
    """Unlike indexing the tree's arrays, this tells the compiler that lanes are adjacent."""
    return wp.array(ptr=address + wp.uint64(row * ROW_BYTES), shape=(LANES,), dtype=Real)[lane]


@wp.func
def int_at(address: wp.uint64, row: int, lane: int) -> int:
    return wp.array(ptr=address + wp.uint64(row * ROW_BYTES), shape=(LANES,), dtype=wp.int32)[lane]


@wp.func
def larger(a: Real, b: Real) -> Real:
    """One instruction, which `wp.max` is not. Gives `b` if either is NaN."""
    return wp.where(a > b, a, b)


@wp.func
def smaller(a: Real, b: Real) -> Real:
    return wp.where(a < b, a, b)


@wp.func
def lowest_lane(mask: int) -> int:
    return wp.bit_count(~mask & (mask - 1)) & (LANES - 1)


@wp.func
def sort_key(distance: Real) -> int:
    """An integer that never falls as a distance grows from zero."""
    return wp.cast(wp.float32(distance), wp.int32)


@wp.func
def sheared_corner(leaf: wp.uint64, corner: int, lane: int, shear: Shear) -> Vec3:
    x = real_at(leaf, 3 * corner + shear.axes[0], lane) - shear.origin[0]
    y = real_at(leaf, 3 * corner + shear.axes[1], lane) - shear.origin[1]
    z = real_at(leaf, 3 * corner + shear.axes[2], lane) - shear.origin[2]
    return Vec3(x - shear.slope[0] * z, y - shear.slope[1] * z, z)


@wp.func
def pierced_lanes(leaf: wp.uint64, shear: Shear) -> int:
    """A bit for each triangle that the ray's line passes through or touches (Woop, Benthin and Wald 2013).

    The two products of an edge function are compared rather than subtracted. A fused multiply-add would round only
    one of them, and two triangles could then both disown the edge that they share.
    """
    mask = int(0)
    lane = int(0)
    while lane < LANES:
        a = sheared_corner(leaf, 0, lane, shear)
        b = sheared_corner(leaf, 1, lane, shear)
        c = sheared_corner(leaf, 2, lane, shear)
        p = Vec3(b[0] * c[1], c[0] * a[1], a[0] * b[1])
        q = Vec3(b[1] * c[0], c[1] * a[0], a[1] * b[0])
        front = int(p[0] >= q[0]) & int(p[1] >= q[1]) & int(p[2] >= q[2])
        back = int(p[0] <= q[0]) & int(p[1] <= q[1]) & int(p[2] <= q[2])
        mask |= (front | back) << lane
        lane += 1
    return mask


@wp.func
def edge_weight(a: Vec3, b: Vec3) -> Real:
    """The magnitude of an edge function, exactly zero where `pierced_lanes` sees a tie."""
    p = a[0] * b[1]
    q = a[1] * b[0]
    return larger(p, q) - smaller(p, q)


@wp.func
def locate_hit(leaf: wp.uint64, lane: int, shear: Shear) -> tuple[Real, Vec2]:
    """The sheared z and the barycentrics at which a triangle is pierced; z is zero or NaN if it is not after all."""
    a = sheared_corner(leaf, 0, lane, shear)
    b = sheared_corner(leaf, 1, lane, shear)
    c = sheared_corner(leaf, 2, lane, shear)
    weights = Vec3(edge_weight(b, c), edge_weight(c, a), edge_weight(a, b))
    weights = weights * (ONE / (weights[0] + weights[1] + weights[2]))
    z = wp.dot(weights, Vec3(a[2], b[2], c[2]))
    # Seen edge-on, a triangle's edge functions can tie for a ray that passes beside it.
    low = larger(smaller(smaller(a[0], b[0]), c[0]), smaller(smaller(a[1], b[1]), c[1]))
    high = smaller(larger(larger(a[0], b[0]), c[0]), larger(larger(a[1], b[1]), c[1]))
    return wp.where(larger(low, -high) > ZERO, ZERO, z), Vec2(weights[1], weights[2])


@wp.func
def cast_ray(tree: Tree, origin: Vec3, direction: Vec3, far: Real, any_hit: bool) -> tuple[int, Real, Vec2]:
    """The face, distance and barycentrics of the nearest hit with 0 < distance < far, or of any such hit.

    A miss gives face -1 and distance `far`. Distances are in lengths of `direction`.
    """
    face = int(-1)
    distance = Real(far)
    barycentrics = Vec2()
    if tree.nodes.shape[0] == 0:
        return face, distance, barycentrics

    size = wp.abs(direction)
    kz = wp.where(size[0] > larger(size[1], size[2]), 0, wp.where(size[1] > size[2], 1, 2))
    kx = wp.where(kz == 2, 0, kz + 1)
    ky = 3 - kx - kz
    start = origin * tree.scale
    # Boxes are measured along the main axis in the tree's units, so that no factor can overflow or vanish.
    heading = direction / size[kz]
    rate = size[kz] * tree.scale
    if not (wp.isfinite(start) and wp.isfinite(heading) and far > ZERO):
        return face, distance, barycentrics
    shear = Shear(
        wp.vec3i(kx, ky, kz), Vec3(start[kx], start[ky], start[kz]), Vec2(heading[kx], heading[ky]) * heading[kz]
    )
    signed_rate = rate * heading[kz]
    to_entry = wp.cw_div(Vec3(ONE), heading)
    to_exit = to_entry * SLACK
    row_x = wp.where(to_entry[0] < ZERO, 1, 0)
    row_y = wp.where(to_entry[1] < ZERO, 3, 2)
    row_z = wp.where(to_entry[2] < ZERO, 5, 4)
    limit = far * rate * SLACK

    storage = wp.empty(shape=STACK_SIZE, dtype=wp.vec2i)
    stack = wp.array(ptr=storage.ptr, shape=(STACK_SIZE,), dtype=wp.vec2i)
    keys = Keys()
    top = int(0)
    child = int(0)
    while True:
        if child >= 0:
            node = node_address(tree.nodes, child)
            nearest = int(NO_KEY)
            mask = int(0)
            lane = int(0)
            while lane < LANES:
                # A ray that runs in a wall of the box gives NaN, which these skip.
                enter = larger((real_at(node, row_x, lane) - start[0]) * to_entry[0], ZERO)
                enter = larger((real_at(node, row_y, lane) - start[1]) * to_entry[1], enter)
                enter = larger((real_at(node, row_z, lane) - start[2]) * to_entry[2], enter)
                leave = smaller((real_at(node, row_x ^ 1, lane) - start[0]) * to_exit[0], limit)
                leave = smaller((real_at(node, row_y ^ 1, lane) - start[1]) * to_exit[1], leave)
                leave = smaller((real_at(node, row_z ^ 1, lane) - start[2]) * to_exit[2], leave)
                key = (sort_key(enter) & -LANES) | lane
                keys[lane] = key
                nearest = wp.min(nearest, wp.where(enter <= leave, key, NO_KEY))
                mask |= wp.where(enter <= leave, 1 << lane, 0)
                lane += 1
            if nearest != NO_KEY:
                child = int_at(node, NODE_ROWS - 1, nearest & (LANES - 1))
                mask ^= 1 << (nearest & (LANES - 1))
                bottom = top
                while mask != 0:
                    other = lowest_lane(mask)
                    mask &= mask - 1
                    slot = int(top)
                    while not any_hit and slot > bottom and stack[slot - 1][0] < keys[other]:
                        stack[slot] = stack[slot - 1]
                        slot -= 1
                    stack[slot] = wp.vec2i(keys[other], int_at(node, NODE_ROWS - 1, other))
                    top += 1
                continue
        else:
            leaf = leaf_address(tree.leaves, ~child)
            pierced = pierced_lanes(leaf, shear)
            while pierced != 0:
                candidate = lowest_lane(pierced)
                pierced &= pierced - 1
                z, uv = locate_hit(leaf, candidate, shear)
                t = z / signed_rate
                if t > ZERO and t < distance:
                    face = int_at(leaf, LEAF_ROWS - 1, candidate)
                    distance = t
                    barycentrics = uv
                    limit = wp.abs(z)
                    if any_hit:
                        return face, distance, barycentrics

        cutoff = sort_key(limit) | (LANES - 1)
        while top > 0 and stack[top - 1][0] > cutoff:
            top -= 1
        if top == 0:
            break
        top -= 1
        child = stack[top][1]
    return face, distance, barycentrics


@wp.kernel
def cast_rays(
    first: int,
    tree: Tree,
    origins: wp.array[Vec3],
    directions: wp.array[Vec3],
    far: wp.array[Real],
    any_hit: bool,
    faces_out: wp.array[wp.int64],
    distances_out: wp.array[Real],
    barycentrics_out: wp.array[Vec2],
) -> None:
    """One thread per ray."""
    ray = first + wp.tid()
    face, distance, barycentrics = cast_ray(tree, origins[ray], directions[ray], far[ray], any_hit)
    faces_out[ray] = wp.int64(face)
    distances_out[ray] = distance
    barycentrics_out[ray] = barycentrics
