"""Shuffled, Owen-scrambled Sobol points (Burley 2020), two dimensions at a time."""

from typing import TypeAlias

import warp as wp

from .precision import Real, Vec2

wp.set_module_options({"enable_backward": False})

U: TypeAlias = wp.uint32
MIXER = U(0x846CA68B)
GOLDEN = U(0x9E3779B9)


@wp.func
def mix_bits(x: U) -> U:
    x = (x ^ (x >> U(16))) * U(0x7FEB352D)
    x = (x ^ (x >> U(15))) * MIXER
    return x ^ (x >> U(16))


@wp.func
def swap_bits(x: U, mask: U, shift: int) -> U:
    return ((x & mask) << U(shift)) | ((x >> U(shift)) & mask)


@wp.func
def reverse_bits(x: U) -> U:
    x = swap_bits(swap_bits(swap_bits(x, U(0x55555555), 1), U(0x33333333), 2), U(0x0F0F0F0F), 4)
    return swap_bits(swap_bits(x, U(0x00FF00FF), 8), U(0x0000FFFF), 16)


@wp.func
def scramble(reversed_bits: U, seed: U) -> U:
    """Owen's scrambling of a number given with its bits reversed, by a Laine-Karras permutation."""
    x = reversed_bits ^ (reversed_bits * U(0x3D20ADEA))
    x = (x + seed) * ((seed >> U(16)) | U(1))
    x = x ^ (x * U(0x05526C56))
    return reverse_bits(x ^ (x * U(0x53A22864)))


@wp.func
def pascal(x: U) -> U:
    """Multiply by Pascal's triangle modulo 2, the generator matrix of Sobol's second dimension."""
    x = x ^ (x >> U(16))
    x = x ^ ((x >> U(8)) & U(0x00FF00FF))
    x = x ^ ((x >> U(4)) & U(0x0F0F0F0F))
    x = x ^ ((x >> U(2)) & U(0x33333333))
    return x ^ ((x >> U(1)) & U(0x55555555))


@wp.func
def to_unit(x: U) -> Real:
    return Real(int(x >> U(8))) / Real(16777216.0)


@wp.struct
class Dice:
    """One point of one sequence, in as many dimensions as are asked for."""

    key: U
    backwards: U  # The point's index, with its bits reversed


@wp.func
def make_dice(seed: U, stream: U, index: U) -> Dice:
    return Dice(mix_bits(mix_bits(seed) + stream), reverse_bits(index))


@wp.func
def roll(dice: Dice, pair: int) -> Vec2:
    key = mix_bits(dice.key + GOLDEN * U(pair + 1))
    shuffled = scramble(dice.backwards, key)
    return Vec2(
        to_unit(scramble(shuffled, mix_bits(key ^ U(0x68BC21EB)))),
        to_unit(scramble(pascal(shuffled), mix_bits(key ^ U(0x02E5BE93)))),
    )
