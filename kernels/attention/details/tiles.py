"""Attention of some query rows over a run of one sequence's tiles."""

import triton
import triton.language as tl

from ...common.arithmetic import join_pairs
from ...common.fp8 import load_scale
from ...common.prefetch import keep_loaded, prefetch
from ...common.rows import row_start
from .bundles import State
from .keys import aligned, keys_of_tile
from .operands import load_keys, load_latents, load_queries, load_values
from .pages import WAITS_EARLY_FOR_PAGES, later_entry, page_of_each_key, pages_of_tile
from .products import exact_product
from .queries import head_and_query, index_of
from .scores import scores_of
from .state import LOG2_E, weigh
from .tall import absence_of, binary_scores_of, is_tall

# An FP8 cache is multiplied in fp16, where weights under 2⁻¹⁴ would lose bits that bf16 keeps.
_WEIGHT_FACTOR = tl.constexpr(2.0**15)


@triton.jit
def attend(
    inputs, extent, place, kv_head, sequence, first, end,
    TILING: tl.constexpr, BALANCED: tl.constexpr,
):  # fmt: skip
    """The softmax's state after the tiles from `first` up to `end`."""
    q, k, v, table, pages, bias, scale, softcap, k_scale, v_scale = inputs
    prefix = extent.prefix
    batch, length, skipped, _, _ = sequence
    row, is_row, first_channel = place
    head, query = head_and_query(row, TILING)
    value_channel = first_channel + tl.arange(0, TILING.block_channels)
    if TILING.ragged and TILING.row_blocks > 1:
        end = tl.where(tl.min(tl.where(is_row, 0, 1)) == 0, end, first)

    if table is not None:
        next_page = pages_of_tile(table, batch, first, skipped, length, TILING)
    if k_scale is not None:
        scale *= load_scale(k_scale, kv_head)
    value_scale = 1.0 if v_scale is None else load_scale(v_scale, kv_head)
    query_index = index_of(sequence, row[:, None], TILING)
    if v is None:
        queries = load_latents(q, query_index, is_row[:, None], first_channel, TILING)
    else:
        queries, scale = load_queries(q, query_index, is_row[:, None], scale, TILING)
    if bias is not None:
        row_bias = tl.load(row_start(bias, (batch,)) + head, is_row, other=0.0)

    BLOCK_ROWS: tl.constexpr = TILING.block_rows
    # Where warps share a row, summing it takes barriers, so that waits until after the loop.
    TOTALS: tl.constexpr = TILING.block_keys if BLOCK_ROWS < 64 else 1
    top = tl.full([BLOCK_ROWS], float("-inf"), tl.float32)
    totals = tl.zeros([BLOCK_ROWS, TOTALS], tl.float32)
    CHANNELS: tl.constexpr = TILING.block_channels
    if TILING.fp8:  # the even and the odd channels
        half = tl.zeros([BLOCK_ROWS, CHANNELS // 2], tl.float32)
        weighted = (half, half)
    else:
        weighted = (tl.zeros([BLOCK_ROWS, CHANNELS], tl.float32),)
    READS_AHEAD: tl.constexpr = (
        table is not None and TILING.fp8 and BLOCK_ROWS == 32 and WAITS_EARLY_FOR_PAGES
    )
    read_ahead = 0
    BINARY: tl.constexpr = is_tall(BLOCK_ROWS, CHANNELS, TILING.fp8) and prefix is None
    # Triton 3.7 to 3.9 may not pipeline a loop whose start comes from other loops.
    origin = first if BALANCED else 0
    for step in range(first - origin, end - origin):
        tile = origin + step
        key = keys_of_tile(tile, prefix, skipped, TILING)
        # Keys that do not exist are masked as they are loaded, since 0 times NaN is NaN.
        if table is None:
            index = batch, kv_head, key[:, None]
            is_read = key[:, None] < aligned(length, TILING)
            visible = key[None, :] < aligned(length, TILING)
            absence = 0.0
        else:
            if READS_AHEAD:
                ahead = later_entry(table, batch, tile, skipped, length, TILING)
            # One tile ahead. Left to Triton's pipeline, page numbers would queue behind K and V.
            page = page_of_each_key(next_page, key, length, TILING)
            if BINARY:
                absence = absence_of(next_page, pages, TILING)
            next_page = pages_of_tile(table, batch, tile + 1, skipped, length, TILING)
            index = page[:, None], kv_head, key[:, None].to(tl.uint32) % TILING.page_size
            is_read = page[:, None].to(tl.uint32) < pages.to(tl.uint32)  # also rules out negatives
            visible = page[None, :].to(tl.uint32) < pages.to(tl.uint32)

        if v is None:
            keys = load_latents(k, index, is_read, first_channel, TILING)
        else:
            keys = load_keys(k, index, is_read, queries[0].dtype, TILING)
        if v is None:
            values = (keys[0],)
        elif TILING.keys_innermost:
            start = row_start(v, (batch, kv_head, value_channel[:, None]))
            inside = (value_channel < TILING.head_dim)[:, None] & visible
            values = (tl.trans(tl.load(start + key[None, :], inside, other=0.0)),)
            if TILING.key_granule == 1:
                later = tl.minimum(tile + 2, end - 1)
                _prefetch_values(v, place, kv_head, batch, later, prefix, skipped, length, TILING)
        else:
            values = load_values(v, index, is_read, first_channel, queries[0].dtype, TILING)

        scores = _products_with(queries, keys)
        if BINARY:
            terms = scale, softcap, absence
            scores = binary_scores_of(scores, terms, extent, sequence, query, key, tile, TILING)
        else:
            terms = scale, softcap, None if bias is None else row_bias
            scores = scores_of(scores, terms, extent, sequence, query, key, visible, TILING)
        top, totals, weighted = _absorb(top, totals, weighted, scores, values, TILING, BINARY)
        if READS_AHEAD:
            read_ahead |= ahead
    if READS_AHEAD:
        keep_loaded(read_ahead)
    if TILING.fp8:
        whole = join_pairs(weighted[0], weighted[1]) * (1 / _WEIGHT_FACTOR) * value_scale
    else:
        whole = weighted[0]
    return State(top * (1 / LOG2_E) if BINARY else top, tl.sum(totals, 1), whole)


@triton.jit
def _products_with(queries, keys):
    products = tl.zeros((queries[0].shape[0], keys[0].shape[0]), tl.float32)
    for part in tl.static_range(len(keys)):
        if queries[0].dtype == tl.float32:
            products += exact_product(queries[part], tl.trans(keys[part]))
        else:
            products = tl.dot(queries[part], tl.trans(keys[part]), products)
    return products


@triton.jit
def _absorb(top, totals, weighted, scores, values, TILING: tl.constexpr, BINARY: tl.constexpr):
    new_top, weights, shrink = weigh(top, scores, BINARY)
    shrink = shrink[:, None]
    factors = (weights * _WEIGHT_FACTOR if TILING.fp8 else weights).to(values[0].dtype)
    sums = ()
    for part in tl.static_range(len(values)):
        if factors.dtype == tl.float32:
            # Summed apart, so that rounding error grows with the tiles and not with the keys.
            sums += (tl.fma(weighted[part], shrink, exact_product(factors, values[part])),)
        else:
            sums += (tl.dot(factors, values[part], weighted[part] * shrink),)
    if totals.shape[1] == 1:
        weights = tl.sum(weights, 1, keep_dims=True)
    return new_top, totals * shrink + weights, sums


@triton.jit
def _prefetch_values(v, place, kv_head, batch, tile, prefix, skipped, length, TILING: tl.constexpr):
    """Prefetch loads too narrow for Triton's pipeline. It saves 7% at 4,097 keys on an H100."""
    channel = tl.minimum(
        place.first_channel + tl.arange(0, TILING.block_channels), TILING.head_dim - 1
    )
    key = tile * TILING.block_keys + tl.arange(0, (TILING.block_keys + 63) // 64) * 64
    key = tl.minimum(key + tl.where(key < prefix, 0, skipped), length - 1)
    prefetch(row_start(v, (batch, kv_head, channel[:, None])) + key[None, :])
