"""Building the hierarchy that `triangles` traverses, top down with the binned surface area heuristic (Wald 2007)."""

from typing import TypeAlias

import warp as wp

from .fast import least
from .precision import Real, Vec3
from .triangles import (
    EPSILON,
    LANES,
    LEAF_ROWS,
    MAX_DEPTH,
    NODE_ROWS,
    ROW_BYTES,
    STACK_SIZE,
    leaf_address,
    node_address,
)

wp.set_module_options({"enable_backward": False})

BINS = 32

# The low corner and the negated high corner, so that a union is one minimum.
Box: TypeAlias = wp.types.vector(6, Real)  # type: ignore[valid-type]


@wp.struct
class Run:
    """Consecutive triangles of the order being built."""

    begin: int
    end: int
    box: Box
    centres: Box  # Bounds the boxes' centres, doubled.


@wp.struct
class Task:
    run: Run
    node: int
    depth: int


@wp.func
def empty_box() -> Box:
    return Box(Real(wp.inf))


@wp.func
def point_box(p: Vec3) -> Box:
    return Box(p[0], p[1], p[2], -p[0], -p[1], -p[2])


@wp.func
def union(a: Box, b: Box) -> Box:
    both = Box()
    for side in range(6):
        both[side] = least(a[side], b[side])
    return both


@wp.func
def low_corner(box: Box) -> Vec3:
    return Vec3(box[0], box[1], box[2])


@wp.func
def extent(box: Box) -> Vec3:
    return -Vec3(box[3], box[4], box[5]) - low_corner(box)


@wp.func
def doubled_centre(box: Box) -> Vec3:
    return low_corner(box) - Vec3(box[3], box[4], box[5])


@wp.func
def half_area(box: Box) -> Real:
    size = extent(box)
    return size[0] * (size[1] + size[2]) + size[1] * size[2]


