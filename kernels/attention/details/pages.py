"""Reading a sequence's row of the block table."""

import triton
import triton.language as tl

from ...common.rows import row_start
from ...runtime.internals import release_of

# From Triton 3.9 on, ptxas waits for the pages of a tall FP8 tile long before their use.
# `later_entry` keeps that wait short, which saves 8%. With earlier releases it costs up to 4%.
WAITS_EARLY_FOR_PAGES = tl.constexpr(release_of(triton) >= (3, 9))


@triton.jit
def pages_of_tile(table, batch, tile, skipped, length, TILING: tl.constexpr):
    """One for each run of keys that is sure to lie in one page."""
    runs = tl.arange(0, TILING.block_keys // TILING.page_run)
    key = skipped + tile * TILING.block_keys + runs * TILING.page_run
    # Unmasked, the load is issued earlier by newer releases of ptxas. Tall tiles lose 2% by that.
    if TILING.block_rows <= 16:
        entry = tl.minimum(key, tl.maximum(length - 1, 0)).to(tl.uint32) // TILING.page_size
        pages = tl.load(row_start(table, (batch,)) + entry)
    else:
        entry = key.to(tl.uint32) // TILING.page_size
        pages = tl.load(row_start(table, (batch,)) + entry, key < length, other=-1)
    if pages.dtype == tl.int64:
        pages = tl.where(pages >> 31 == 0, pages, -1).to(tl.int32)
    return pages


@triton.jit
def for_each_key(of_runs, TILING: tl.constexpr):
    if TILING.page_run > 1:
        of_runs = tl.broadcast_to(of_runs[:, None], (of_runs.shape[0], TILING.page_run))
        of_runs = of_runs.reshape(TILING.block_keys)
    return of_runs


@triton.jit
def page_of_each_key(pages, key, length, TILING: tl.constexpr):
    """It is −1 past the end."""
    pages = for_each_key(pages, TILING)
    if TILING.page_run > 1 or TILING.block_rows <= 16:
        pages = tl.where(key < length, pages, -1)
    return pages


@triton.jit
def later_entry(table, batch, tile, skipped, length, TILING: tl.constexpr):
    """It is loaded only so that L1 holds it and its neighbours."""
    key = tl.minimum(skipped + (tile + 5) * TILING.block_keys, tl.maximum(length - 1, 0))
    entry = key.to(tl.uint32) // TILING.page_size
    return tl.load(row_start(table, (batch,)) + entry).to(tl.int32)
