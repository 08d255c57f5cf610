"""QK norm, forward."""

from torch import Tensor

from ..common.checks import check_eps, check_no_overlap, check_tensor, is_same_view
from ..common.integers import ceil_div
from ..runtime.hardware import card_for
from ..runtime.launch import launch
from ..runtime.operation import operation
from .checks import check_norm_inputs
from .forward_kernel import _qk_norm_forward
from .packed import stride_arguments

# One 16-byte load per thread. On an H100, two per thread (4 warps) cost 0.4% in bf16 and 4% in
# fp32, and a tile of 2 KB cost 1 to 4%.
_TILE_BYTES = 4096
_WARPS = 8
# Where D is no power of two, many lanes idle, and two loads per thread gain 4 to 6%.
_WARPS_IF_PADDED = 4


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
