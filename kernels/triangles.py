"""Rays against a triangle mesh, through a bounding volume hierarchy with eight children a node.

Nodes and leaves are rows of eight lanes. A loop over the lanes has no branches and carries nothing from lane to lane,
so on the CPU it becomes one pass of vector instructions. Such loops are written with `while`, because Warp would
unroll a `range`, and the compiler does not put unrolled lanes together again. For the same reason a kernel that
calls `cast_ray` should keep Warp's default optimisation level: level 3 unrolls them, and is 40% slower.
"""

from typing import TypeAlias

import warp as wp

from .fast import least, most
from .precision import ONE, ZERO, Real, Vec2, Vec3

wp.set_module_options({"enable_backward": False})

LANES = 8
NODE_ROWS = 7  # Low and high x, y and z of the children's boxes; then the children
LEAF_ROWS = 10  # x, y and z of the first, second and third corners; then the faces
MAX_DEPTH = 16  # Nodes on the way from the root to a leaf
STACK_SIZE = LANES * MAX_DEPTH  # A power of two. A node leaves at most seven entries behind.
ROW_BYTES = LANES * wp.types.type_size_in_bytes(Real)
EPSILON = 2.0**-23 if Real is wp.float32 else 2.0**-52
SLACK = Real(1.0 + 8.0 * EPSILON)  # Covers the rounding of a box's distances and of the shear.
NO_LANES = wp.uint64(0)

Row: TypeAlias = wp.types.vector(LANES, Real)  # type: ignore[valid-type]
Keys: TypeAlias = wp.types.vector(LANES, wp.int32)  # type: ignore[valid-type]
# Read as one uint64, this is a mask that needs no reduction over the lanes.
Flags: TypeAlias = wp.types.vector(LANES, wp.uint8)  # type: ignore[valid-type]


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
    sign: Real  # Of the direction along the last axis


@wp.struct
class Crossings:
    """Where a ray meets the triangles of a leaf. The rows are yet to be divided by u + v + w, and w is corner 0's."""

    mask: wp.uint64
    u: Row
    v: Row
    w: Row
    depth: Row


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
def gap(a: Real, b: Real) -> Real:
    return most(a, b) - least(a, b)


@wp.func
def lowest_lane(mask: wp.uint64) -> int:
    """The `&` shows the compiler that the result is not negative, which spares Warp's wrapping of indices."""
    return (wp.bit_count(~mask & (mask - wp.uint64(1))) >> 3) & (LANES - 1)


@wp.func
def without_lowest(mask: wp.uint64) -> wp.uint64:
    return mask & (mask - wp.uint64(1))


@wp.func
def slot(index: int) -> int:
    """Changes no index of the stack, but shows the compiler that it is not negative."""
    return index & (STACK_SIZE - 1)


@wp.func
def sign_bit(x: Real) -> int:
    return int(wp.cast(wp.float32(x), wp.int32) < 0)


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
def cross_leaf(leaf: wp.uint64, shear: Shear) -> Crossings:
    """Test a ray against eight triangles, edges and corners included (Woop, Benthin and Wald 2013).

    The two products of an edge function are ordered before they are subtracted. A fused multiply-add would round only
    one of them, and two triangles could then both disown the edge that they share.
    """
    flags = Flags()
    u = Row()
    v = Row()
    w = Row()
    depth = Row()
    lane = int(0)
    while lane < LANES:
        a = sheared_corner(leaf, 0, lane, shear)
        b = sheared_corner(leaf, 1, lane, shear)
        c = sheared_corner(leaf, 2, lane, shear)
        p = Vec3(b[0] * c[1], c[0] * a[1], a[0] * b[1])
        q = Vec3(b[1] * c[0], c[1] * a[0], a[1] * b[0])
        front = int(p[0] >= q[0]) & int(p[1] >= q[1]) & int(p[2] >= q[2])
        back = int(p[0] <= q[0]) & int(p[1] <= q[1]) & int(p[2] <= q[2])
        w[lane] = gap(p[0], q[0])
        u[lane] = gap(p[1], q[1])
        v[lane] = gap(p[2], q[2])
        depth[lane] = (w[lane] * a[2] + u[lane] * b[2] + v[lane] * c[2]) * shear.sign
        flags[lane] = wp.uint8((front | back) & int(depth[lane] > ZERO))
        lane += 1
    return Crossings(wp.cast(flags, wp.uint64), u, v, w, depth)


@wp.func
def passes_beside(leaf: wp.uint64, lane: int, shear: Shear) -> bool:
    """Whether a ray misses a triangle's sheared bounds. Seen edge-on, its edge functions can vanish all the same."""
    a = sheared_corner(leaf, 0, lane, shear)
    b = sheared_corner(leaf, 1, lane, shear)
    c = sheared_corner(leaf, 2, lane, shear)
    low = wp.min(wp.min(a, b), c)
    high = wp.max(wp.max(a, b), c)
    return low[0] > ZERO or low[1] > ZERO or high[0] < ZERO or high[1] < ZERO


