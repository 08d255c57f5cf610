"""How `head_grad_kernel` is tiled and launched."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...common.integers import ceil_div, next_power_of_2
from ...common.rows import HeadTiles, length_arguments, rows_of
from ...runtime.hardware import Hardware
from ...runtime.launch import launch
from ...runtime.replay.plan import allocate
from .head_grad_kernel import Swept, _norm_rope_heads_backward
from .head_kernel import HeadTiling, Norm, tables_of
from .lanes import channel_step
from .spans import block_dim_for
from .weight_gradients import Sums, add_weight_gradients

# As many programs as an SM's registers hold, each with one 16-byte load per thread for each half.
# On an H100, 2 and 8 warps were within 1%, three programs cost 3%, and pipelining gained
# no more than 0.6%.
_WARPS = 4
_THREAD_BYTES = 16
_MOST_TILE_HEADS = 8
_PROGRAMS_PER_MULTIPROCESSOR = 4
# Pairs take one load, so a tile is half as large. With four programs they take 11% longer.
_PROGRAMS_FOR_PAIRS = 6
# On an H200 these gain another 8%. Other tensors and other cards' compilers need more registers.
_PROGRAMS_FOR_LEAN_PAIRS, _REGISTERS_FOR_LEAN_PAIRS = 8, 64


class HeadGradients(NamedTuple):
    """The gradients of Q or K, with heads as (B, S, H, D). One that is `None` is not computed."""

    incoming: Tensor
    source: Tensor | None  # needed only with a weight
    weight: Tensor | None
    of_source: Tensor | None
    of_weight: Tensor | None

    @property
    def heads(self) -> int:
        return 0 if self.of_source is None and self.of_weight is None else self.incoming.shape[2]

    def sums(self, programs: int, width: int) -> Sums:
        if self.of_weight is None:
            return None
        return allocate(self.incoming, (programs, width), torch.float32), self.of_weight

    def swept(self, sums: Sums) -> Swept:
        source = None if self.weight is None else self.source
        return Swept(
            incoming=rows_of(self.incoming),
            incoming_step=channel_step(self.incoming),
            source=None if source is None else rows_of(source),
            source_step=None if source is None else channel_step(source),
            weight=self.weight,
            target=None if self.of_source is None else rows_of(self.of_source),
            partials=sums[0] if sums else None,
        )


def norm_rope_heads_backward(
    hardware: Hardware,
    q: HeadGradients,
    k: HeadGradients,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool,
    eps: float,
    weight_offset: float,
) -> None:
    """Overwrite the gradients that are asked for. Without tokens, a weight's gradient is 0."""
    batch, length, _, head_dim = q.incoming.shape
    device, heads = q.incoming.device, q.heads + k.heads
    if heads == 0:
        return
    block_d = block_dim_for(
        batch * length * heads, head_dim, q.incoming.element_size(), interleaved, hardware
    )
    lanes = block_d if interleaved else block_d // 2
    # Two spans share their sums, which in one warp takes no barrier. That gains 2 to 6% on an H200.
    warps = 1 if block_d < head_dim else _WARPS
    rows = warps * 32 * _THREAD_BYTES // (lanes * q.incoming.element_size())
    tiles = HeadTiles.of(max(rows, 1), _MOST_TILE_HEADS, q.heads, k.heads)
    programs = _PROGRAMS_FOR_PAIRS if interleaved else _PROGRAMS_PER_MULTIPROCESSOR
    registers = hardware.early_loads()
    given = [x for x in (q.incoming, q.source, k.incoming, k.source, cos, sin) if x is not None]
    if interleaved and hardware.hopper and all(map(_is_lean, given)):
        programs = _PROGRAMS_FOR_LEAN_PAIRS
        registers = hardware.early_loads(_REGISTERS_FOR_LEAN_PAIRS)
    resident = hardware.multiprocessors * programs * _WARPS // warps
    stripes = min(
        max(resident // (heads // tiles.heads), 1), ceil_div(batch * length, tiles.tokens)
    )

    q_sums, k_sums = (
        part.sums(stripes * part.heads // tiles.heads, next_power_of_2(head_dim)) for part in (q, k)
    )
    dependent = hardware.dependent_launch and bool(q_sums or k_sums) and stripes > 0
    tiling = HeadTiling(
        q.heads,
        k.heads,
        heads,
        head_dim,
        rotated=2 * cos.shape[-1],
        interleaved=interleaved,
        block_tokens=tiles.tokens,
        block_heads=tiles.heads,
        block_dim=block_d,
    )
    if stripes:
        launch(
            _norm_rope_heads_backward,
            stripes * heads // tiles.heads,
            device,
            tokens=batch * length,
            **length_arguments(length),
            stripes=stripes,
            tables=tables_of(cos, sin),
            norm=Norm(eps, weight_offset or None),
            q=q.swept(q_sums),
            k=k.swept(k_sums),
            TILING=tiling,
            DEPENDENT_LAUNCH=dependent,
            num_warps=warps,
            **registers,
        )
    add_weight_gradients(q_sums, k_sums, dependent=dependent)


def _is_lean(tensor: Tensor) -> bool:
    return tensor.itemsize == 2 and tensor.shape[-1] % 8 == 0 and channel_step(tensor) is None
