"""Q, K and V as the products take them: each a tuple of parts, which hold some of the channels.

A wide head comes in parts, so that each thread has fewer rows and keeps fewer addresses. An FP8
cache is read as 16-bit pairs, and each part then becomes two: its even and its odd channels.
Latents come with the program's own values as the first part, so that they are loaded only once.
"""

import triton
import triton.language as tl

from ...common.arithmetic import split_pairs, widen
from ...common.fp8 import from_e4m3_pairs
from ...common.rows import row_start


@triton.jit
def load_queries(q, index, is_row, scale, TILING: tl.constexpr):
    """Load the queries, and give what to multiply their scores by."""
    parts = ()
    for part in tl.static_range((TILING.head_dim + TILING.part_dim - 1) // TILING.part_dim):
        channel = part * TILING.part_dim + tl.arange(0, TILING.part_dim)
        parts += (_load_rows(q, index, is_row, channel, TILING.head_dim),)
    if TILING.fp8:
        if parts[0].dtype == tl.bfloat16:
            parts, unit = _in_fp16(parts)
            scale *= unit
        halves = ()
        for part in tl.static_range(len(parts)):
            halves += split_pairs(parts[part])
        parts = halves
    return parts, scale


@triton.jit
def load_keys(k, index, is_read, DTYPE: tl.constexpr, TILING: tl.constexpr):
    parts = ()
    for part in tl.static_range((TILING.head_dim + TILING.part_dim - 1) // TILING.part_dim):
        parts += _load_cached(
            k, index, is_read, part * TILING.part_dim, TILING.part_dim, DTYPE, TILING
        )
    return parts


@triton.jit
def load_values(v, index, is_read, first_channel, DTYPE: tl.constexpr, TILING: tl.constexpr):
    return _load_cached(v, index, is_read, first_channel, TILING.block_channels, DTYPE, TILING)


@triton.jit
def load_latents(rows, index, is_row, first_channel, TILING: tl.constexpr):
    """Load rows of the cache or of the queries, in parts that match."""
    BLOCK: tl.constexpr = TILING.block_channels
    COVERED: tl.constexpr = TILING.channel_blocks * BLOCK
    parts = ()
    for block in tl.static_range(COVERED // BLOCK):
        first = tl.multiple_of((first_channel + block * BLOCK) % COVERED, BLOCK)
        parts += (_load_rows(rows, index, is_row, first + tl.arange(0, BLOCK), TILING.key_dim),)
    if TILING.key_dim > COVERED:
        REST: tl.constexpr = triton.next_power_of_2(max(TILING.key_dim - COVERED, 16))
        parts += (_load_rows(rows, index, is_row, COVERED + tl.arange(0, REST), TILING.key_dim),)
    return parts


@triton.jit
def _load_cached(
    rows, index, is_read, first, COUNT: tl.constexpr, DTYPE: tl.constexpr, TILING: tl.constexpr
):
    if TILING.fp8:
        pair = tl.multiple_of(first // 2 + tl.arange(0, COUNT // 2), COUNT // 2)
        pairs = _load_rows(rows, index, is_read, pair, TILING.head_dim // 2)
        even, odd = from_e4m3_pairs(pairs, TILING.converts_fp8)
        parts = even.to(DTYPE), odd.to(DTYPE)
    else:
        parts = (_load_rows(rows, index, is_read, first + tl.arange(0, COUNT), TILING.head_dim),)
    return parts


@triton.jit
def _load_rows(rows, index, is_row, channel, WIDTH: tl.constexpr):
    inside = is_row & (channel < WIDTH)[None, :]
    return tl.load(row_start(rows, index) + channel[None, :], inside, other=0.0)


@triton.jit
def _in_fp16(parts):
    """Rows of bf16, each in a unit of its own that is a power of 2, and those units.

    The hardware converts FP8 only to fp16. A value keeps every bit unless it is under 2⁻³¹ of its
    row's largest.
    """
    sizes = tl.abs(widen(parts[0]))
    for part in tl.static_range(1, len(parts)):
        sizes = tl.maximum(sizes, tl.abs(widen(parts[part])))
    exponent = tl.max(sizes, 1, keep_dims=True).to(tl.int32, bitcast=True) >> 23
    exponent = tl.maximum(exponent - 14, 1)
    reciprocal = ((254 - exponent) << 23).to(tl.float32, bitcast=True)
    scaled = ()
    for part in tl.static_range(len(parts)):
        scaled += ((widen(parts[part]) * reciprocal).to(tl.float16),)
    return scaled, (exponent << 23).to(tl.float32, bitcast=True)
