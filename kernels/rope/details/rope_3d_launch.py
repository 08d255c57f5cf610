"""Which kernel 3D RoPE takes, and how that is tiled and launched."""

import math
from typing import Any

from torch import Tensor

from ...common.integers import ceil_div, next_power_of_2
from ...common.rows import HeadTiles, length_arguments, rows_of
from ...runtime.hardware import Hardware
from ...runtime.launch import launch
from .rope_3d_kernel import _norm_rope_3d
from .rope_3d_runs_kernel import _norm_rope_3d_runs

# Each thread has 16 bytes of `first` and 16 of `second`. On an H100, twice that cost 0.1 µs at one
# token and 1% at 1,024.
_THREAD_BYTES = 32
_WARPS = 4
# A token's tables are read once for each tile, so a tile takes many heads of few tokens.
_MOST_TILE_HEADS = 8
# With narrower accesses, runs are faster: on an H200 by a quarter at D = 80, and by 40% at D = 72.
_LEAST_ACCESS_BYTES = 8
_CHANNELS_IN_RUNS = 512  # of each of a tile's heads

Tables = tuple[Tensor, Tensor, Tensor]  # time, height, width
Weights = tuple[Tensor, Tensor]  # time, space
_Choice = tuple[Any, HeadTiles, dict[str, int]]  # a kernel, its tiles and its own options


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
    eighth_bytes = head_dim // 8 * q.element_size()
    kernel, tiles, options = (
        _in_runs(hardware, q, k.shape[2], cos[0])
        if eighth_bytes % _LEAST_ACCESS_BYTES
        else _in_pairs(hardware, q, k.shape[2])
    )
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
        enable_fp_fusion=False,  # a fused multiply-add would skip a rounding
        **options,
    )


def _in_pairs(hardware: Hardware, q: Tensor, k_heads: int) -> _Choice:
    q_heads, head_dim = q.shape[2:]
    block_eighth = next_power_of_2(head_dim // 8)
    rows = _WARPS * 32 * _THREAD_BYTES // (8 * block_eighth * q.element_size())
    # Where eighths are not aligned, a thread takes its bytes as narrow vectors from several heads.
    # Going through those in steps loads the tables and weights once for all of them, which on an
    # H100 gains 6% at D = 96.
    steps = 16 // math.gcd(16, head_dim // 8 * q.element_size())
    tiles = HeadTiles.of(rows, _MOST_TILE_HEADS, q_heads, k_heads)
    sizes = {"STEP_HEADS": ceil_div(tiles.heads, steps), "BLOCK_EIGHTH": block_eighth}
    return _norm_rope_3d, tiles, {**sizes, "num_warps": _WARPS, **hardware.early_loads()}


def _in_runs(hardware: Hardware, q: Tensor, k_heads: int, table: Tensor) -> _Choice:
    q_heads, head_dim = q.shape[2:]
    run = math.gcd(16 // q.element_size(), head_dim // 2)
    threads = _CHANNELS_IN_RUNS // run
    tiles = HeadTiles(_CHANNELS_IN_RUNS // head_dim, math.gcd(_MOST_TILE_HEADS, q_heads, k_heads))
    # A program waits at five barriers, so more must be resident. That gains 7% at D = 72.
    is_lean = hardware.hopper and run == 4 and table.element_size() == 2
    registers = hardware.early_loads(64 if is_lean else 168)
    options = {"RUN": run, "THREADS": threads, "num_warps": threads // 32, **registers}
    return _norm_rope_3d_runs, tiles, options
