"""A softmax in progress, and how it is stored: as a partial state, or as the result.

`lanes` is as in `keys`.

A workspace of fp16 holds each row's weighted values over a scale. Its statistics are still fp32.
"""

import triton
import triton.language as tl

from ...common.rows import row_start, unsigned
from .keys import or_range
from .queries import head_and_query, index_of, lse_pointers

# A row's top, total and scale fill one 32-byte sector of the workspace. Written as part of a
# sector, they made a call 0.5 to 0.7 µs slower on an H100.
STATISTICS = tl.constexpr(8)
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def exp(x):
    """`tl.exp` takes three more instructions, to keep results below 2⁻¹²⁶ from becoming 0."""
    return tl.exp2(x * LOG2_E)


@triton.jit
def finite_top(top):
    """What to subtract from scores. With no key yet, −inf minus −inf would be NaN."""
    return tl.where(top == float("-inf"), 0.0, top)


@triton.jit
def weigh(top, scores, BINARY: tl.constexpr = False):
    """The top with these scores, their weights, and what earlier sums must shrink by."""
    new_top = tl.maximum(top, tl.max(scores, 1))
    weights = _power(scores - finite_top(new_top)[:, None], BINARY)
    return new_top, weights, _power(top - finite_top(new_top), BINARY)


@triton.jit
def _power(exponent, BINARY: tl.constexpr):
    return tl.exp2(exponent) if BINARY else exp(exponent)


@triton.jit
def partial_pointers(partials, slot, row, TILING: tl.constexpr):
    """Point to each row's weighted values in one slot of the workspace, and its statistics."""
    start = partials.to(tl.pointer_type(tl.float32)) + unsigned(slot) * TILING.slot_values
    values = (start + TILING.rows * STATISTICS).to(partials.dtype)
    return values + row * TILING.head_dim, start + row * STATISTICS


@triton.jit
def store_partial(partials, slot, place, state, TILING: tl.constexpr, lanes=None, word_lanes=None):
    row, is_row, first_channel = place
    top, total, weighted = state
    values, statistics = partial_pointers(partials, slot, row, TILING)
    channel = first_channel + or_range(lanes, weighted.shape[1])[None, :]
    word = or_range(word_lanes, STATISTICS)[None, :]
    words = tl.where(word == 0, top[:, None], total[:, None])
    if partials.dtype.element_ty == tl.float16:
        tl.static_assert(TILING.channel_blocks == 1, "a row has one scale")
        scale = _scale_into_fp16(weighted)[:, None]
        weighted, words = weighted * (1 / scale), tl.where(word == 2, scale, words)
    tl.store(values[:, None] + channel, weighted, is_row[:, None] & (channel < TILING.head_dim))
    tl.store(statistics[:, None] + word, words, is_row[:, None] & (first_channel == 0))


@triton.jit
def _scale_into_fp16(weighted):
    """Makes each row's largest finite value 2¹⁵."""
    sizes = tl.fma(weighted, 0.0, tl.abs(weighted))  # infinity becomes NaN, which `max` passes over
    return tl.maximum(tl.max(sizes, 1), 2.0**-100) * 2.0**-15


@triton.jit
def load_sinks(sinks, place, TILING: tl.constexpr):
    """Apart from `store_result`, so that nothing waits for them at the end."""
    row, is_row, _ = place
    if sinks is None:
        sink = 0.0
    else:
        sink = tl.load(sinks + head_and_query(row, TILING)[0], is_row, other=0.0).to(tl.float32)
    return sink


@triton.jit
def store_result(results, sequence, place, state, sink, TILING: tl.constexpr, lanes=None):
    """The only place where a sink counts, so it counts once however the keys were split."""
    out, lse, sinks = results
    row, is_row, first_channel = place
    top, total, weighted = state
    shrink = 1.0
    if sinks is not None:
        sink_is_top = sink > top
        # Only the smaller of the two is raised, so neither can overflow.
        smaller = exp(
            tl.minimum(sink, top, tl.PropagateNan.ALL) - finite_top(tl.maximum(sink, top))
        )
        shrink = tl.where(sink_is_top, smaller, 1.0)
        total = total * shrink + tl.where(sink_is_top, 1.0, smaller)
        top = tl.maximum(sink, top)
    total = tl.where(total == 0, 1.0, total)  # with no key, o is 0 and lse is the top, −inf

    channel = first_channel + or_range(lanes, weighted.shape[1])[None, :]
    start = row_start(out, index_of(sequence, row, TILING))
    inside = is_row[:, None] & (channel < TILING.head_dim)
    tl.store(start[:, None] + channel, weighted * (shrink / total)[:, None], inside)
    tl.store(
        lse_pointers(lse, sequence, row, TILING), top + tl.log(total), is_row & (first_channel == 0)
    )
