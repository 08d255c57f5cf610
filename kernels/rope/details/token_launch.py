"""How `token_kernel` is tiled and launched."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from ...common.integers import ceil_div, next_power_of_2
from ...common.rows import length_arguments, rows_of
from ...runtime.hardware import Hardware
from ...runtime.launch import launch
from .token_kernel import _norm_rope_tokens

_VECTOR = 8  # 16 bytes of bf16
_WARP_ELEMENTS = 32 * _VECTOR
# The fewest warps that need at most this many chunks. On an H100, twice as many cost up to 12% at
# 24 heads of 128, and half as many up to 7% at 40 heads.
_MOST_CHUNKS = 4
_MOST_WARPS = 16


class Stream(NamedTuple):
    packed: Tensor  # (B, L, 3·heads·head_dim)
    q_weight: Tensor
    k_weight: Tensor
    eps: float


def norm_rope_tokens(
    hardware: Hardware,
    streams: Sequence[Stream],
    targets: Sequence[Tensor],
    cos: Tensor,
    sin: Tensor,
    rotated_length: int,
    bias: Tensor | None = None,
) -> None:
    """Write up to three streams one after another into the Q, K and, if given, V `targets`.

    Only the first stream gets the bias, and only its first `rotated_length` tokens are rotated.
    """
    batch, length, heads, head_dim = targets[0].shape
    if batch * length == 0:
        return
    ends = [*accumulate(stream.packed.shape[1] for stream in streams), length]
    vector = math.gcd(head_dim, _VECTOR)
    warps = next_power_of_2(ceil_div(ceil_div(heads, _MOST_CHUNKS) * head_dim, _WARP_ELEMENTS))
    warps = min(warps, _MOST_WARPS)
    launch(
        _norm_rope_tokens,
        batch * length * len(targets),
        targets[0].device,
        **length_arguments(length),
        rotated_end=min(rotated_length, ends[0]),
        packed=tuple(rows_of(stream.packed) for stream in streams),
        weights=tuple((stream.q_weight, stream.k_weight) for stream in streams),
        bias=bias,
        cos=rows_of(cos),
        sin=rows_of(sin),
        eps=tuple(stream.eps for stream in streams),
        targets=tuple(map(rows_of, targets)),
        first_end=ends[0],
        second_end=ends[1],
        HEADS=heads,
        HEAD_DIM=head_dim,
        VECTORS=warps * _WARP_ELEMENTS // vector,
        VECTOR=vector,
        WARPS=warps,
        num_warps=warps,
        **hardware.early_loads(),
    )
