"""Which kernel 3D RoPE takes, and how that is tiled and launched."""

import math

from torch import Tensor

from ...common.integers import next_power_of_2
from ...common.rows import HeadTiles, length_arguments, rows_of
from ...runtime.hardware import Hardware
from ...runtime.launch import launch
from .rope_3d_kernel import _norm_rope_3d
from .rope_3d_runs_kernel import RUN, _norm_rope_3d_runs

# Each thread has 16 bytes of `first` and 16 of `second`. On an H100, twice that cost 0.1 µs at one
# token and 1% at 1,024.
_THREAD_BYTES = 32
_WARPS = 4
_VECTOR_BYTES = 16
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
    if head_dim // 8 * q.element_size() % _VECTOR_BYTES:
        threads = 32 * _WARPS
        heads = math.gcd(_MOST_TILE_HEADS, q_heads, k.shape[2])
        tiles = HeadTiles(threads * RUN.value // head_dim, heads)
        kernel, sizes = _norm_rope_3d_runs, {"THREADS": threads}
    else:
        block_eighth = next_power_of_2(head_dim // 8)
        rows = _WARPS * 32 * _THREAD_BYTES // (8 * block_eighth * q.element_size())
        tiles = HeadTiles.of(rows, _MOST_TILE_HEADS, q_heads, k.shape[2])
        kernel, sizes = _norm_rope_3d, {"BLOCK_EIGHTH": block_eighth}
    launch(
        kernel,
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
        **sizes,
        num_warps=_WARPS,
        enable_fp_fusion=False,  # a fused multiply-add would skip a rounding
        **hardware.early_loads(),
    )
