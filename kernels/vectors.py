"""What lets the CPU's compiler turn a loop over a row into vector instructions.

It must be a `while` loop, or Warp's own loop over the threads. It must index `dense` arrays by its counter alone, read
and write vectors by `get` and `put`, and call nothing in the maths library but the square root. To learn why a loop
stays scalar, add -Rpass-analysis=loop-vectorize to the module's `cpu_compiler_flags`.
"""

from typing import Any

import warp as wp

from .fast import FUSED, SINGLE, least, most
from .precision import ONE, TWO, Real, Vec3

wp.set_module_options({"enable_backward": False})

REAL_BYTES = wp.types.type_size_in_bytes(Real)
# Module options for loops that also sum over the row. Each lane then keeps a sum of its own. They do not suit a loop
# over the threads, whose last few items would be rounded differently, wherever the launch is split.
REORDERED = FUSED | {"cpu_compiler_flags": f"{FUSED['cpu_compiler_flags']} -mreassociate -fno-signed-zeros"}


@wp.func
def dense(row: wp.array[Any], width: int = 1, first: int = 0) -> wp.array[Real]:
    """The numbers of a row's vectors of this width, from the `first` on. The caller ensures that they are adjacent."""
    skipped = wp.uint64(first) * wp.uint64(width * REAL_BYTES)
    return wp.array(ptr=row.ptr + skipped, shape=((row.shape[0] - first) * width,), dtype=Real)


@wp.func
def get(numbers: wp.array[Real], j: int) -> Vec3:
    return Vec3(numbers[3 * j], numbers[3 * j + 1], numbers[3 * j + 2])


@wp.func
def put(numbers: wp.array[Real], j: int, vector: Vec3) -> None:
    for axis in range(3):
        numbers[3 * j + axis] = vector[axis]


@wp.func
def decay(x: Real) -> Real:
    """exp(-x). In single precision it is good to (2 + |x|) 1e-7, and zero where the result would be subnormal."""
    if wp.static(not SINGLE):
        return wp.exp(-x)
    power = least(Real(128.0), most(Real(-127.0), x * Real(-1.442695041)))
    whole = wp.rint(power)
    f = power - whole
    s = f * f
    high = Real(9.618437357e-3) + f * Real(1.33988744e-3) + s * Real(1.535336188e-4)
    tail = f * Real(6.931472029e-1) + s * (Real(2.402264791e-1) + f * Real(5.550332471e-2) + s * high)
    return (ONE + tail) * Real(wp.cast((int(most(whole, Real(-127.0))) + 127) << 23, wp.float32))


@wp.func
def logarithm(x: Real) -> Real:
    """Of a positive, normal number. In single precision it is the series of atanh, good to about 2e-7."""
    if wp.static(not SINGLE):
        return wp.log(x)
    bits = wp.cast(wp.float32(x), wp.int32)
    whole = (bits - 0x3F3504F3) >> 23  # Leaves a mantissa between √½ and √2.
    mantissa = Real(wp.cast(bits - (whole << 23), wp.float32))
    z = (mantissa - ONE) / (mantissa + ONE)
    s = z * z
    series = ONE + s * (Real(0.3333333333) + s * (Real(0.2) + s * (Real(0.1428571429) + s * Real(0.1111111111))))
    return TWO * z * series + Real(whole) * Real(0.6931471806)