@wp.func
def cost(box: Box, count: int) -> Real:
    """A leaf takes the same time however many of its lanes are in use."""
    return half_area(box) * Real((count + LANES - 1) // LANES)


@wp.func
def measure(boxes: wp.array[Box], begin: int, end: int) -> Run:
    box = empty_box()
    centres = empty_box()
    for i in range(begin, end):
        box = union(box, boxes[i])
        centres = union(centres, point_box(doubled_centre(boxes[i])))
    return Run(begin, end, box, centres)


@wp.func
def bin_of(box: Box, low: Vec3, size: Vec3, axis: int) -> int:
    """An axis without extent gives NaN, and so the last bin."""
    return int(least((doubled_centre(box)[axis] - low[axis]) / size[axis] * Real(BINS), Real(BINS - 1)))


@wp.func
def partition(boxes: wp.array[Box], order: wp.array[int], run: Run) -> int:
    """Reorder a run about its cheapest plane, and return where the second part begins. Neither part is empty."""
    low = low_corner(run.centres)
    size = extent(run.centres)
    bounds = wp.empty(shape=(3, BINS), dtype=Box)
    counts = wp.zeros(shape=(3, BINS), dtype=int)
    for axis in range(3):
        for b in range(BINS):
            bounds[axis, b] = empty_box()
    for i in range(run.begin, run.end):
        box = boxes[i]
        for axis in range(3):
            b = bin_of(box, low, size, axis)
            bounds[axis, b] = union(bounds[axis, b], box)
            counts[axis, b] = counts[axis, b] + 1

    cost_above = wp.empty(shape=BINS, dtype=Real)
    best = Real(wp.inf)
    best_axis = int(-1)
    best_bin = int(0)
    for axis in range(3):
        swept = empty_box()
        count = int(0)
        for b in range(BINS - 1, 0, -1):
            swept = union(swept, bounds[axis, b])
            count += counts[axis, b]
            cost_above[b] = cost(swept, count)
        swept = empty_box()
        count = int(0)
        for b in range(1, BINS):
            swept = union(swept, bounds[axis, b - 1])
            count += counts[axis, b - 1]
            total = cost(swept, count) + cost_above[b]
            if count > 0 and count < run.end - run.begin and total < best:
                best = total
                best_axis = axis
                best_bin = b
    if best_axis < 0:
        return (run.begin + run.end) // 2

    # Swapping every time costs less than a branch that cannot be predicted.
    middle = int(run.begin)
    for i in range(run.begin, run.end):
        box = boxes[i]
        face = order[i]
        boxes[i] = boxes[middle]
        order[i] = order[middle]
        boxes[middle] = box
        order[middle] = face
        middle += int(bin_of(box, low, size, best_axis) < best_bin)
    return middle


@wp.func
def store_real(address: wp.uint64, row: int, lane: int, value: Real) -> None:
    lanes = wp.array(ptr=address + wp.uint64(row * ROW_BYTES), shape=(LANES,), dtype=Real)
    lanes[lane] = value


@wp.func
def store_int(address: wp.uint64, row: int, lane: int, value: int) -> None:
    lanes = wp.array(ptr=address + wp.uint64(row * ROW_BYTES), shape=(LANES,), dtype=wp.int32)
    lanes[lane] = value


@wp.kernel
def bound_faces(first: int, vertices: wp.array[Vec3], faces: wp.array[wp.vec3i], boxes_out: wp.array[Box]) -> None:
    """One thread per face. The padding covers how far the rounding of the ray's shear can move the triangle."""
    face = first + wp.tid()
    box = empty_box()
    for corner in range(3):
        box = union(box, point_box(vertices[faces[face][corner]]))
    boxes_out[face] = box - (Box(Real(4.0) * wp.max(extent(box))) + wp.abs(box)) * Real(EPSILON)


@wp.kernel
def build_nodes(
    first: int,
    boxes: wp.array[Box],
    order: wp.array[int],
    nodes_out: wp.array[Real],
    runs_out: wp.array[wp.vec2i],
    totals_out: wp.array[int],
) -> None:
    """Sort `boxes` and `order` into leaves, and give the nodes, each leaf's run and the number of both. One thread."""
    tasks = wp.empty(shape=STACK_SIZE, dtype=Task)
    runs = wp.empty(shape=LANES, dtype=Run)
    tasks[0] = Task(measure(boxes, 0, boxes.shape[0]), 0, 1)
    pending = int(1)
    nodes = int(1)
    leaves = int(0)
    while pending > 0:
        pending -= 1
        task = tasks[pending]
        # The heuristic may leave nearly everything in one child. Where that child could not be finished within
        # MAX_DEPTH, the run is cut into equal parts instead.
        child_capacity = LANES << wp.min(3 * (MAX_DEPTH - task.depth), 27)
        evenly = task.run.end - task.run.begin > child_capacity
        runs[0] = task.run
        used = int(1)
        while used < LANES:
            chosen = int(-1)
            largest = Real(-1.0)
            for lane in range(used):
                count = runs[lane].end - runs[lane].begin
                size = wp.where(evenly, Real(count), half_area(runs[lane].box))
                if count > LANES and size > largest:
                    chosen = lane
                    largest = size
            if chosen < 0:
                break
            run = runs[chosen]
            middle = (run.begin + run.end) // 2
            if not evenly:
                middle = partition(boxes, order, run)
            runs[chosen] = measure(boxes, run.begin, middle)
            runs[used] = measure(boxes, middle, run.end)
            used += 1

        node = node_address(nodes_out, task.node)
        for lane in range(LANES):
            box = empty_box()
            child = int(0)
            if lane < used:
                part = runs[lane]
                box = part.box
                if part.end - part.begin > LANES:
                    child = nodes
                    tasks[pending] = Task(part, nodes, task.depth + 1)
                    pending += 1
                    nodes += 1
                else:
                    child = ~leaves
                    runs_out[leaves] = wp.vec2i(part.begin, part.end)
                    leaves += 1
            for axis in range(3):
                store_real(node, 2 * axis, lane, box[axis])
                store_real(node, 2 * axis + 1, lane, -box[3 + axis])
            store_int(node, NODE_ROWS - 1, lane, child)
    totals_out[0] = nodes
    totals_out[1] = leaves


@wp.kernel
def fill_leaves(
    first: int,
    vertices: wp.array[Vec3],
    faces: wp.array[wp.vec3i],
    order: wp.array[int],
    runs: wp.array[wp.vec2i],
    leaves_out: wp.array[Real],
) -> None:
    """One thread per lane of each leaf."""
    i, lane = wp.tid()
    run = runs[first + i]
    leaf = leaf_address(leaves_out, first + i)
    face = int(-1)
    if run[0] + lane < run[1]:
        face = order[run[0] + lane]
    for corner in range(3):
        point = Vec3(Real(wp.nan))
        if face >= 0:
            point = vertices[faces[face][corner]]
        for axis in range(3):
            store_real(leaf, 3 * corner + axis, lane, point[axis])
    store_int(leaf, LEAF_ROWS - 1, lane, face)
