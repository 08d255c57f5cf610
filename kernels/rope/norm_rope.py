"""QK norm and RoPE for training: one differentiable call."""

from typing import Any

from torch import Tensor

from ..common.checks import check_eps, check_flag, check_float32
from ..runtime.derivatives import needs_gradient
from ..runtime.operation import differentiable, operation
from ..runtime.replay.plan import allocate
from .details.across_launch import norm_rope_across, norm_rope_across_backward
from .details.head_checks import check_heads_and_tables
from .details.head_grad_launch import HeadGradients, norm_rope_heads_backward
from .details.head_launch import Heads, norm_rope_heads

_TABLES_GET_NO_GRADIENT = "cos and sin: expected tables that do not require grad. Detach them."


def qk_norm_rope(
    q: Tensor,
    k: Tensor,
    q_weight: Tensor | None,
    k_weight: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    *,
    eps: float = 1e-6,
    interleaved: bool = False,
    weight_offset: float = 0.0,
    across_heads: bool = False,
) -> tuple[Tensor, Tensor]:
    """RMS-normalise, weight and rotate each head. Differentiable in `q`, `k` and the weights.

    Args:
        q: (B, S, Hq, D) in bf16, fp16 or fp32, with D even and any strides.
        k: (B, S, Hk, D).
        q_weight: (D,), in the dtype of `q` or in fp32. `None` skips Q's norm.
        k_weight: Likewise.
        cos: (B or 1, S, R/2), in the dtype of `q` or in fp32, with any strides. The first R ≤ D
            channels turn.
        sin: As `cos`.
        eps: Added to the mean square.
        interleaved: Whether channel 2i turns with 2i + 1. If not, i turns with i + R/2.
        weight_offset: Added to the weights. Gemma's is 1.
        across_heads: Whether a token's Q has one norm over all its heads, and K likewise, as in Wan
            and OLMo 2. The weights are then (Hq·D,) and (Hk·D,).

    Returns:
        Q and K in their shapes and dtype, contiguous.

    Example:
        q, k = torch.randn(2, 1, 16, 8, 64).bfloat16().cuda()
        weight, angles = q.new_ones(64), torch.randn(1, 16, 32).cuda()
        q, k = qk_norm_rope(q, k, weight, weight, angles.cos(), angles.sin())
    """
    if needs_gradient(cos, sin):
        raise ValueError(_TABLES_GET_NO_GRADIENT)
    call = _with_gradient if needs_gradient(q, k, q_weight, k_weight) else _qk_norm_rope
    return call(q, k, q_weight, k_weight, cos, sin, eps, interleaved, weight_offset, across_heads)


@operation(returns=["", ""], like=lambda q, k, **_: [q.new_empty(q.shape), k.new_empty(k.shape)])
def _qk_norm_rope(
    q: Tensor,
    k: Tensor,
    q_weight: Tensor | None,
    k_weight: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    eps: float,
    interleaved: bool,
    weight_offset: float,
    across_heads: bool,
) -> tuple[Tensor, Tensor]:
    across_heads = check_flag("across_heads", across_heads)
    hardware = check_heads_and_tables(q, k, q_weight, k_weight, cos, sin, across_heads)
    q_out, k_out = allocate(q, q.shape), allocate(k, k.shape)
    parts = Heads(q, q_out, q_weight), Heads(k, k_out, k_weight)
    options: dict[str, Any] = {
        "interleaved": check_flag("interleaved", interleaved),
        "eps": check_eps("eps", eps),
        "weight_offset": check_float32("weight_offset", weight_offset),
    }
    if across_heads:
        norm_rope_across(hardware, *parts, cos, sin, **options)
    else:
        norm_rope_heads(hardware, *parts, None, cos, sin, **options)
    return q_out, k_out


def _gradients(
    dq_out: Tensor,
    dk_out: Tensor,
    q_weight: Tensor | None,
    k_weight: Tensor | None,
    wanted: int,
    **_: Any,
) -> list[Tensor | None]:
    return [
        allocate(like, like.shape) if wanted >> bit & 1 and like is not None else None
        for bit, like in enumerate([dq_out, dk_out, q_weight, k_weight])
    ]


@operation(returns=["", "", "", ""], like=_gradients)
def qk_norm_rope_backward(
    dq_out: Tensor,
    dk_out: Tensor,
    q: Tensor | None,
    k: Tensor | None,
    q_weight: Tensor | None,
    k_weight: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    eps: float,
    interleaved: bool,
    weight_offset: float,
    across_heads: bool,
    wanted: int,
) -> tuple[Tensor | None, ...]:
    """The gradients of `q`, `k` and their weights, for which `wanted` has bits 0 to 3."""
    hardware = check_heads_and_tables(dq_out, dk_out, q_weight, k_weight, cos, sin, across_heads)
    dq, dk, dq_weight, dk_weight = _gradients(dq_out, dk_out, q_weight, k_weight, wanted)
    (norm_rope_across_backward if across_heads else norm_rope_heads_backward)(
        hardware,
        HeadGradients(dq_out, q, q_weight, dq, dq_weight),
        HeadGradients(dk_out, k, k_weight, dk, dk_weight),
        cos,
        sin,
        interleaved=bool(interleaved),
        eps=float(eps),
        weight_offset=float(weight_offset),
    )
    return dq, dk, dq_weight, dk_weight


def _save(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    q, k, q_weight, k_weight, cos, sin, *ctx.options = inputs
    # Finding the reciprocal roots again costs no memory traffic, and reading them would.
    ctx.save_for_backward(
        None if q_weight is None else q,
        None if k_weight is None else k,
        q_weight,
        k_weight,
        cos,
        sin,
    )


def _backward(ctx: Any, dq_out: Tensor, dk_out: Tensor) -> tuple[Tensor | None, ...]:
    if any(ctx.needs_input_grad[4:6]):  # an exported program does not come through qk_norm_rope
        raise ValueError(_TABLES_GET_NO_GRADIENT)
    needs = ctx.needs_input_grad[:4]
    wanted = sum(need << bit for bit, need in enumerate(needs))
    saved: list[Any] = [*ctx.saved_tensors, *ctx.options, wanted]
    gradients = qk_norm_rope_backward(dq_out.resolve_neg(), dk_out.resolve_neg(), *saved)
    kept = [gradient if need else None for gradient, need in zip(gradients, needs, strict=True)]
    return *kept, *[None] * 6


_with_gradient = differentiable(_qk_norm_rope, _save, _backward)
