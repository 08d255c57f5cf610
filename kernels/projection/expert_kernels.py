"""A mixture of experts for up to 16 tokens. An expert that several choose is read once.

The chosen experts are listed in *slots*. A token's *rank* for an expert is that expert's place
among the token's choices, or -1 if it is none of them.
"""

import triton
import triton.language as tl

from ..common.overlap import let_next_start, wait_for_earlier
from .ending import combined
from .matrix_kernel import TOKENS, products


@triton.jit(do_not_specialize=["tokens", "slots"])
def route(
    logits, experts, ranks, shares, tokens, slots,
    EXPERTS: tl.constexpr, CHOSEN: tl.constexpr, NORMALISES: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr, BLOCK: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    """One program fills `experts` by slot, `ranks` by slot and token, and `shares` by rank."""
    let_next_start(DEPENDENT_LAUNCH)
    token, expert = tl.arange(0, BLOCK_TOKENS)[:, None], tl.arange(0, BLOCK)
    inside = (token < tokens) & (expert < EXPERTS)[None, :]
    wait_for_earlier(DEPENDENT_LAUNCH)
    scores = tl.load(logits + token * EXPERTS + expert[None, :], inside, float("-inf"))
    weights = tl.exp(scores - tl.max(tl.where(token < tokens, scores, 0.0), 1)[:, None])
    # Whatever the scores, each token gets so many different experts.
    left = tl.where(inside, tl.where(weights >= 0, weights, 0.0), -1.0)
    rank = tl.full((BLOCK_TOKENS, BLOCK), -1, tl.int32)
    for place in tl.static_range(CHOSEN):
        is_best = inside & (expert[None, :] == tl.argmax(left, 1)[:, None])
        rank, left = tl.where(is_best, place, rank), tl.where(is_best, -1.0, left)
    total = tl.sum(tl.where(rank >= 0, weights, 0.0) if NORMALISES else weights, 1)
    share = weights / tl.where(token < tokens, total[:, None], 1.0)
    tl.store(shares + token * CHOSEN + rank, share, rank >= 0)

    is_used = (tl.max(rank, 0) >= 0).to(tl.int32)
    slot = tl.cumsum(is_used, 0) - 1
    tl.store(experts + slot, expert, is_used == 1)
    tl.store(experts + expert, -1, (expert >= tl.sum(is_used)) & (expert < slots))
    tl.store(ranks + slot[None, :] * TOKENS + token, rank, is_used[None, :] == 1)


@triton.jit(do_not_specialize=["tokens"])
def project_experts(
    x, weight, experts, ranks, out, tokens,
    SIZE: tl.constexpr, CHOSEN: tl.constexpr, FORM: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    """With an activation, the gate and up of each token; without, the down of each choice."""
    let_next_start(DEPENDENT_LAUNCH)
    blocks: tl.constexpr = (SIZE + FORM.rows - 1) // FORM.rows
    slot, token = tl.program_id(0) // blocks, tl.arange(0, TOKENS)
    row = tl.program_id(0) % blocks * FORM.rows + tl.arange(0, FORM.rows)
    wait_for_earlier(DEPENDENT_LAUNCH)
    expert = tl.load(experts + slot).to(tl.int64)
    if expert >= 0:
        rank = tl.load(ranks + slot * TOKENS + token, token < tokens, -1)
        choice, loaded_row = token * CHOSEN + rank, tl.minimum(row, SIZE - 1)
        if FORM.activation is None:
            starts = (expert * SIZE + loaded_row) * FORM.width
            sums = products((weight,), starts, x + choice * FORM.width, rank >= 0, FORM)
        else:
            starts = (expert * 2 * SIZE + loaded_row) * FORM.width
            both = weight, weight + SIZE * FORM.width
            sums = products(both, starts, x + token * FORM.width, token < tokens, FORM)
        inside = (rank >= 0)[None, :] & (row < SIZE)[:, None]
        y = combined(sums, (), FORM)
        tl.store(out + choice[None, :] * SIZE + row[:, None], y, inside)


@triton.jit
def add_choices(
    results, shares, residual, out,
    WIDTH: tl.constexpr, CHOSEN: tl.constexpr, BLOCK: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    let_next_start(DEPENDENT_LAUNCH)
    blocks: tl.constexpr = (WIDTH + BLOCK - 1) // BLOCK
    token = tl.program_id(0) // blocks
    column = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    wait_for_earlier(DEPENDENT_LAUNCH)
    y = tl.zeros((BLOCK,), tl.float32)
    if residual is not None:
        y = tl.load(residual + token * WIDTH + column, column < WIDTH).to(tl.float32)
    for rank in tl.static_range(CHOSEN):
        choice = token * CHOSEN + rank
        y += tl.load(shares + choice) * tl.load(results + choice * WIDTH + column, column < WIDTH)
    tl.store(out + token * WIDTH + column, y, column < WIDTH)
