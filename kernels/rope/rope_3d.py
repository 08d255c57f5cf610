"""QK norm with 3D RoPE: time, height and width."""

from torch import Tensor

from ..common.checks import check_eps, check_float_dtype, check_is_tensor, check_tensor
from ..runtime.hardware import hardware_for
from ..runtime.operation import operation
from ..runtime.replay.plan import allocate
from .details.head_checks import check_3d_heads, check_3d_tables
from .details.rope_3d_launch import norm_rope_3d


def _transposed(q: Tensor, k: Tensor, **_: object) -> list[Tensor]:
    return [allocate(x, x.transpose(1, 2).shape) for x in (q, k)]


@operation(returns=["", ""], like=_transposed)
def triton_qk_norm_rope(
    q: Tensor,
    k: Tensor,
    q_norm_weight: Tensor,
    k_norm_weight: Tensor,
    q_norm_hw_weight: Tensor,
    k_norm_hw_weight: Tensor,
    cos_t: Tensor,
    sin_t: Tensor,
    cos_h: Tensor,
    sin_h: Tensor,
    cos_w: Tensor,
    sin_w: Tensor,
    eps: float,
) -> tuple[Tensor, Tensor]:
    """RMS-normalise the two halves of each head, and rotate it by time, height and width.

    A head's first half is time. Its second half is space: a quarter of height, then one of width.
    Each of the three parts is rotated by halves, and its element i uses entry i of both tables.

    Args:
        q: (B, S, Hq, D) in bf16, fp16 or fp32, with D a multiple of 8.
        k: (B, S, Hk, D).
        q_norm_weight: (D/2,), for the time half, in the dtype of `q`.
        k_norm_weight: Likewise.
        q_norm_hw_weight: (D/2,), for the space half.
        k_norm_hw_weight: Likewise.
        cos_t: (B or 1, S, D/2), in the dtype of `q` or in fp32. All six tables have one dtype.
        sin_t: Likewise.
        cos_h: (B or 1, S, D/4).
        sin_h: Likewise.
        cos_w: Likewise.
        sin_w: Likewise.
        eps: Added to the mean square.

    Returns:
        Q and K, dense and transposed: (B, Hq, S, D) and (B, Hk, S, D).

    Example:
        q, k = torch.randn(2, 1, 16, 8, 64).bfloat16().cuda()
        angles = torch.randn(1, 16, 64).cuda().split([32, 16, 16], -1)  # time, height, width
        tables = [table for one in angles for table in (one.cos(), one.sin())]
        q, k = triton_qk_norm_rope(q, k, *q.new_ones(4, 32), *tables, 1e-6)
    """
    check_is_tensor("q", q)
    check_float_dtype("q", q.dtype)
    hardware = hardware_for("q", q)
    check_3d_heads(q, k)
    head_dim = q.shape[3]
    weights = {
        "q_norm_weight": q_norm_weight,
        "k_norm_weight": k_norm_weight,
        "q_norm_hw_weight": q_norm_hw_weight,
        "k_norm_hw_weight": k_norm_hw_weight,
    }
    for name, weight in weights.items():
        check_tensor(name, weight, (head_dim // 2,), q.dtype, q.device)
    check_3d_tables(q, cos_t=cos_t, sin_t=sin_t, cos_h=cos_h, sin_h=sin_h, cos_w=cos_w, sin_w=sin_w)
    eps = check_eps("eps", eps)

    query, key = _transposed(q, k)
    norm_rope_3d(
        hardware,
        sources=(q, k),
        targets=(query.transpose(1, 2), key.transpose(1, 2)),
        weights=((q_norm_weight, q_norm_hw_weight), (k_norm_weight, k_norm_hw_weight)),
        cos=(cos_t, cos_h, cos_w),
        sin=(sin_t, sin_h, sin_w),
        eps=eps,
    )
    return query, key
