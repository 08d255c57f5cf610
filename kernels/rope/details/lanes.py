"""A head as *lanes*, each of which holds two channels that turn together.

Only the first ROTATED channels turn. The others are paired up in the same way, in the last lanes.
"""

import triton
import triton.language as tl
from torch import Tensor

from ...common.arithmetic import join_pairs, rotate, split_pairs, widen
from ...common.rows import row_start


def channel_step(tensor: Tensor) -> int | None:
    """Give `load_lanes` the last dimension's stride, or `None` if that is dense."""
    return None if tensor.stride(-1) == 1 or tensor.shape[-1] < 2 else tensor.stride(-1)


@triton.jit
def _in_aligned_runs(lane, ROTATED: tl.constexpr):
    """If the halves' alignments differ, Triton would send one of them through shared memory."""
    if ROTATED % 16 == 8:
        # Made anew, since a hint on a function's argument is lost.
        lane = tl.max_contiguous(tl.multiple_of(tl.arange(0, lane.shape[1]), 4), 4)[None, :]
    return lane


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
):  # fmt: skip
    """The first and the second channel of each lane, each (rows, BLOCK_D/2)."""
    if INTERLEAVED:
        channel = tl.arange(0, BLOCK_D)[None, :]
        pairs = tl.load(start + _stepped(channel, step), mask & (channel < HEAD_DIM), 0.0)
        first, second = split_pairs(pairs)
    else:
        lane = _in_aligned_runs(tl.arange(0, BLOCK_D // 2)[None, :], ROTATED)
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
):  # fmt: skip
    if INTERLEAVED:
        channel = tl.arange(0, BLOCK_D)[None, :]
        tl.store(start + channel, join_pairs(first, second), mask & (channel < HEAD_DIM))
    else:
        lane = _in_aligned_runs(tl.arange(0, BLOCK_D // 2)[None, :], ROTATED)
        mask &= lane < HEAD_DIM // 2
        to_first, to_second = _halves(lane, HEAD_DIM, ROTATED)
        tl.store(start + to_first + lane, first, mask)
        tl.store(start + to_second + lane, second, mask)


@triton.jit
def load_angles(tables, index, mask, ROTATED: tl.constexpr, BLOCK_D: tl.constexpr):
    """Load in fp32, with 0 where masked. Without `sin`, `cos` has cosines and sines in turn."""
    cos, sin = tables.cos, tables.sin
    if sin is None:
        cosine, sine = load_lanes(
            row_start(cos, index), None, mask, ROTATED, ROTATED, BLOCK_D, INTERLEAVED=True
        )
    else:
        lane = _in_aligned_runs(tl.arange(0, BLOCK_D // 2)[None, :], ROTATED)
        mask &= lane < ROTATED // 2
        cosine = tl.load(row_start(cos, index) + _stepped(lane, tables.cos_step), mask, 0.0)
        sine = tl.load(row_start(sin, index) + _stepped(lane, tables.sin_step), mask, 0.0)
    return widen(cosine), widen(sine)


@triton.jit
def offset_weight(weight, offset):
    weight = widen(weight)
    if offset is not None:
        weight += offset
    return weight


@triton.jit
def rotate_lanes(first, second, cosine, sine, HEAD_DIM: tl.constexpr, ROTATED: tl.constexpr):
    new_first, new_second = rotate(first, second, cosine, sine)
    if ROTATED < HEAD_DIM:
        # An angle of 0 would not do: an infinite channel would make its partner NaN.
        turns = tl.arange(0, first.shape[1])[None, :] < ROTATED // 2
        new_first = tl.where(turns, new_first, first)
        new_second = tl.where(turns, new_second, second)
    return new_first, new_second
