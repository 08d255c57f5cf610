"""How the kernel behind `fake_quantize_nvfp4` is tiled and launched."""

from torch import Tensor

from ..common.integers import ceil_div
from ..common.rows import length_arguments
from ..runtime.hardware import Hardware
from ..runtime.launch import launch
from .kernel import _nvfp4_kernel
from .tile import launch_options

_UNSCALED_TILE_VALUES = 2048


def quantize(
    x: Tensor,
    out: Tensor,
    hardware: Hardware,
    block: int,
    use_global_sf: bool,
    global_scale: Tensor | None,
) -> Tensor:
    if x.numel() == 0:
        return out
    batch, heads, length, head_dim = x.shape
    scales_tiles = use_global_sf and global_scale is None
    if not scales_tiles:
        # No scale spans tokens, so tiles can be small enough to spread over the whole card.
        block = _UNSCALED_TILE_VALUES // head_dim
    tiles = ceil_div(length, block)
    launch(
        _nvfp4_kernel,
        batch * heads * tiles,
        x.device,
        x=x,
        out=out,
        given_scale=global_scale,
        strides=x.stride(),
        out_strides=out.stride(),
        tokens=length,
        **length_arguments(tiles),
        HEADS=heads,
        BLOCK=block,
        HEAD_DIM=head_dim,
        USE_GLOBAL_SF=scales_tiles,
        **launch_options(hardware, block, head_dim),
    )
    return out
