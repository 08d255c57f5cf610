"""How `rope_3d_kernel` is tiled and launched."""

import math

from torch import Tensor

from ...common.integers import ceil_div, next_power_of_2
from ...common.rows import HeadTiles, length_arguments, rows_of
from ...runtime.hardware import Hardware
from ...runtime.launch import launch
from .rope_3d_kernel import _norm_rope_3d

# Each thread has 16 bytes of `first` and 16 of `second`. On an H100, twice that cost 0.1 µs at one
# token and 1% at 1,024.
_THREAD_BYTES = 32
_WARPS = 4
# A token's tables are read once for each tile, so a tile takes many heads of few tokens.
_MOST_TILE_HEADS = 8

Tables = tuple[Tensor, Tensor, Tensor]  # time, height, width
Weights = tuple[Tensor, Tensor]  # time, space


def norm_rope_3d(
    hardware: Hardware,
    sources: tuple[Tensor, Tensor],
    targets: tuple[Tensor, Tensor],
    weights: tuple[Weights, Weights],
    cos: Tables,
    sin: Tables,
    eps: float,
) -> None:
    """Each pair is Q's, then K's. Sources and targets are (B, S, H, D) views."""
    q, k = sources
    batch, length, q_heads, head_dim = q.shape
    if batch * length == 0:
        return
    block_eighth = next_power_of_2(head_dim // 8)
    rows = _WARPS * 32 * _THREAD_BYTES // (8 * block_eighth * q.element_size())
    # Where eighths are not aligned, a thread takes its bytes as narrow vectors from several heads.
    # Going through those in steps loads the tables and weights once for all of them, which on an
    # H100 gains 6% at D = 96 and 20% at D = 80.
    steps = 16 // math.gcd(16, head_dim // 8 * q.element_size())
    tiles = HeadTiles.of(rows, _MOST_TILE_HEADS, q_heads, k.shape[2])
    launch(
        _norm_rope_3d,
        tiles.programs(batch * length, q_heads + k.shape[2]),
        q.device,
        tokens=batch * length,
        **length_arguments(length),
        cos=tuple(map(rows_of, cos)),
        sin=tuple(map(rows_of, sin)),
        q=rows_of(q),
        k=rows_of(k),
        q_weights=weights[0],
        k_weights=weights[1],
        eps=eps,
        q_out=rows_of(targets[0]),
        k_out=rows_of(targets[1]),
        Q_HEADS=q_heads,
        K_HEADS=k.shape[2],
        HEAD_DIM=head_dim,
        BLOCK_TOKENS=tiles.tokens,
        BLOCK_HEADS=tiles.heads,
        STEP_HEADS=ceil_div(tiles.heads, steps),
        BLOCK_EIGHTH=block_eighth,
        num_warps=_WARPS,
        enable_fp_fusion=False,  # a fused multiply-add would skip a rounding
        **hardware.early_loads(),
    )
