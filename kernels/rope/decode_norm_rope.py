"""One token's Q, or K and V: each head normalised on its own and rotated by halves."""

import torch
from torch import Tensor

from ..common.checks import check_eps, check_no_overlap, check_tensor, is_same_view
from ..runtime.operation import operation
from .details.checks import output_for
from .details.head_checks import check_token
from .details.head_launch import Heads, norm_rope_heads
from .details.indices import check_cache_row


@operation(
    writes=["q_out"], returns=["q_out"], like=lambda q_pre, **_: [q_pre.new_empty(q_pre.shape)]
)
def decode_q_norm_rope_stage_bf16(
    q_pre: Tensor,
    q_w: Tensor,
    cos: Tensor,
    sin: Tensor,
    eps: float = 1e-6,
    q_out: Tensor | None = None,
) -> Tensor:
    """RMS-normalise each head of one token's Q, and rotate its element i with element i + D/2.

    Args:
        q_pre: bf16 (heads, D), with D even.
        q_w: bf16 (D,).
        cos: bf16 or fp32 (D/2,).
        sin: (D/2,), in the dtype of `cos`.
        eps: Added to the mean square.
        q_out: Receives the result. It may be `q_pre`, and is allocated if `None`.

    Example:
        q, angles = torch.randn(8, 64).bfloat16().cuda(), torch.randn(32).cuda()
        q = decode_q_norm_rope_stage_bf16(q, q.new_ones(64), angles.cos(), angles.sin())
    """
    hardware = check_token("q_pre", q_pre, "q_w", q_w, cos, sin)
    eps = check_eps("eps", eps)
    q_out = output_for("q_out", q_out, q_pre.shape, q_pre)
    sources = {} if is_same_view(q_out, q_pre) else {"q_pre": q_pre}
    check_no_overlap({"q_out": q_out}, {**sources, "q_w": q_w, "cos": cos, "sin": sin})
    norm_rope_heads(
        hardware, Heads(q_pre, q_out, q_w), None, None, cos, sin, interleaved=False, eps=eps
    )
    return q_out


@operation(
    writes=["k_out", "v_out"],
    returns=["k_out", "v_out"],
    like=lambda k_pre, **_: [k_pre.new_empty(k_pre.shape) for _ in "kv"],
)
def decode_k_norm_rope_kvwrite_bf16(
    k_pre: Tensor,
    v_pre: Tensor,
    k_w: Tensor,
    cos: Tensor,
    sin: Tensor,
    eps: float = 1e-6,
    k_out: Tensor | None = None,
    v_out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Treat one token's K as `decode_q_norm_rope_stage_bf16` treats Q, and copy its V.

    `v_pre` has the shape of `k_pre`. `k_out` and `v_out` are typically rows of the caches. Each may
    be its own input, and is allocated if `None`.

    Example:
        k, v = torch.randn(2, 8, 64).bfloat16().cuda()
        angles = torch.randn(32).cuda()
        k, v = decode_k_norm_rope_kvwrite_bf16(k, v, k.new_ones(64), angles.cos(), angles.sin())
    """
    hardware = check_token("k_pre", k_pre, "k_w", k_w, cos, sin)
    check_tensor("v_pre", v_pre, k_pre.shape, k_pre.dtype, k_pre.device)
    eps = check_eps("eps", eps)
    k_out = output_for("k_out", k_out, k_pre.shape, k_pre)
    v_out = output_for("v_out", v_out, k_pre.shape, k_pre)
    sources = {} if is_same_view(k_out, k_pre) else {"k_pre": k_pre}
    sources |= {} if is_same_view(v_out, v_pre) else {"v_pre": v_pre}
    check_no_overlap(
        {"k_out": k_out, "v_out": v_out}, {**sources, "k_w": k_w, "cos": cos, "sin": sin}
    )
    k, v = Heads(k_pre, k_out, k_w), Heads(v_pre, v_out)
    norm_rope_heads(hardware, None, k, v, cos, sin, interleaved=False, eps=eps)
    return k_out, v_out


@operation(
    writes=["k_cache", "v_cache"], returns=["k_cache", "v_cache"], check_indices=check_cache_row
)
def decode_k_norm_rope_kvwrite_devpos_bf16(
    k_pre: Tensor,
    v_pre: Tensor,
    k_w: Tensor,
    cos: Tensor,
    sin: Tensor,
    cur_pos: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    eps: float = 1e-6,
) -> tuple[Tensor, Tensor]:
    """Do `decode_k_norm_rope_kvwrite_bf16` into row `cur_pos` of (max_seq_len, heads, D) caches.

    `cur_pos` is one int32 on the device. It is read when the kernel runs, so a captured graph
    follows it. A row outside the caches, a negative one included, writes nothing.

    Returns:
        The two caches.

    Example:
        k, v = torch.randn(2, 8, 64).bfloat16().cuda()
        angles, row = torch.randn(32).cuda(), torch.tensor([5]).int().cuda()
        k_cache, v_cache = k.new_zeros(2, 100, 8, 64)
        decode_k_norm_rope_kvwrite_devpos_bf16(
            k, v, k.new_ones(64), angles.cos(), angles.sin(), row, k_cache, v_cache
        )
    """
    hardware = check_token("k_pre", k_pre, "k_w", k_w, cos, sin)
    dtype, device = k_pre.dtype, k_pre.device
    check_tensor("v_pre", v_pre, k_pre.shape, dtype, device)
    check_tensor("cur_pos", cur_pos, None, torch.int32, device)
    if cur_pos.numel() != 1:
        raise ValueError(f"cur_pos: expected one value, got shape {tuple(cur_pos.shape)}")
    check_tensor("k_cache", k_cache, None, dtype, device)
    if k_cache.shape[1:] != k_pre.shape:
        raise ValueError(
            f"k_cache: expected shape (max_seq_len, {len(k_pre)}, {k_pre.shape[1]}), "
            f"got {tuple(k_cache.shape)}"
        )
    check_tensor("v_cache", v_cache, k_cache.shape, dtype, device)
    eps = check_eps("eps", eps)
    check_no_overlap(
        {"k_cache": k_cache, "v_cache": v_cache},
        {"k_pre": k_pre, "v_pre": v_pre, "k_w": k_w, "cos": cos, "sin": sin, "cur_pos": cur_pos},
    )
    k, v = Heads(k_pre, k_cache, k_w), Heads(v_pre, v_cache)
    norm_rope_heads(hardware, None, k, v, cos, sin, interleaved=False, eps=eps, slots=cur_pos)
    return k_cache, v_cache
