"""Projecting up to 16 tokens, by the matrix units."""

import triton
import triton.language as tl

from ..common.overlap import let_next_start, wait_for_earlier
from ..common.prefetch import prefetch
from .ending import combined, load_biases
from .forms import MOST_TOKENS

TOKENS = tl.constexpr(MOST_TOKENS)


@triton.jit(do_not_specialize=["tokens", "prefetched"])
def project_matrix(
    x, weights, biases, residual, out, tokens, prefetched,
    SIZES: tl.constexpr, TOTAL: tl.constexpr, FORM: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    let_next_start(DEPENDENT_LAUNCH)
    first, column, token = tl.program_id(0) * FORM.rows, 0, tl.arange(0, TOKENS)
    # Branches, since selecting between pointers crashes the AMD back end of Triton 3.6.
    for PART in tl.static_range(len(SIZES)):
        if (first >= 0) & (first < SIZES[PART]):
            row = first + tl.arange(0, FORM.rows)
            loaded_row = tl.minimum(row, SIZES[PART] - 1)
            starts = loaded_row.to(tl.int64) * FORM.width
            _prefetch_rows(weights[PART], starts, prefetched, FORM)
            added = load_biases(biases[PART], loaded_row[:, None])
            wait_for_earlier(DEPENDENT_LAUNCH)
            place = token[None, :] * TOTAL + column + row[:, None]
            inside = (token < tokens)[None, :] & (row < SIZES[PART])[:, None]
            if residual is not None:
                before = tl.load(residual + place, inside)
            sums = products(weights[PART], starts, x + token * FORM.width, token < tokens, FORM)
            y = combined(sums, added, FORM)
            if residual is not None:
                y += before.to(tl.float32)
            tl.store(out + place, y, inside)
        first -= tl.cdiv(SIZES[PART], FORM.rows) * FORM.rows
        column += SIZES[PART]


@triton.jit
def products(weights, starts, inputs, is_token, FORM: tl.constexpr):
    """Give (rows, tokens) for each of one or two weights, whose rows begin at `starts`."""
    if FORM.parts == 1:
        column = tl.arange(0, FORM.columns)
        across, down, starts = column[None, :], column[:, None], starts[:, None]
        inputs, is_token = inputs[None, :], is_token[None, :]
        first = tl.full((FORM.rows, TOKENS), 0, tl.float32)
    else:
        each: tl.constexpr = FORM.columns // FORM.parts
        part = tl.arange(0, FORM.parts)[:, None, None] * each
        across = part + tl.arange(0, each)[None, None, :]
        down = part + tl.arange(0, each)[None, :, None]
        starts = starts[None, :, None]
        inputs, is_token = inputs[None, None, :], is_token[None, None, :]
        first = tl.full((FORM.parts, FORM.rows, TOKENS), 0, tl.float32)
    second = first
    for done in range(0, FORM.width, FORM.columns):
        left = FORM.width - done if FORM.width % FORM.columns else FORM.columns
        values = tl.load(inputs + done + down, is_token & (down < left), 0.0)
        place, inside = starts + done + across, across < left
        tile = tl.load(weights[0] + place, inside, 0.0, eviction_policy="evict_first")
        first = tl.dot(tile, values, first, input_precision="ieee")
        if len(weights) == 2:
            tile = tl.load(weights[1] + place, inside, 0.0, eviction_policy="evict_first")
            second = tl.dot(tile, values, second, input_precision="ieee")
    if FORM.parts > 1:
        first, second = tl.sum(first, 0), tl.sum(second, 0)
    return first, second


@triton.jit
def _prefetch_rows(weights, starts, columns, FORM: tl.constexpr):
    for done in range(0, columns, 256):
        line = tl.minimum(done + tl.arange(0, 4) * 64, FORM.width - 1)
        for index in tl.static_range(len(weights)):
            prefetch(weights[index] + starts[:, None] + line[None, :])
