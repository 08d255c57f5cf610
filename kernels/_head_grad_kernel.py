"""The gradients of `_head_kernel`'s norm and rotation.

One persistent *sweep* turns the gradient back, finds each head's reciprocal root again, and writes
the heads' gradients. It leaves one partial sum of the weight's gradient per program, and a small
second launch adds those in a fixed order, so results are repeatable.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ._head_lanes import (
    channel_step,
    load_angles,
    load_lanes,
    offset_weight,
    rotate_lanes,
    store_lanes,
)
from ._launch import Card, ceil_div, launch, next_power_of_2
from ._norm_rope import reciprocal_root, widen
from ._plan import allocate
from ._rows import (
    LENGTH_NAMES,
    HeadTiles,
    batch_and_row,
    length_arguments,
    row_start,
    rows_of,
    tile_origin,
)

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


@triton.jit
def _sweep_heads(
    incoming, incoming_step, source, source_step, weight, target, partials,
    cos, sin, eps, weight_offset, tokens, length, reciprocal, shift,
    first_token, token_step, tile_token, head,
    HEAD_DIM: tl.constexpr, ROTATED: tl.constexpr, BLOCK_D: tl.constexpr,
    INTERLEAVED: tl.constexpr,
):  # fmt: skip
    """Each lane's two channels are called a and b."""
    if weight is not None:
        w_a, w_b = load_lanes(weight, None, head >= 0, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED)
        w_a, w_b = offset_weight(w_a, weight_offset), offset_weight(w_b, weight_offset)
    dw_a = tl.zeros((head.shape[0], BLOCK_D // 2), tl.float32)
    dw_b = tl.zeros((head.shape[0], BLOCK_D // 2), tl.float32)
    for origin in tl.range(first_token, tokens, token_step, num_stages=1):
        token = origin + tile_token
        inside = token < tokens
        batch, row = batch_and_row(token, length, reciprocal, shift)
        start = row_start(incoming, (batch, row, head))
        a, b = load_lanes(start, incoming_step, inside, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED)
        if weight is not None:
            start = row_start(source, (batch, row, head))
            x_a, x_b = load_lanes(
                start, source_step, inside, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED
            )
        cosine, sine = load_angles(cos, sin, (batch, row), inside, ROTATED, BLOCK_D)

        # With the channels changed round, the same rotation turns the other way.
        b, a = rotate_lanes(widen(b), widen(a), cosine, sine, HEAD_DIM, ROTATED)
        if weight is not None:
            x_a, x_b = widen(x_a), widen(x_b)
            squares = tl.sum(x_a * x_a + x_b * x_b, 1, keep_dims=True)
            # With an eps of 0, a row past the end would put NaN in the weight's gradient.
            scale = tl.where(inside, reciprocal_root(squares, eps, HEAD_DIM), 0.0)
            x_a, x_b = x_a * scale, x_b * scale
            dw_a += a * x_a
            dw_b += b * x_b
            a, b = a * w_a, b * w_b
            along = tl.sum(a * x_a + b * x_b, 1, keep_dims=True) * (1.0 / HEAD_DIM)
            a, b = (a - x_a * along) * scale, (b - x_b * along) * scale
        if target is not None:
            start = row_start(target, (batch, row, head))
            store_lanes(start, a, b, inside, HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED)
    if partials is not None:
        store_lanes(
            partials, tl.sum(dw_a, 0, keep_dims=True), tl.sum(dw_b, 0, keep_dims=True),
            tl.full((1, 1), True, tl.int1), HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED,
        )  # fmt: skip


@triton.jit(do_not_specialize=["tokens", *LENGTH_NAMES, "stripes"])
def _norm_rope_heads_backward(
    tokens, length, reciprocal, shift, stripes, cos, sin, eps, weight_offset,
    q_incoming, q_incoming_step, q, q_step, q_weight, q_target, q_partials,
    k_incoming, k_incoming_step, k, k_step, k_weight, k_target, k_partials,
    Q_HEADS: tl.constexpr, K_HEADS: tl.constexpr, HEAD_DIM: tl.constexpr, ROTATED: tl.constexpr,
    INTERLEAVED: tl.constexpr, BLOCK_TOKENS: tl.constexpr, BLOCK_HEADS: tl.constexpr,
    BLOCK_D: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    # A program keeps its heads, so one weight and one accumulator serve it throughout.
    first_token, first_head = tile_origin(Q_HEADS + K_HEADS, BLOCK_TOKENS, BLOCK_HEADS)
    tile_row = tl.arange(0, BLOCK_TOKENS * BLOCK_HEADS)[:, None]
    tile_token, head = tile_row // BLOCK_HEADS, first_head + tile_row % BLOCK_HEADS
    stripe = first_token // BLOCK_TOKENS
    if DEPENDENT_LAUNCH:
        gdc_launch_dependents()
    if Q_HEADS > 0 and first_head < Q_HEADS:
        _sweep_heads(
            q_incoming, q_incoming_step, q, q_step, q_weight, q_target,
            q_partials + (first_head // BLOCK_HEADS * stripes + stripe) * BLOCK_D
            if q_partials is not None else None,
            cos, sin, eps, weight_offset, tokens, length, reciprocal, shift,
            first_token, stripes * BLOCK_TOKENS, tile_token, head,
            HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED,
        )  # fmt: skip
    elif K_HEADS > 0:
        _sweep_heads(
            k_incoming, k_incoming_step, k, k_step, k_weight, k_target,
            k_partials + ((first_head - Q_HEADS) // BLOCK_HEADS * stripes + stripe) * BLOCK_D
            if k_partials is not None else None,
            cos, sin, eps, weight_offset, tokens, length, reciprocal, shift,
            first_token, stripes * BLOCK_TOKENS, tile_token, head - Q_HEADS,
            HEAD_DIM, ROTATED, BLOCK_D, INTERLEAVED,
        )  # fmt: skip


@triton.jit
def _add_rows(
    partials, rows, total, channel,
    HEAD_DIM: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    sums = tl.zeros((BLOCK_ROWS, channel.shape[0]), tl.float32)
    for first_row in range(0, rows, BLOCK_ROWS):
        row = first_row + tl.arange(0, BLOCK_ROWS)[:, None]
        inside = (row < rows) & (channel[None, :] < HEAD_DIM)
        sums += tl.load(partials + row * BLOCK_D + channel[None, :], inside, 0.0)
    tl.store(total + channel, tl.sum(sums, 0), channel < HEAD_DIM)


@triton.jit(do_not_specialize=["q_rows", "k_rows"])
def _add_weight_gradients(
    q_partials, q_rows, q_total, k_partials, k_rows, k_total,
    HEAD_DIM: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_ROWS: tl.constexpr,
    CHANNELS: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    channel = tl.program_id(0) // 2 * CHANNELS + tl.arange(0, CHANNELS)
    if DEPENDENT_LAUNCH:
        gdc_wait()
    if q_total is not None and tl.program_id(0) % 2 == 0:
        _add_rows(q_partials, q_rows, q_total, channel, HEAD_DIM, BLOCK_D, BLOCK_ROWS)
    if k_total is not None and tl.program_id(0) % 2 == 1:
        _add_rows(k_partials, k_rows, k_total, channel, HEAD_DIM, BLOCK_D, BLOCK_ROWS)


def norm_rope_heads_backward(
    card: Card,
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
    resident = card.multiprocessors * _PROGRAMS_PER_MULTIPROCESSOR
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
        swept |= _sweep_arguments(name, part) | {f"{name}_partials": partials}
        added |= {
            f"{name}_partials": partials,
            f"{name}_rows": programs,
            f"{name}_total": part.of_weight,
        }
    adds = q.of_weight is not None or k.of_weight is not None
    dependent = card.dependent_launch and adds and stripes > 0
    shared = {"HEAD_DIM": head_dim, "BLOCK_D": block_d, "DEPENDENT_LAUNCH": dependent}
    if stripes:
        launch(
            _norm_rope_heads_backward,
            stripes * heads // tiles.heads,
            device,
            tokens=batch * length,
            **length_arguments(length),
            stripes=stripes,
            cos=rows_of(cos),
            sin=rows_of(sin),
            eps=eps,
            weight_offset=weight_offset or None,
            **swept,
            **shared,
            Q_HEADS=q.heads,
            K_HEADS=k.heads,
            ROTATED=2 * cos.shape[-1],
            INTERLEAVED=interleaved,
            BLOCK_TOKENS=tiles.tokens,
            BLOCK_HEADS=tiles.heads,
            num_warps=_WARPS,
            **card.early_loads(),
        )
    if adds:
        launch(
            _add_weight_gradients,
            2 * ceil_div(head_dim, _ADDED_CHANNELS),
            device,
            **added,
            **shared,
            BLOCK_ROWS=_ADDED_ROWS,
            CHANNELS=_ADDED_CHANNELS,
            num_warps=4,
            **({"launch_pdl": True} if dependent else {}),  # AMD has no such option
        )


def _sweep_arguments(name: str, part: HeadGradients) -> dict[str, Any]:
    source = None if part.weight is None else part.source
    return {
        f"{name}_incoming": rows_of(part.incoming),
        f"{name}_incoming_step": channel_step(part.incoming),
        name: None if source is None else rows_of(source),
        f"{name}_step": None if source is None else channel_step(source),
        f"{name}_weight": part.weight,
        f"{name}_target": None if part.of_source is None else rows_of(part.of_source),
    }
