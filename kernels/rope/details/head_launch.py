"""How `head_kernel` is tiled and launched."""

import math
from typing import NamedTuple

from torch import Tensor

from ...common.integers import ceil_div
from ...common.rows import HeadTiles, Rows, length_arguments, rows_of
from ...runtime.hardware import Hardware
from ...runtime.launch import launch
from .head_kernel import HeadTiling, Norm, Source, _norm_rope_heads, tables_of
from .lanes import channel_step
from .spans import block_dim_for

# One 16-byte load per thread, or one for each half. On an H100, 2 and 8 warps were within 0.5%.
_WARPS = 4
# For two spans, or halves that are aligned to only 8 bytes. Four warps take up to 10% longer.
_WARPS_IF_UNEVEN = 2
_THREAD_BYTES = 16
_MOST_TILE_HEADS = 8
# One token is all latency, so it is spread thin: a warp to a head. On an H100, four heads to a warp
# cost 0.06 µs.
_ONE_TOKEN_TILE_HEADS = 4


class Heads(NamedTuple):
    """Q, K or V. Source and target are (B, L, H, D), or lack the first one or two dimensions."""

    source: Tensor
    target: Tensor
    weight: Tensor | None = None  # None skips the norm
    scale: Rows | None = None  # to divide by, for a target of uint8, which gets E4M3


def norm_rope_heads(
    hardware: Hardware,
    q: Heads | None,
    k: Heads | None,
    v: Heads | None,
    cos: Tensor,
    sin: Tensor | None,
    *,
    interleaved: bool,
    eps: float = 0.0,
    weight_offset: float = 0.0,
    positions: Tensor | None = None,
    slots: Tensor | None = None,
) -> None:
    """Rotate Q and K, by pairs if `interleaved` and by halves if not, and copy V.

    The tables' width says how many channels turn. Without `sin`, `cos` holds cosines and sines in
    turn. `positions` and `slots` have an int for each token. A position picks its row of the
    tables, and one outside them gives cosines and sines of 0. A slot picks its row of K's and V's
    targets, counted through their pages if they have four dimensions, and one outside them writes
    nothing. Nor do tokens past the end of `slots`.
    """
    source = next(part.source for part in (q, k) if part)
    batch, length, _, head_dim = (1, 1, *source.shape)[-4:]
    q_heads, kv_heads, v_heads = (part.source.shape[-2] if part else 0 for part in (q, k, v))
    heads = q_heads + kv_heads + v_heads
    if batch * length * heads == 0:
        return
    block_d = block_dim_for(
        batch * length * heads, head_dim, source.element_size(), interleaved, hardware
    )
    lanes = block_d if interleaved else block_d // 2
    if source.ndim == 2:
        tiles = HeadTiles(1, math.gcd(_ONE_TOKEN_TILE_HEADS, q_heads, kv_heads))
        # A spare warp would load what another has stored, when the call is in place.
        warps = min(tiles.heads, ceil_div(tiles.heads * lanes, 64))
    else:
        is_uneven = block_d < head_dim or (head_dim % 16 == 8 and not interleaved)
        warps = _WARPS_IF_UNEVEN if is_uneven else _WARPS
        rows = warps * 32 * _THREAD_BYTES // (lanes * source.element_size())
        tiles = HeadTiles.of(max(rows, 1), _MOST_TILE_HEADS, q_heads, kv_heads)

    tiling = HeadTiling(
        q_heads,
        kv_heads,
        heads,
        head_dim,
        rotated=cos.shape[-1] * (1 if sin is None else 2),
        interleaved=interleaved,
        block_tokens=tiles.tokens,
        block_heads=tiles.heads,
        block_dim=block_d,
        converts_fp8=hardware.converts_fp8,
    )
    cache_rows = k.target.shape[:-2] if k and slots is not None else ()
    launch(
        _norm_rope_heads,
        tiles.programs(batch * length, heads),
        source.device,
        tokens=batch * length,
        **length_arguments(length),
        tables=tables_of(cos, sin, positions),
        table_length=None if positions is None else len(cos),
        q=source_of(q),
        k=source_of(k),
        v=source_of(v),
        slots=slots,
        slot_count=math.prod(cache_rows) if cache_rows else None,
        slotted=len(slots) if slots is not None and slots.numel() < batch * length else None,
        page=tuple(length_arguments(cache_rows[1]).values()) if len(cache_rows) == 2 else None,
        norm=Norm(eps, weight_offset or None),
        targets=tuple(part and rows_of(part.target) for part in (q, k, v)),
        TILING=tiling,
        num_warps=warps,
        **hardware.early_loads(),
        **hardware.overlapping(slots is not None),  # in decoding, where the gaps count
    )


def source_of(part: Heads | None) -> Source | None:
    return part and Source(rows_of(part.source), channel_step(part.source), part.weight, part.scale)
