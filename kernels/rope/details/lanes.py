"""A head as *lanes*, each of which holds two channels that turn together.

Only the first ROTATED channels turn. The others are paired up in the same way, in the last lanes.
"""

import triton
import triton.language as tl
from torch import Tensor

from ...common.arithmetic import join_pairs, rotate, split_pairs, widen
from ...common.rows import row_start, rows_of


def channel_step(tensor: Tensor) -> int | None:
    """Give `load_lanes` the last dimension's stride, or `None` if that is dense."""
    return None if tensor.stride(-1) == 1 or tensor.shape[-1] < 2 else tensor.stride(-1)


def table_step(table: Tensor) -> int | None:
    """Like `channel_step`, but rows of 36 angles or the like must also be aligned to 8 bytes."""
    offsets = table.data_ptr(), *rows_of(table)[1:]
    is_unaligned = table.shape[-1] % 8 == 4 and any(offset % 8 for offset in offsets)
    return table.stride(-1) if is_unaligned else channel_step(table)


@triton.jit
def _lanes(FIRST: tl.constexpr, BLOCK_D: tl.constexpr, ROTATED: tl.constexpr):
    lane = tl.arange(FIRST, FIRST + BLOCK_D // 2)
    # If the halves' alignments differ, Triton would send one of them through shared memory.
    if ROTATED % 16 == 8:
        lane = tl.max_contiguous(tl.multiple_of(lane, 4), 4)
    return lane[None, :]


@triton.jit
def _halves(lane, HEAD_DIM: tl.constexpr, ROTATED: tl.constexpr):
    """Where a lane's two channels lie, counted from the lane's number."""
    if ROTATED == HEAD_DIM:
        first, second = 0, HEAD_DIM // 2
    else:
        # Not `where`, through which Triton 3.8 does not see that accesses can be wide.
        is_still = (lane >= ROTATED // 2).to(tl.int32)
        first = is_still * (ROTATED // 2)
        second = ROTATED // 2 + is_still * ((HEAD_DIM - ROTATED) // 2)
    return first, second


@triton.jit
def _stepped(channel, step):
    if step is not None:
        channel = channel.to(tl.int64) * step
    return channel


@triton.jit
def load_lanes(
    start, step, mask,
    HEAD_DIM: tl.constexpr, ROTATED: tl.constexpr, BLOCK_D: tl.constexpr, INTERLEAVED: tl.constexpr,
    FIRST: tl.constexpr = 0,
):  # fmt: skip
    """The first and the second channel of each lane from FIRST on, each (rows, BLOCK_D/2)."""
    if INTERLEAVED:
        channel = tl.arange(2 * FIRST, 2 * FIRST + BLOCK_D)[None, :]
        pairs = tl.load(start + _stepped(channel, step), mask & (channel < HEAD_DIM), 0.0)
        first, second = split_pairs(pairs)
    else:
        lane = _lanes(FIRST, BLOCK_D, ROTATED)
        mask &= lane < HEAD_DIM // 2
        if HEAD_DIM == ROTATED and step is None:
            first = tl.load(start + lane, mask, 0.0)
            second = tl.load(start + HEAD_DIM // 2 + lane, mask, 0.0)
        else:
            to_first, to_second = _halves(lane, HEAD_DIM, ROTATED)
            first = tl.load(start + _stepped(lane + to_first, step), mask, 0.0)
            second = tl.load(start + _stepped(lane + to_second, step), mask, 0.0)
    return first, second


@triton.jit
def store_lanes(
    start, first, second, mask,
    HEAD_DIM: tl.constexpr, ROTATED: tl.constexpr, BLOCK_D: tl.constexpr, INTERLEAVED: tl.constexpr,
    FIRST: tl.constexpr = 0,
):  # fmt: skip
    if INTERLEAVED:
        channel = tl.arange(2 * FIRST, 2 * FIRST + BLOCK_D)[None, :]
        tl.store(start + channel, join_pairs(first, second), mask & (channel < HEAD_DIM))
    else:
        lane = _lanes(FIRST, BLOCK_D, ROTATED)
        mask &= lane < HEAD_DIM // 2
        to_first, to_second = _halves(lane, HEAD_DIM, ROTATED)
        tl.store(start + to_first + lane, first, mask)
        tl.store(start + to_second + lane, second, mask)


@triton.jit
def _angles(table, step, index, lane, ROTATED: tl.constexpr):
    pointers = row_start(table, index) + _stepped(lane, step)
    if step is None and ROTATED % 16 == 8 and table[0].dtype.element_ty.primitive_bitwidth == 16:
        # `table_step` has made sure. Of an argument, Triton knows only an alignment of 16 bytes.
        pointers = tl.multiple_of(pointers, (2, 8))
    return pointers


@triton.jit
def load_angles(
    tables, index, mask, ROTATED: tl.constexpr, BLOCK_D: tl.constexpr, FIRST: tl.constexpr = 0
):
    """Load in fp32, with 0 where masked. Without `sin`, `cos` has cosines and sines in turn."""
    cos, sin = tables.cos, tables.sin
    if sin is None:
        cosine, sine = load_lanes(
            row_start(cos, index), None, mask, ROTATED, ROTATED, BLOCK_D, True, FIRST
        )
    else:
        lane = _lanes(FIRST, BLOCK_D, ROTATED)
        mask &= lane < ROTATED // 2
        cosine = tl.load(_angles(cos, tables.cos_step, index, lane, ROTATED), mask, 0.0)
        sine = tl.load(_angles(sin, tables.sin_step, index, lane, ROTATED), mask, 0.0)
    return widen(cosine), widen(sine)


@triton.jit
def offset_weight(weight, offset):
    weight = widen(weight)
    if offset is not None:
        weight += offset
    return weight


@triton.jit
def rotate_lanes(
    first, second, cosine, sine,
    HEAD_DIM: tl.constexpr, ROTATED: tl.constexpr, FIRST: tl.constexpr = 0,
):  # fmt: skip
    new_first, new_second = rotate(first, second, cosine, sine)
    if ROTATED < HEAD_DIM:
        # An angle of 0 would not do: an infinite channel would make its partner NaN.
        turns = tl.arange(FIRST, FIRST + first.shape[1])[None, :] < ROTATED // 2
        new_first = tl.where(turns, new_first, first)
        new_second = tl.where(turns, new_second, second)
    return new_first, new_second
