"""Where the query rows of a sequence lie. A row is one query of one head.

Rows are numbered h·T + t. In a ragged batch, those of one KV head are instead ordered by query, so
that the rows which a sequence lacks come last, and whole programs can leave them out.
"""

import triton
import triton.language as tl

from ...common.rows import row_start, unsigned
from .bundles import Place
from .keys import load_between

_BLOCK_SEQUENCES = tl.constexpr(128)
_BLOCK_VALUES = tl.constexpr(256)
_MOST_UNROLLED_VALUES = tl.constexpr(8192)


@triton.jit
def head_and_query(row, TILING: tl.constexpr):
    if TILING.ragged:
        GROUP: tl.constexpr = TILING.group_rows // TILING.queries
        head = row // TILING.group_rows * GROUP + row % GROUP
        query = row % TILING.group_rows // GROUP
    else:
        head, query = row // TILING.queries, row % TILING.queries
    return head, query


@triton.jit
def place_in(sequence, place, TILING: tl.constexpr):
    """Leave out the rows that this sequence lacks."""
    row, is_row, first_channel = place
    if TILING.ragged:
        is_row &= head_and_query(row, TILING)[1] < sequence.queries
    return Place(row, is_row, first_channel)


@triton.jit
def index_of(sequence, row, TILING: tl.constexpr):
    """Index `q` and `o`, which are (B, H, T, D), or (tokens, H, D) in a ragged batch."""
    head, query = head_and_query(row, TILING)
    return (sequence.first_token + query, head) if TILING.ragged else (sequence.batch, head, query)


@triton.jit
def lse_pointers(lse, sequence, row, TILING: tl.constexpr):
    if TILING.ragged:
        token, head = index_of(sequence, row, TILING)
        pointers = lse + unsigned(token) * (TILING.rows // TILING.queries) + head
    else:
        pointers = lse + unsigned(sequence.batch) * TILING.rows + row
    return pointers


@triton.jit
def fill_if_left_out(out, lse, token, extent, TILING: tl.constexpr):
    """A token of no sequence has seen no key. One past a sequence's most queries gets NaN."""
    sequences, starts, tokens = extent.sequences, extent.starts, extent.tokens
    is_padding = token < load_between(starts, True, tokens)
    is_padding |= token >= load_between(starts + sequences, True, tokens)
    surpluses = tl.zeros([_BLOCK_SEQUENCES], tl.int32)
    for first in tl.range(0, sequences, _BLOCK_SEQUENCES, num_stages=1):
        batch = first + tl.arange(0, _BLOCK_SEQUENCES)
        start = load_between(starts + batch, batch < sequences, tokens)
        end = load_between(starts + batch + 1, batch < sequences, tokens)
        surpluses += (token >= start + TILING.queries) & (token < end)
    if is_padding | (tl.sum(surpluses) > 0):
        HEADS: tl.constexpr = TILING.rows // TILING.queries
        VALUES: tl.constexpr = HEADS * TILING.head_dim
        # The compiler unrolls a loop whose end it knows, and a long one then spills.
        zero = tl.minimum(sequences, 0) if VALUES > _MOST_UNROLLED_VALUES else 0
        for first in tl.range(0, VALUES + zero, _BLOCK_VALUES, num_stages=1):
            value = first + tl.arange(0, _BLOCK_VALUES)
            head, channel = value // TILING.head_dim, value % TILING.head_dim
            o = tl.where(is_padding, 0.0, float("nan"))
            tl.store(row_start(out, (token, head)) + channel, o, head < HEADS)
            logarithm = tl.where(is_padding, float("-inf"), float("nan"))
            tl.store(lse + unsigned(token) * HEADS + value, logarithm, value < HEADS)
