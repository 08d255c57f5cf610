"""Choosing without sorting. A program is one warp, and has one block of one sequence's logits.

Top-k and top-p each keep the scores from some *floor* up. A search finds a floor's bits, four in
each launch, by adding up what lies at or above each of the candidates. Of the tokens that are kept,
the one with the largest probability over its exponential noise wins, as in `torch.multinomial`.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..common.overlap import let_next_start, wait_for_earlier

DIGIT_BITS = tl.constexpr(4)
DIGITS = tl.constexpr(1 << DIGIT_BITS.value)
NO_TOKEN = tl.constexpr(-1)  # where the probabilities are no numbers
_LOWEST = tl.constexpr(-(2**31))
_ONE = tl.constexpr(2.0**36)  # sums are whole numbers, so that the order of adding means nothing


class Search(NamedTuple):
    """What one launch of a search leaves for the next."""

    sums: Tensor  # (sequences, DIGITS), at first 0. In place of digit 0, the sum to be reached
    floors: Tensor  # (sequences,): the floor without the digit that these sums decide


@triton.jit
def find_best(
    logits, temperature, noise, tops, by_count, by_mass, min_p, best, places, sums,
    SUMS: tl.constexpr, TOKENS: tl.constexpr, BLOCK: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    """Each block's best score and its place, or with noise, its winner among those kept.

    It also zeroes the SUMS that the searches after it have for each sequence.
    """
    wait_for_earlier(DEPENDENT_LAUNCH)
    let_next_start(DEPENDENT_LAUNCH)  # only now, since a search reads the logits before it waits
    sequence, token, scores = _scores(logits, temperature, TOKENS, BLOCK)
    if sums is not None:
        tl.store(sums + sequence * SUMS + tl.arange(0, SUMS), 0, _is_first_block(TOKENS, BLOCK))
    if noise is not None:
        drawn = tl.load(noise + sequence.to(tl.int64) * TOKENS + token, token < TOKENS, 1.0)
        top = _top(tops, sequence, TOKENS, BLOCK)
        floor = tl.maximum(_floor(by_count, sequence, 0), _floor(by_mass, sequence, 0))
        weights = tl.exp(scores - top)
        is_kept = (_key(scores) >= tl.minimum(floor, _key(top))) & (weights >= min_p)
        scores = tl.where(is_kept, weights / drawn, -1.0)
        scores = tl.where(tl.abs(top) < float("inf"), scores, float("-inf"))
    value = tl.max(scores)
    tl.store(best + tl.program_id(0), value)
    tl.store(places + tl.program_id(0), tl.min(tl.where(scores == value, token, TOKENS)))


@triton.jit(do_not_specialize=["shift", "count"])
def narrow_floor(
    logits, temperature, tops, by_count, last, shift, count, mass, found,
    TOKENS: tl.constexpr, BLOCK: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    """Try the digits at `shift`: for the best `count`, or with `tops`, for a share of the mass."""
    sequence, _, scores = _scores(logits, temperature, TOKENS, BLOCK)
    keys, is_first = _key(scores), _is_first_block(TOKENS, BLOCK)
    wait_for_earlier(DEPENDENT_LAUNCH)
    let_next_start(DEPENDENT_LAUNCH)
    floor, digits = _floor(last, sequence, shift + DIGIT_BITS), tl.arange(0, DIGITS)
    if tops is None:
        weights, goal = 1.0, tl.where(is_first, count, 0).to(tl.float32)  # padding is the lowest
    else:
        weights = tl.exp(scores - _top(tops, sequence, TOKENS, BLOCK))
        weights = tl.where(keys >= _floor(by_count, sequence, 0), weights, 0.0)
        goal = mass * tl.sum(weights)
    highest = floor + ((DIGITS - 1) << shift)
    sums = tl.where(digits == 0, goal, tl.sum(tl.where(keys >= highest, weights, 0.0)))
    # After the first digits, few blocks have a score among the candidates.
    if tl.max(((keys > floor) & (keys < highest) & (weights > 0)).to(tl.int32)) > 0:
        for digit in tl.static_range(1, DIGITS - 1):
            reached = tl.sum(tl.where(keys >= floor + (digit << shift), weights, 0.0))
            sums = tl.where(digits == digit, reached, sums)
    whole = (sums * _ONE).to(tl.int64)
    tl.atomic_add(found.sums + sequence * DIGITS + digits, whole, sums > 0, sem="relaxed")
    tl.store(found.floors + sequence, floor, is_first)


@triton.jit
def pick_token(
    best, places, tokens,
    SAMPLES: tl.constexpr, TOKENS: tl.constexpr, BLOCK: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    wait_for_earlier(DEPENDENT_LAUNCH)
    block, inside = _blocks_of(tl.program_id(0), TOKENS, BLOCK)
    values, found = tl.load(best + block, inside, float("-inf")), tl.load(places + block, inside)
    top = tl.max(values)
    token = tl.min(tl.where(inside & (values == top), found, TOKENS))
    if SAMPLES:
        token = tl.where(top >= 0, token, NO_TOKEN)
    tl.store(tokens + tl.program_id(0), token)


@triton.jit
def _scores(logits, temperature, TOKENS: tl.constexpr, BLOCK: tl.constexpr):
    """NaN counts as the largest, as in `torch.argmax`."""
    blocks: tl.constexpr = (TOKENS + BLOCK - 1) // BLOCK
    sequence = tl.program_id(0) // blocks
    token = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    scores = tl.load(logits + sequence.to(tl.int64) * TOKENS + token, token < TOKENS, float("-inf"))
    scores /= temperature
    return sequence, token, tl.where(scores == scores, scores, float("inf"))


@triton.jit
def _is_first_block(TOKENS: tl.constexpr, BLOCK: tl.constexpr):
    return tl.program_id(0) % tl.cdiv(TOKENS, BLOCK) == 0


@triton.jit
def _key(scores):
    """Integers in the scores' order, in which both zeros are one."""
    bits = scores.to(tl.int32, bitcast=True)
    return tl.where(bits < 0, _LOWEST - bits, bits)


@triton.jit
def _top(tops, sequence, TOKENS: tl.constexpr, BLOCK: tl.constexpr):
    block, inside = _blocks_of(sequence, TOKENS, BLOCK)
    return tl.max(tl.load(tops + block, inside, float("-inf")))


@triton.jit
def _floor(search, sequence, shift):
    """With the largest digit at `shift` whose sum reaches the goal. Without a search, the least."""
    floor = tl.full((), _LOWEST, tl.int32)
    if search is not None:
        digits, sums = tl.arange(0, DIGITS), search.sums + sequence * DIGITS
        digit = tl.max(tl.where(tl.load(sums + digits) >= tl.load(sums), digits, 0))
        floor = tl.load(search.floors + sequence) + (digit << shift)
    return floor


@triton.jit
def _blocks_of(sequence, TOKENS: tl.constexpr, BLOCK: tl.constexpr):
    blocks: tl.constexpr = (TOKENS + BLOCK - 1) // BLOCK
    block = tl.arange(0, triton.next_power_of_2(blocks))
    return sequence * blocks + block, block < blocks
