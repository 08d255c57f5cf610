"""What a program with 64 query rows does differently, since arithmetic bounds it and not memory.

On an H100 these scores save up to 20% of a call, as with 16 queries for each of eight heads.
Programs with fewer rows, with wider heads or with FP8 gain little, or lose up to 14%.
"""

import triton
import triton.language as tl

from .pages import for_each_key
from .scores import in_sight, tanh
from .state import LOG2_E


@triton.constexpr_function
def is_tall(rows, channels, fp8):
    """Not of a whole `Tiling`, which Triton 3.6's interpreter would hand over without its names."""
    return rows == 64 and channels <= 128 and not fp8


@triton.jit
def absence_of(entries, pages, TILING: tl.constexpr):
    """What to add to each key's scores: 0 if its page exists, and otherwise −inf."""
    absence = tl.where(entries.to(tl.uint32) < pages.to(tl.uint32), 0.0, float("-inf"))
    return for_each_key(absence, TILING)[None, :]


@triton.jit
def binary_scores_of(products, terms, extent, sequence, query, key, tile, TILING: tl.constexpr):
    """Scores that are powers of 2 and not of e. Inside a sequence, each takes one instruction."""
    scale, softcap, absence = terms
    if softcap is not None:
        products, scale = tanh(products * scale / softcap), softcap
    scores = products * (scale * LOG2_E) + absence

    first_key = sequence.skipped + tile * TILING.block_keys
    first_position = sequence.length - sequence.queries
    is_at_an_edge = first_key + TILING.block_keys > first_position + 1
    if extent.window is not None:
        is_at_an_edge |= first_key < sequence.length - extent.window
    if is_at_an_edge:
        position = (first_position + query)[:, None]
        visible = in_sight(position, key[None, :], None, extent.window, TILING.causal)
        if not TILING.causal:
            visible &= key[None, :] < sequence.length
        scores = tl.where(visible, scores, float("-inf"))
    return scores
