"""The NVFP4 kernels that callers launch themselves, on the grid (cdiv(N, BLOCK), Z·H, 1)."""

import triton
import triton.language as tl

from .qkv_launch import checked_and_tuned
from .tile import load_tile, locate_tile, programs_at_once, store_quantized


@checked_and_tuned(inputs=["q"], block_name="BLOCK_M")
@triton.jit(do_not_specialize=["H", "N"])
def fake_quantize_q(
    q,
    fake_q,
    stride_z,
    stride_h,
    stride_n,
    stride_d,
    fake_stride_z,
    fake_stride_h,
    fake_stride_n,
    fake_stride_d,
    H,
    N,
    BLOCK_M: tl.constexpr = 128,
    HEAD_DIM: tl.constexpr = 128,
    use_global_sf: tl.constexpr = True,
):
    """Round the first N tokens of `q`, (Z, H, N, D), to NVFP4 and back into `fake_q`.

    Example:
        q, fake_q = torch.randn(2, 1, 4, 128, 128).bfloat16().cuda()
        fake_quantize_q[1, 4, 1](q, fake_q, *q.stride(), *q.stride(), 4, 128, 128, 128)
    """
    strides = stride_z, stride_h, stride_n, stride_d
    fake_strides = fake_stride_z, fake_stride_h, fake_stride_n, fake_stride_d
    _quantize_tiles((q,), (fake_q,), strides, fake_strides, H, N, BLOCK_M, HEAD_DIM, use_global_sf)


@checked_and_tuned(inputs=["k", "v"], block_name="BLOCK_N")
@triton.jit(do_not_specialize=["H", "N"])
def fake_quantize_kv(
    k,
    v,
    fake_k,
    fake_v,
    stride_z,
    stride_h,
    stride_n,
    stride_d,
    fake_stride_z,
    fake_stride_h,
    fake_stride_n,
    fake_stride_d,
    H,
    N,
    BLOCK_N: tl.constexpr = 128,
    HEAD_DIM: tl.constexpr = 128,
    use_global_sf: tl.constexpr = True,
):
    """Round K and V as `fake_quantize_q` rounds Q. They share strides, but no scales.

    Example:
        k, v = torch.randn(2, 1, 4, 128, 128).bfloat16().cuda()
        fake_quantize_kv[1, 4, 1](k, v, k, v, *k.stride(), *k.stride(), 4, 128, 128, 128)
    """
    strides = stride_z, stride_h, stride_n, stride_d
    fake_strides = fake_stride_z, fake_stride_h, fake_stride_n, fake_stride_d
    _quantize_tiles(
        (k, v), (fake_k, fake_v), strides, fake_strides, H, N, BLOCK_N, HEAD_DIM, use_global_sf
    )


@triton.jit
def _quantize_tiles(
    sources,
    targets,
    strides,
    fake_strides,
    heads,
    length,
    BLOCK: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    USE_GLOBAL_SF: tl.constexpr,
):
    batch, head = tl.program_id(1) // heads, tl.program_id(1) % heads
    first = tl.program_id(0) * BLOCK
    for index in tl.static_range(len(sources)):
        # Launched directly, a compiled kernel gets the caller's grid and takes K and V in turn.
        if len(sources) == 1 or tl.program_id(2) == tl.minimum(index, tl.num_programs(2) - 1):
            source = locate_tile(sources[index], strides, batch, head, first)
            pieces = load_tile(source, length - first, BLOCK, HEAD_DIM)
            target = locate_tile(targets[index], fake_strides, batch, head, first)
            upcoming, tokens = _upcoming(sources, index, strides, heads, length, BLOCK, HEAD_DIM)
            store_quantized(
                target, pieces, length - first, upcoming, tokens, BLOCK, HEAD_DIM, USE_GLOBAL_SF
            )


@triton.jit
def _upcoming(
    sources,
    INDEX: tl.constexpr,
    strides,
    heads,
    length,
    BLOCK: tl.constexpr,
    HEAD_DIM: tl.constexpr,
):
    """The tile to prefetch, and its tokens. Programs start in order, so V's tiles follow K's."""
    tiles, sequences = tl.num_programs(0), tl.num_programs(1)
    tile = tl.program_id(0) + programs_at_once(BLOCK, HEAD_DIM)
    sequence, first = tl.program_id(1) + tile // tiles, tile % tiles * BLOCK
    source = sources[INDEX]
    if len(sources) > INDEX + 1:
        source = tl.where(sequence < sequences, source, sources[INDEX + 1])
        sequence = tl.where(sequence < sequences, sequence, sequence - sequences)
    upcoming = locate_tile(source, strides, sequence // heads, sequence % heads, first)
    return upcoming, tl.where(sequence < sequences, length - first, 0)
