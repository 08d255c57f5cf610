"""The forward kernel: one pass over the packed tensor, in the order a copy would take."""

import triton
import triton.language as tl

from ..common.prefetch import prefetch_rows
from .packed import stride_names, token_offset


@triton.jit(do_not_specialize=["tokens", *stride_names("out", "inp", "r_rms")])
def _qk_norm_forward(
    out, out_batch, out_token,
    r_rms, r_rms_batch, r_rms_token,
    inp, inp_batch, inp_token,
    q_wgt, k_wgt, eps, tokens, length,
    ALIGN: tl.constexpr, Q_HEADS: tl.constexpr, KV_HEADS: tl.constexpr, HEAD_DIM: tl.constexpr,
    SWEPT_HEADS: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_D: tl.constexpr,
    TOKENS_AHEAD: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    token, head = row // SWEPT_HEADS, row % SWEPT_HEADS
    channel = tl.arange(0, BLOCK_D)[None, :]
    column = head * HEAD_DIM + channel
    inside = (token < tokens) & (channel < HEAD_DIM)
    is_qk = head < Q_HEADS + KV_HEADS

    if TOKENS_AHEAD:
        later = tl.minimum(token + TOKENS_AHEAD, tokens - 1)
        offset = token_offset(later, length, inp_batch, inp_token) * ALIGN
        prefetch_rows(inp + offset + head * HEAD_DIM, HEAD_DIM)
    inp += token_offset(token, length, inp_batch, inp_token) * ALIGN
    stored = tl.load(inp + column, inside, other=0.0)  # (BLOCK_ROWS, BLOCK_D)
    # In the tile's shape. A single row would get a layout of its own, and be converted.
    channels = tl.broadcast_to(channel, stored.shape)
    q_weight = tl.load(q_wgt + channels, channel < HEAD_DIM, other=0.0)
    k_weight = tl.load(k_wgt + channels, channel < HEAD_DIM, other=0.0)
    weight = tl.where(head < Q_HEADS, q_weight, k_weight).to(tl.float32)

    x = stored.to(tl.float32)
    reciprocal_root = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) * (1.0 / HEAD_DIM) + eps)
    normed = (x * reciprocal_root).to(stored.dtype).to(tl.float32)
    y = (normed * weight).to(stored.dtype)

    out += token_offset(token, length, out_batch, out_token) * ALIGN
    tl.store(out + column, tl.where(is_qk, y, stored), inside)
    r_rms += token_offset(token, length, r_rms_batch, r_rms_token)
    tl.store(r_rms + head, reciprocal_root, (token < tokens) & is_qk)
