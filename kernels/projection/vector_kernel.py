"""Projecting one token. A program holds its rows of the weights in registers.

It loads them before it waits for the launch before it, so memory stays busy between launches.
"""

import triton
import triton.language as tl

from ..common.arithmetic import reciprocal_root, widen
from ..common.overlap import let_next_start, wait_for_earlier
from .ending import combined, load_biases


@triton.jit
def project_vector(
    x, weights, biases, norm, residual, out,
    SIZES: tl.constexpr, FORM: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    let_next_start(DEPENDENT_LAUNCH)
    first, column = tl.program_id(0) * FORM.rows, 0
    # Branches, since selecting between pointers crashes the AMD back end of Triton 3.6.
    for PART in tl.static_range(len(SIZES)):
        if (first >= 0) & (first < SIZES[PART]):
            _project_rows(
                x, weights[PART], biases[PART], norm, residual, out, first, column,
                SIZES[PART], FORM, DEPENDENT_LAUNCH,
            )  # fmt: skip
        first -= tl.cdiv(SIZES[PART], FORM.rows) * FORM.rows
        column += SIZES[PART]


@triton.jit
def _project_rows(
    x, weights, biases, norm, residual, out, first, column,
    SIZE: tl.constexpr, FORM: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    CHUNKS: tl.constexpr = (FORM.width + FORM.columns - 1) // FORM.columns
    own = tl.arange(0, FORM.rows)
    if SIZE % FORM.rows:
        own = tl.minimum(own, SIZE - 1 - first)  # the last row is computed and stored again
    start = first.to(tl.int64) * FORM.width
    tiles, scales = (), ()
    for chunk in tl.static_range(CHUNKS):
        for index in tl.static_range(len(weights)):
            rows = weights[index] + start + own[:, None] * FORM.width
            tiles += (_load_chunk(rows, chunk, FORM, "evict_first"),)
        if norm is not None:
            scales += (_load_chunk(norm.weight, chunk, FORM, ""),)
    added = load_biases(biases, first + own)
    wait_for_earlier(DEPENDENT_LAUNCH)

    if residual is not None:
        before = tl.load(residual + column + first + own)
    values, squares = (), tl.full((1, FORM.columns), 0, tl.float32)
    for chunk in tl.static_range(CHUNKS):
        value = widen(_load_chunk(x, chunk, FORM, ""))
        if norm is not None:
            squares += value * value
            value *= widen(scales[chunk]) + norm.offset
        values += (value,)
    sums = ()
    for index in tl.static_range(len(weights)):
        products = widen(tiles[index]) * values[0]
        for chunk in tl.static_range(1, CHUNKS):
            products += widen(tiles[chunk * len(weights) + index]) * values[chunk]
        sums += (tl.sum(products, 1),)
    if norm is not None:
        scale, scaled = reciprocal_root(tl.sum(squares), norm.eps, FORM.width), ()
        for index in tl.static_range(len(weights)):
            scaled += (sums[index] * scale,)
        sums = scaled
    y = combined(sums, added, FORM)
    if residual is not None:
        y += widen(before)
    tl.store(out + column + first + own, y)


@triton.jit
def _load_chunk(rows, CHUNK: tl.constexpr, FORM: tl.constexpr, EVICTION: tl.constexpr):
    column = CHUNK * FORM.columns + tl.arange(0, FORM.columns)[None, :]
    if FORM.width >= (CHUNK + 1) * FORM.columns:
        loaded = tl.load(rows + column, eviction_policy=EVICTION)
    else:
        loaded = tl.load(rows + column, column < FORM.width, 0.0, eviction_policy=EVICTION)
    return loaded
