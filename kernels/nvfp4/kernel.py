"""The kernel behind `fake_quantize_nvfp4`: one program for each tile, on a flat grid."""

import triton
import triton.language as tl

from ..common.rows import LENGTH_NAMES, batch_and_row
from .tile import load_tile, locate_tile, programs_at_once, store_quantized


@triton.jit(do_not_specialize=["tokens", *LENGTH_NAMES])
def _nvfp4_kernel(
    x,
    out,
    given_scale,
    strides,
    out_strides,
    tokens,
    length,  # of a sequence, in tiles
    reciprocal,
    shift,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    USE_GLOBAL_SF: tl.constexpr,
):
    program = tl.program_id(0)
    batch, head, first = _place_of_tile(program, length, reciprocal, shift, HEADS, BLOCK)
    source = locate_tile(x, strides, batch, head, first)
    target = locate_tile(out, out_strides, batch, head, first)
    remaining = tokens - first
    pieces = load_tile(source, remaining, BLOCK, HEAD_DIM)

    program += programs_at_once(BLOCK, HEAD_DIM)
    batch, head, first = _place_of_tile(program, length, reciprocal, shift, HEADS, BLOCK)
    upcoming = locate_tile(x, strides, batch, head, first)
    upcoming_tokens = tl.where(program < tl.num_programs(0), tokens - first, 0)
    store_quantized(
        target,
        pieces,
        remaining,
        upcoming,
        upcoming_tokens,
        BLOCK,
        HEAD_DIM,
        USE_GLOBAL_SF,
        given_scale,
    )


@triton.jit
def _place_of_tile(program, length, reciprocal, shift, HEADS: tl.constexpr, BLOCK: tl.constexpr):
    """Its batch row, head and first token."""
    sequence, tile = batch_and_row(program, length, reciprocal, shift)
    return sequence // HEADS, sequence % HEADS, tile * BLOCK
