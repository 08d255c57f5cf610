"""How the two kernels of `head_grad_kernel` are tiled and launched."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.integers import ceil_div, next_power_of_2
from ..common.rows import HeadTiles, length_arguments, rows_of
from ..runtime.hardware import Hardware
from ..runtime.launch import launch
from ..runtime.plan import allocate
from .head_grad_kernel import Swept, _add_weight_gradients, _norm_rope_heads_backward
from .head_kernel import HeadTiling, Norm, Tables
from .lanes import channel_step

# As many programs as an SM's registers hold, each with one 16-byte load per thread for each half.
# On an H100, 2 and 8 warps were within 1%, three programs cost 3%, and pipelining gained nothing.
_WARPS = 4
_THREAD_BYTES = 16
_MOST_TILE_HEADS = 8
_PROGRAMS_PER_MULTIPROCESSOR = 4

_ADDED_CHANNELS = 8  # for each adding program: one 32-byte sector of every partial sum
_ADDED_ROWS = 512


class HeadGradients(NamedTuple):
    """Of Q or K, with heads as (B, S, H, D). A result that is `None` is not computed."""

    incoming: Tensor
    source: Tensor | None  # needed only with a weight
    weight: Tensor | None
    of_source: Tensor | None
    of_weight: Tensor | None

    @property
    def heads(self) -> int:
        return 0 if self.of_source is None and self.of_weight is None else self.incoming.shape[2]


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
    block_d = next_power_of_2(head_dim)
    lanes = block_d if interleaved else block_d // 2
    rows = _WARPS * 32 * _THREAD_BYTES // (lanes * q.incoming.element_size())
    tiles = HeadTiles.of(max(rows, 1), _MOST_TILE_HEADS, q.heads, k.heads)
    resident = hardware.multiprocessors * _PROGRAMS_PER_MULTIPROCESSOR
    stripes = min(
        max(resident // (heads // tiles.heads), 1), ceil_div(batch * length, tiles.tokens)
    )

    swept: dict[str, Any] = {}
    added: dict[str, Any] = {}
    for name, part in {"q": q, "k": k}.items():
        programs = stripes * part.heads // tiles.heads
        partials = None
        if part.of_weight is not None:
            partials = allocate(part.incoming, (programs, block_d), torch.float32)
        swept[name] = _swept(part, partials)
        added |= {
            f"{name}_partials": partials,
            f"{name}_rows": programs,
            f"{name}_total": part.of_weight,
        }
    adds = q.of_weight is not None or k.of_weight is not None
    dependent = hardware.dependent_launch and adds and stripes > 0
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
            tables=Tables(rows_of(cos), rows_of(sin), None),
            norm=Norm(eps, weight_offset or None),
            **swept,
            TILING=tiling,
            DEPENDENT_LAUNCH=dependent,
            num_warps=_WARPS,
            **hardware.early_loads(),
        )
    if adds:
        launch(
            _add_weight_gradients,
            2 * ceil_div(head_dim, _ADDED_CHANNELS),
            device,
            **added,
            HEAD_DIM=head_dim,
            BLOCK_D=block_d,
            BLOCK_ROWS=_ADDED_ROWS,
            CHANNELS=_ADDED_CHANNELS,
            DEPENDENT_LAUNCH=dependent,
            num_warps=4,
            **({"launch_pdl": True} if dependent else {}),  # AMD has no such option
        )


def _swept(part: HeadGradients, partials: Tensor | None) -> Swept:
    source = None if part.weight is None else part.source
    return Swept(
        incoming=rows_of(part.incoming),
        incoming_step=channel_step(part.incoming),
        source=None if source is None else rows_of(source),
        source_step=None if source is None else channel_step(source),
        weight=part.weight,
        target=None if part.of_source is None else rows_of(part.of_source),
        partials=partials,
    )
