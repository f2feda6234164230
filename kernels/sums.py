"""Where the gradients of a scene are summed, end to end. The CPU has no atomics, so its lanes never share a number.

Each lane has a copy of the small tensors' sums. The large ones exist once: a lone lane, which a GPU is, adds to them
directly. Several lanes note what they owe instead, and a second launch, in which each number has one owner, adds that.
"""

import warp as wp

from .flights import Segment
from .precision import Real, Vec3
from .textures import Taps

wp.set_module_options({"enable_backward": False})

COPIED = 2**17  # The large tensors' gradients begin here.
TERMS, CROSSINGS, LATEST = 0, 1, 2  # A lane's tallies: how many of both it has noted, and each owner's latest term
RUN_BITS = 6  # An owner has runs of so many bits of numbers.


@wp.struct
class Term:
    start: int
    step: int
    amount: Vec3
    previous: int  # The lane's term before this one for the same owner. Terms count from one.


@wp.struct
class Crossing:
    """What a segment owes a volume's grid: for its optical depth, and for the density in one interval (or -1)."""

    ray: Segment
    volume: int
    d_depth: Real
    interval: int
    d_density: Real


@wp.struct
class Sums:
    lane: int
    copies: wp.array2d[wp.float64]  # In single precision, a sum of millions of small terms would stall.
    shared: wp.array[wp.float64]
    brief: wp.array[Real]  # In place of `shared`, if there are few terms
    owners: int  # Zero if nothing is noted
    tallies: wp.array2d[int]
    terms: wp.array2d[Term]
    crossings: wp.array2d[Crossing]


@wp.func
def is_noted(sums: Sums, start: int) -> bool:
    return start >= COPIED and sums.owners > 0


@wp.func
def add_now(index: int, amount: Real, sums_out: Sums) -> None:
    if index < COPIED:
        wp.atomic_add(sums_out.copies, sums_out.lane, index, wp.float64(amount))
    elif sums_out.brief.shape[0] > 0:
        wp.atomic_add(sums_out.brief, index - COPIED, amount)
    else:
        wp.atomic_add(sums_out.shared, index - COPIED, wp.float64(amount))


@wp.func
def add_term(term: Term, sums_out: Sums) -> None:
    for channel in range(3):
        add_now(term.start + channel * term.step, term.amount[channel], sums_out)


@wp.func
def add_vector(start: int, step: int, amount: Vec3, sums_out: Sums) -> None:
    """To three numbers that are `step` apart. Vectors with different starts must not overlap."""
    if is_noted(sums_out, start):
        lane = sums_out.lane
        column = LATEST + (start >> RUN_BITS) % sums_out.owners
        count = sums_out.tallies[lane, TERMS]
        sums_out.terms[lane, count] = Term(start, step, amount, sums_out.tallies[lane, column])
        sums_out.tallies[lane, TERMS] = count + 1
        sums_out.tallies[lane, column] = count + 1
    else:
        add_term(Term(start, step, amount, 0), sums_out)


@wp.func
def add_taps(start: int, channels: int, taps: Taps, amount: Vec3, sums_out: Sums) -> None:
    """The adjoint of `fetch`."""
    for tap in range(4):
        add_vector(start + taps.rows[tap] * channels, channels // 3, amount * taps.weights[tap], sums_out)


@wp.func
def note_crossing(crossing: Crossing, sums_out: Sums) -> None:
    count = sums_out.tallies[sums_out.lane, CROSSINGS]
    sums_out.crossings[sums_out.lane, count] = crossing
    sums_out.tallies[sums_out.lane, CROSSINGS] = count + 1


@wp.kernel
def settle_terms(first: int, sums_out: Sums) -> None:
    owner = first + wp.tid()
    for lane in range(sums_out.tallies.shape[0]):
        latest = sums_out.tallies[lane, LATEST + owner]
        while latest > 0:
            term = sums_out.terms[lane, latest - 1]
            add_term(term, sums_out)
            latest = term.previous
