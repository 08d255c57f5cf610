"""A head as one or two *spans* of lanes, each a power of 2 long.

Padded to 64 lanes, a head of 72 would leave nearly half of the threads idle. So if a tiling's
`block_dim` is less than its `head_dim`, a second span takes the remaining lanes.
"""

import triton
import triton.language as tl

from ...common.arithmetic import widen
from ...common.integers import next_power_of_2
from ...runtime.hardware import Hardware
from .lanes import load_angles, load_lanes, rotate_lanes, store_lanes

# Two spans fit these exactly, and the second still has a lane for each thread.
_CUT_SIZES = {first + first // share for first in (64, 128) for share in (2, 4, 8)}
# For each multiprocessor. A smaller call has threads to spare, and a cut adds 0.1 to 0.3 µs.
_LEAST_CUT_ROWS = 256


def block_dim_for(
    rows: int, head_dim: int, itemsize: int, interleaved: bool, hardware: Hardware
) -> int:
    """Count the channels of the first span. `rows` counts the heads of all tokens."""
    is_large = rows >= _LEAST_CUT_ROWS * hardware.multiprocessors
    is_cut = is_large and head_dim in _CUT_SIZES and itemsize == 2 and not interleaved
    return next_power_of_2(head_dim) // (2 if is_cut else 1)


@triton.constexpr_function
def span_dim(span, head_dim, block_dim):
    return head_dim - block_dim if span else block_dim


@triton.jit
def load_spans(start, step, mask, ROTATED: tl.constexpr, TILING: tl.constexpr):
    spans = ()
    for SPAN in tl.static_range(1 + (TILING.head_dim > TILING.block_dim)):
        spans += (
            load_lanes(
                start, step, mask, TILING.head_dim, ROTATED,
                span_dim(SPAN, TILING.head_dim, TILING.block_dim), TILING.interleaved,
                SPAN * TILING.block_dim // 2,
            ),
        )  # fmt: skip
    return spans


@triton.jit
def load_angles_of_spans(tables, index, mask, TILING: tl.constexpr):
    spans = ()
    for SPAN in tl.static_range(1 + (TILING.head_dim > TILING.block_dim)):
        spans += (
            load_angles(
                tables, index, mask, TILING.rotated,
                span_dim(SPAN, TILING.head_dim, TILING.block_dim), SPAN * TILING.block_dim // 2,
            ),
        )  # fmt: skip
    return spans


@triton.jit
def rotate_span(first, second, angles, SPAN: tl.constexpr, TILING: tl.constexpr):
    cosine, sine = angles[SPAN]
    FIRST: tl.constexpr = SPAN * TILING.block_dim // 2
    return rotate_lanes(first, second, cosine, sine, TILING.head_dim, TILING.rotated, FIRST)


@triton.jit
def store_span(
    start, first, second, mask, SPAN: tl.constexpr, ROTATED: tl.constexpr, TILING: tl.constexpr
):
    store_lanes(
        start, first, second, mask, TILING.head_dim, ROTATED, 2 * first.shape[1],
        TILING.interleaved, SPAN * TILING.block_dim // 2,
    )  # fmt: skip


@triton.jit
def sums_of_products(spans, others):
    """For each row, over all of its channels. Each span gets its own copy."""
    sums = ()
    for SPAN in tl.static_range(len(spans)):
        a, b = spans[SPAN]
        sums += (tl.sum(a * others[SPAN][0] + b * others[SPAN][1], 1, keep_dims=True),)
    if len(spans) > 1:
        sums = sums[0] + _handed_over(sums[1]), sums[1] + _handed_over(sums[0])
    return sums


@triton.jit
def _handed_over(column):
    """Through a gather, or Triton would move one span's channels into the other's threads."""
    return tl.gather(tl.ravel(column), tl.arange(0, column.shape[0]), 0)[:, None]


@triton.jit
def widen_spans(spans):
    wide = ()
    for SPAN in tl.static_range(len(spans)):
        wide += ((widen(spans[SPAN][0]), widen(spans[SPAN][1])),)
    return wide
