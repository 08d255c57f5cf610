"""The tiles of a program, through which each of its groups of warps walks for itself."""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from ...common.rows import row_start
from ..details.bundles import Place, Walk
from ..details.keys import BLOCK_SEQUENCES, keys_of_tile, locate_share, sequence_of, tiles_of
from ..details.queries import head_and_query, place_in
from ..details.shapes import WARPGROUP_ROWS


class Work(NamedTuple):
    walk: Any
    extent: Any
    kv_head: Any
    first_row: Any


@gluon.jit
def locate_program(extent, shares, TILING: gl.constexpr):
    program = gl.program_id(0)
    first_row = program % TILING.row_blocks * TILING.block_rows
    program //= TILING.row_blocks
    kv_head, share = program % TILING.kv_heads, program // TILING.kv_heads
    # Each warp has all of the sequences, so that their sums need no barrier.
    lanes = gl.arange(0, BLOCK_SEQUENCES, gl.BlockedLayout([4], [32], [gl.num_warps()], [0]))
    return share, locate_share(share, shares, extent, TILING, lanes), kv_head, first_row


@gluon.jit
def next_piece(walk, work, TILING: gl.constexpr):
    """A sequence, its tiles that are this program's, where to stop reading, and the walk on."""
    batch, first, left = walk
    sequence = sequence_of(batch, work.extent, TILING)
    end = gl.minimum(first + left, tiles_of(sequence, TILING))
    stop = end
    if TILING.ragged and TILING.row_blocks > 1:
        stop = gl.where(head_and_query(work.first_row, TILING)[1] < sequence.queries, end, first)
    return sequence, first, end, stop, Walk(batch + 1, first * 0, left - (end - first))


@gluon.jit
def goes_on(walk, work):
    return (walk.left > 0) & (walk.batch < work.extent.sequences)


@gluon.jit
def place_of(work, sequence, LAYOUT: gl.constexpr, TILING: gl.constexpr, PART: gl.constexpr = 0):
    """Of the program's rows, or of one part of them if it has more than a warpgroup takes."""
    ROWS: gl.constexpr = min(TILING.block_rows, WARPGROUP_ROWS)
    lanes = gl.arange(PART * ROWS, (PART + 1) * ROWS, gl.SliceLayout(1, LAYOUT))
    row_in_group = work.first_row + lanes
    row = work.kv_head * TILING.group_rows + row_in_group
    return place_in(sequence, Place(row, row_in_group < TILING.group_rows, 0), TILING)


@gluon.jit
def find_keys(work, sequence, tile, table, pages, LAYOUT: gl.constexpr, TILING: gl.constexpr):
    """A tile's keys, their pages, and whether each exists."""
    TILE: gl.constexpr = TILING.block_keys
    batch, length, skipped, _, _ = sequence
    key = keys_of_tile(tile, work.extent.prefix, skipped, TILING, gl.arange(0, TILE, LAYOUT))
    page, exists = batch, key < length
    if table is not None:
        asked = skipped + tile * TILE if TILING.page_run == TILE else key
        entry = asked.to(gl.uint32) // TILING.page_size
        page = gl.load(row_start(table, (batch,)) + entry, asked < length, other=-1)
        exists &= (page >= 0) & (page < pages)
        page = page.to(gl.int32)
    return key, page, exists
