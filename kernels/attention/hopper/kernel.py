"""Attention over 512 channels on Hopper, in Gluon, on the balanced schedule of `attention_kernel`.

The output of 64 query rows fills half of a multiprocessor's registers, so plain Triton has to split
the channels between programs, each of which computes every score. Here three groups of warps walk
through the same tiles: one loads them, one computes their weights, and one sums the values.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ...common.rows import row_start
from ..details.bundles import Extent, Results, State
from ..details.keys import (
    EXTENT_COUNTS,
    tiles_of,
)
from ..details.queries import head_and_query, index_of
from ..details.scores import scores_of
from ..details.state import STATISTICS, load_sinks, store_partial, store_result, weigh
from .buffers import (
    COPIES,
    SLOTS,
    TILE,
    WIDE,
    allocate_barriers,
    allocate_message,
    allocate_rows,
    finish_copies,
    signal,
    start_copy,
    wait_for,
)
from .products import (
    add_to_sums,
    finish_scores,
    finish_sums,
    scores_layout,
    shrink_sums,
    start_scores,
    start_sums,
    sums_layout,
)
from .work import Work, find_keys, goes_on, locate_program, next_piece, place_of


@gluon.jit(do_not_specialize=[*EXTENT_COUNTS, "shares", "pages"])
def hopper_attention_kernel(
    q, k, v, table, pages, bias, scale, softcap, out, lse, sinks, partials,
    lengths, sequences, capacity, prefix, window, first_keys, starts, tokens, shares,
    TILING: gl.constexpr,
):  # fmt: skip
    gdc_wait()
    gdc_launch_dependents()  # only now, since the merge reads the lengths before it waits
    ROWS: gl.constexpr = TILING.block_rows
    extent = Extent(lengths, sequences, capacity, prefix, window, first_keys, starts, tokens)
    share, walk, kv_head, first_row = locate_program(extent, shares, TILING)
    work = Work(walk, extent, kv_head, first_row)

    DTYPE: gl.constexpr = q[0].dtype.element_ty
    # Each has its buffers, a barrier that says they are full, and one that says they are free.
    slots = allocate_rows(DTYPE, SLOTS, TILE)
    tiles = slots, allocate_barriers(SLOTS, 128), allocate_barriers(SLOTS, 1)
    mail = allocate_message(DTYPE, ROWS), allocate_barriers(1, 1), allocate_barriers(1, 1)
    queries = allocate_rows(DTYPE, 1, ROWS)
    STEP: gl.constexpr = 1 if v is None else 2  # slots for each tile
    results, terms = Results(out, lse, sinks), (scale, softcap, bias)
    gl.warp_specialize(
        [
            (_sum_values, (work, tiles, mail, results, partials, share, shares, STEP, TILING)),
            (_weigh_keys, (work, tiles, mail, q, queries, table, pages, terms, STEP, TILING)),
            (_load_tiles, (work, tiles, k, v, table, pages, TILING)),
        ],
        [4, 4],  # warps for the second and the third
        # Their registers. The first has the rest of `maxnreg`.
        [136, 40] if ROWS == TILE else [96, 56],
    )


@gluon.jit
def _load_tiles(work, tiles, k, v, table, pages, TILING: gl.constexpr):
    walk, turn = work.walk, 0
    while goes_on(walk, work):
        sequence, first, _, stop, walk = next_piece(walk, work, TILING)
        for tile in range(first, stop):
            ROWS: gl.constexpr = gl.SliceLayout(1, COPIES)
            key, page, exists = find_keys(work, sequence, tile, table, pages, ROWS, TILING)
            if table is not None:
                key = key.to(gl.uint32) % TILING.page_size
            index = (key * 0 + page)[:, None], work.kv_head, key[:, None]
            _load_slot(tiles, turn, k, index, exists[:, None], TILING.key_dim)
            turn += 1
            if v is not None:
                _load_slot(tiles, turn, v, index, exists[:, None], WIDE)
                turn += 1


@gluon.jit
def _load_slot(tiles, turn, rows, index, exists, WIDTH: gl.constexpr):
    buffers, full, free = tiles
    wait_for(free, turn - SLOTS)
    start_copy(buffers, turn, rows, index, exists, WIDTH)
    async_copy.mbarrier_arrive(full.index(turn & (SLOTS - 1)), increment_count=False)


@gluon.jit
def _weigh_keys(
    work, tiles, mail, q, queries, table, pages, terms, STEP: gl.constexpr, TILING: gl.constexpr
):
    buffers, full, free = tiles
    message, sent, read = mail
    scale, softcap, bias = terms
    SCORES: gl.constexpr = scores_layout(TILING.block_rows)
    walk, turn, messages = work.walk, 0, 0
    while goes_on(walk, work):
        sequence, first, _, stop, walk = next_piece(walk, work, TILING)
        copied = place_of(work, sequence, COPIES, TILING)
        index = index_of(sequence, copied.row[:, None], TILING)
        start_copy(queries, turn, q, index, copied.is_row[:, None], TILING.key_dim)
        place = place_of(work, sequence, SCORES, TILING)
        head, query = head_and_query(place.row, TILING)
        if bias is not None:
            row_bias = gl.load(row_start(bias, (sequence.batch,)) + head, place.is_row, other=0.0)
        finish_copies()

        top = gl.full([TILING.block_rows], float("-inf"), gl.float32, gl.SliceLayout(1, SCORES))
        total = gl.zeros_like(top)
        for tile in range(first, stop):
            wait_for(full, turn)
            fence_async_shared()
            zero = turn >> 31  # with a plain 0, every product's address would be kept in a register
            products = start_scores(queries, buffers, turn & (SLOTS - 1), zero, TILING.key_dim)
            COLUMNS: gl.constexpr = gl.SliceLayout(0, SCORES)
            key, _page, exists = find_keys(work, sequence, tile, table, pages, COLUMNS, TILING)
            products = finish_scores(products, TILING.block_rows)
            if STEP == 2:
                signal(free, turn)
            row_terms = scale, softcap, None if bias is None else row_bias
            scores = scores_of(
                products, row_terms, work.extent, sequence, query, key, exists[None, :], TILING
            )
            top, weights, shrink = weigh(top, scores)
            wait_for(read, messages - 1)
            message.weights.store(weights.to(message.weights.dtype))
            message.shrink_or_top.store(shrink)
            fence_async_shared()
            signal(sent, messages)
            total = total * shrink + gl.sum(weights, 1)
            turn += STEP
            messages += 1
        wait_for(read, messages - 1)
        message.shrink_or_top.store(top)
        message.total.store(total)
        signal(sent, messages)
        messages += 1


@gluon.jit
def _sum_values(
    work, tiles, mail, results, partials, share, shares, STEP: gl.constexpr, TILING: gl.constexpr
):
    buffers, full, free = tiles
    message, sent, read = mail
    SUMS: gl.constexpr = sums_layout(TILING.block_rows)
    ROWS: gl.constexpr = gl.SliceLayout(1, SUMS)
    COLUMNS: gl.constexpr = gl.SliceLayout(0, SUMS)
    walk, turn, messages = work.walk, STEP - 1, 0
    while goes_on(walk, work):
        sequence, first, end, stop, walk = next_piece(walk, work, TILING)
        weighted = start_sums(TILING.block_rows)
        for _tile in range(first, stop):
            wait_for(sent, messages)
            weighted = shrink_sums(weighted, message.shrink_or_top)
            if STEP == 2:  # latents were there before their weights
                wait_for(full, turn)
                fence_async_shared()
            weighted = add_to_sums(
                weighted, message.weights, buffers.wide.index(turn & (SLOTS - 1))
            )
            signal(free, turn)
            signal(read, messages)
            turn += STEP
            messages += 1
        weighted = finish_sums(weighted, TILING.block_rows)
        # With a plain 0, each row's head and query would be kept through the loop, and spill.
        zero = turn >> 31 if TILING.ragged else 0
        rows = Work(work.walk, work.extent, work.kv_head, work.first_row + zero)
        place = place_of(rows, sequence, SUMS, TILING)
        sink = load_sinks(results.sinks, place, TILING)
        wait_for(sent, messages)
        state = State(message.shrink_or_top.load(ROWS), message.total.load(ROWS), weighted)
        signal(read, messages)
        messages += 1
        channels = gl.arange(0, WIDE, COLUMNS)
        if end - first == tiles_of(sequence, TILING):
            store_result(results, sequence, place, state, sink, TILING, channels)
        else:
            slot = gl.where(first == 0, shares + share, share)
            words = gl.arange(0, STATISTICS, COLUMNS)
            store_partial(partials, slot, place, state, TILING, channels, words)
