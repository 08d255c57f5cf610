"""How the forward kernel is tiled and launched."""

from torch import Tensor

from ..common.integers import ceil_div
from ..runtime.hardware import Hardware
from ..runtime.launch import launch
from .forward_kernel import _qk_norm_forward
from .packed import PackedShape, stride_arguments

# One 16-byte load per thread. On an H100, two per thread (4 warps) cost 0.4% in bf16 and 4% in
# fp32, and a tile of 2 KB cost 1 to 4%.
_TILE_BYTES = 4096
_WARPS = 8
# Where D is no power of two, many lanes idle, and two loads per thread gain 4 to 6%.
_WARPS_IF_PADDED = 4
# With D = 72, a warp that has a small tile to itself gains 8% more.
_TILE_BYTES_FOR_ONE_WARP = 2048
# At that size, prefetching rows this far ahead gains 7% more, and costs a tiny call 0.07 µs.
_PREFETCH_BYTES = 2**20


def launch_forward(
    shape: PackedShape,
    hardware: Hardware,
    out: Tensor,
    r_rms: Tensor,
    inp: Tensor,
    q_wgt: Tensor,
    k_wgt: Tensor,
    eps: float,
    *,
    in_place: bool,
) -> None:
    if shape.tokens == 0:
        return

    swept_heads = shape.qk_heads if in_place else shape.heads
    token_bytes = swept_heads * shape.head_dim * inp.element_size()
    is_one_warp = shape.head_dim % 16 == 8 and 64 < shape.head_dim < 128
    block_rows = shape.tile_rows(_TILE_BYTES_FOR_ONE_WARP if is_one_warp else _TILE_BYTES)
    # Not for other head sizes, where more than 32 registers cost up to 5%.
    padded_options = {"num_warps": 1 if is_one_warp else _WARPS_IF_PADDED, **hardware.early_loads()}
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
        TOKENS_AHEAD=_PREFETCH_BYTES // token_bytes if is_one_warp else 0,
        **({"num_warps": _WARPS} if shape.head_dim.bit_count() == 1 else padded_options),
    )