@wp.func
def enter_boxes(node: wp.uint64, start: Vec3, slowness: Vec3, rows: wp.vec3i, limit: Real) -> tuple[wp.uint64, Keys]:
    """The mask of the children that a ray enters before `limit`, and keys of the depths at which it does.

    `rows` are those of the walls that the ray meets first. A ray that runs within a wall gives NaN, which is skipped.
    """
    flags = Flags()
    keys = Keys()
    lane = int(0)
    while lane < LANES:
        enter = Real(0.0)
        leave = Real(limit)
        for axis in range(3):
            enter = most((real_at(node, rows[axis], lane) - start[axis]) * slowness[axis], enter)
            leave = least((real_at(node, rows[axis] ^ 1, lane) - start[axis]) * (slowness[axis] * SLACK), leave)
        keys[lane] = sort_key(enter)
        flags[lane] = wp.uint8(int(enter <= leave))
        lane += 1
    return wp.cast(flags, wp.uint64), keys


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
    longest = most(size[0], most(size[1], size[2]))
    start = origin * tree.scale
    # A product with zero is NaN unless the factor is finite. On the CPU, `wp.isfinite` is a call into a library.
    poison = start * ZERO + direction * ZERO
    if not (poison[0] + poison[1] + poison[2] + longest > ZERO and far > ZERO):
        return face, distance, barycentrics

    z = wp.where(size[0] == longest, 0, wp.where(size[1] == longest, 1, 2))
    x = wp.where(z == 2, 0, z + 1)
    y = 3 - x - z
    slope = Vec2(direction[x], direction[y]) / direction[z]
    shear = Shear(wp.vec3i(x, y, z), Vec3(start[x], start[y], start[z]), slope, wp.copysign(ONE, direction[z]))
    # Depths run along the ray's main axis in the tree's units, so they do not depend on the length of `direction`.
    slowness = wp.cw_div(Vec3(longest), direction)
    rows = wp.vec3i(sign_bit(direction[0]), 2 + sign_bit(direction[1]), 4 + sign_bit(direction[2]))
    depth_per_distance = longest * tree.scale
    limit = far * depth_per_distance * SLACK

    # Entries are a key and a child. Through the second view the compiler knows the stack's address and stride.
    storage = wp.empty(shape=STACK_SIZE, dtype=wp.vec2i)
    stack = wp.array(ptr=storage.ptr, shape=(STACK_SIZE,), dtype=wp.vec2i)
    top = int(0)
    child = int(0)
    while True:
        if child >= 0:
            node = node_address(tree.nodes, child)
            mask, keys = enter_boxes(node, start, slowness, rows, limit)
            if mask != NO_LANES:
                # Go on with the nearest child, and stack the others by falling depth.
                child = int_at(node, NODE_ROWS - 1, lowest_lane(mask))
                key = keys[lowest_lane(mask)]
                mask = without_lowest(mask)
                bottom = top
                while mask != NO_LANES:
                    other = int_at(node, NODE_ROWS - 1, lowest_lane(mask))
                    other_key = keys[lowest_lane(mask)]
                    mask = without_lowest(mask)
                    entry = wp.vec2i(wp.max(other_key, key), wp.where(other_key < key, child, other))
                    child = wp.where(other_key < key, other, child)
                    key = wp.min(other_key, key)
                    place = int(top)
                    while not any_hit and place > bottom and stack[slot(place - 1)][0] < entry[0]:
                        stack[slot(place)] = stack[slot(place - 1)]
                        place -= 1
                    stack[slot(place)] = entry
                    top += 1
                continue
        else:
            leaf = leaf_address(tree.leaves, ~child)
            crossings = cross_leaf(leaf, shear)
            crossed = crossings.mask
            while crossed != NO_LANES:
                lane = lowest_lane(crossed)
                crossed = without_lowest(crossed)
                u = crossings.u[lane]
                v = crossings.v[lane]
                w = crossings.w[lane]
                if least(least(u, v), w) == ZERO and passes_beside(leaf, lane, shear):
                    continue
                depth = crossings.depth[lane] / (u + v + w)
                t = depth / depth_per_distance
                if t > ZERO and t < distance:
                    face = int_at(leaf, LEAF_ROWS - 1, lane)
                    distance = t
                    barycentrics = Vec2(u, v) / (u + v + w)
                    limit = depth
                    if any_hit:
                        return face, distance, barycentrics

        while top > 0 and stack[slot(top - 1)][0] > sort_key(limit):
            top -= 1
        if top == 0:
            break
        top -= 1
        child = stack[slot(top)][1]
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
