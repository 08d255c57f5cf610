"""QK norm, forward: one pass over the packed tensor, in the order a copy would take."""

import triton
import triton.language as tl
from torch import Tensor

from ._checks import check_eps, check_no_overlap, check_tensor, is_same_view
from ._launch import card_for, ceil_div, launch
from ._operation import operation
from ._packed_qkv import check_norm_inputs, stride_arguments, stride_names, token_offset

# One 16-byte load per thread. On an H100, two per thread (4 warps) cost 0.4% in bf16 and 4% in
# fp32, and a tile of 2 KB cost 1 to 4%.
_TILE_BYTES = 4096
_WARPS = 8
# Where D is no power of two, many lanes idle, and two loads per thread gain 4 to 6%.
_WARPS_IF_PADDED = 4


@triton.jit(do_not_specialize=["tokens", *stride_names("out", "inp", "r_rms")])
def _qk_norm_forward(
    out, out_batch, out_token,
    r_rms, r_rms_batch, r_rms_token,
    inp, inp_batch, inp_token,
    q_wgt, k_wgt, eps, tokens, length,
    ALIGN: tl.constexpr, Q_HEADS: tl.constexpr, KV_HEADS: tl.constexpr, HEAD_DIM: tl.constexpr,
    SWEPT_HEADS: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    token, head = row // SWEPT_HEADS, row % SWEPT_HEADS
    channel = tl.arange(0, BLOCK_D)[None, :]
    column = head * HEAD_DIM + channel
    inside = (token < tokens) & (channel < HEAD_DIM)
    is_qk = head < Q_HEADS + KV_HEADS

    inp += token_offset(token, length, inp_batch, inp_token) * ALIGN
    stored = tl.load(inp + column, inside, other=0.0)  # (BLOCK_ROWS, BLOCK_D)
    q_weight = tl.load(q_wgt + channel, channel < HEAD_DIM, other=0.0)
    k_weight = tl.load(k_wgt + channel, channel < HEAD_DIM, other=0.0)
    weight = tl.where(head < Q_HEADS, q_weight, k_weight).to(tl.float32)

    x = stored.to(tl.float32)
    reciprocal_root = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) * (1.0 / HEAD_DIM) + eps)
    normed = (x * reciprocal_root).to(stored.dtype).to(tl.float32)
    y = (normed * weight).to(stored.dtype)

    out += token_offset(token, length, out_batch, out_token) * ALIGN
    tl.store(out + column, tl.where(is_qk, y, stored), inside)
    r_rms += token_offset(token, length, r_rms_batch, r_rms_token)
    tl.store(r_rms + head, reciprocal_root, (token < tokens) & is_qk)


@operation(writes=["out", "r_rms"])
def qk_norm_forward(
    out: Tensor,
    r_rms: Tensor,
    inp: Tensor,
    q_wgt: Tensor,
    k_wgt: Tensor,
    eps: float,
    Nq: int,
    Nkv: int,
) -> None:
    """RMS-normalise and weight each Q and K head of a packed QKV tensor, and copy its V heads.

    Args:
        out: Receives the result. It has the shape and dtype of `inp`, and may be `inp`.
        r_rms: fp32 (B, T, Nq + 2·Nkv). Receives each Q and K head's reciprocal root, which the
            backward pass needs. Its V entries are not written.
        inp: (B, T, (Nq + 2·Nkv)·D) in bf16, fp16 or fp32, with D up to 256.
        q_wgt: (D,), in the dtype of `inp`.
        k_wgt: (D,), in the dtype of `inp`.
        eps: Added to the mean square.
        Nq: The number of Q heads.
        Nkv: The number of K heads, and of V heads.
    """
    shape = check_norm_inputs(inp, q_wgt, k_wgt, r_rms, Nq, Nkv)
    check_tensor("out", out, inp.shape, inp.dtype, inp.device)
    eps = check_eps("eps", eps)
    card_for("inp", inp)
    in_place = is_same_view(out, inp)
    check_no_overlap(
        {"out": out, "r_rms": r_rms},
        {"q_wgt": q_wgt, "k_wgt": k_wgt} | ({} if in_place else {"inp": inp}),
    )
    if shape.tokens == 0:
        return

    swept_heads = shape.qk_heads if in_place else shape.heads
    block_rows = shape.tile_rows(_TILE_BYTES)
    launch(
        _qk_norm_forward,
        ceil_div(shape.tokens * swept_heads, block_rows),
        inp.device,
        out=out,
        r_rms=r_rms,
        inp=inp,
        q_wgt=q_wgt,
        k_wgt=k_wgt,
        eps=eps,
        tokens=shape.tokens,
        **stride_arguments({"out": out, "inp": inp}, r_rms),
        **shape.constants(),
        SWEPT_HEADS=swept_heads,
        BLOCK_ROWS=block_rows,
        num_warps=_WARPS if shape.head_dim.bit_count() == 1 else _WARPS_IF_PADDED,
    )
