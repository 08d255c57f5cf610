"""Which keys a sequence reads, and which programs read them.

Keys that no query of a sequence can see are left out, and the rest are cut into tiles. A share is
the tiles that one program takes for one KV head. There are two schedules:

- Even: each sequence is cut into the same number of shares.
- Balanced: the tiles of all sequences are laid end to end and cut into shares that differ by at
  most one tile, so a share may hold a piece of a long sequence or several short ones. Lengths are
  on the device, so every program works this out for itself.

`lanes` stands in for a `tl.arange`. Gluon's kernel gives its own, since there a range has a layout.
"""

import triton
import triton.language as tl

from .bundles import Sequence, Walk

EXTENT_COUNTS = ["sequences", "capacity", "prefix", "window", "tokens"]
BLOCK_SEQUENCES = tl.constexpr(128)


@triton.jit
def sequence_of(batch, extent, TILING: tl.constexpr):
    """Whatever the tensors hold, its keys are inside the cache and its queries among the tokens."""
    lengths, sequences, capacity, prefix, window, first_keys, starts, tokens = extent
    exists = batch < sequences
    length = capacity if lengths is None else load_between(lengths + batch, exists, capacity)
    if starts is None:
        first_token, queries = 0, TILING.queries
    else:
        first_token = load_between(starts + batch, exists, tokens)
        queries = load_between(starts + batch + 1, exists, tokens) - first_token
        length = tl.where(queries > 0, length, 0)
    if window is None:
        skipped = 0
    else:
        skipped = length - (queries - 1) - window
        if prefix is not None:
            skipped -= prefix
        skipped = tl.maximum(skipped, 0)
    if first_keys is not None:
        skipped = tl.maximum(skipped, load_between(first_keys + batch, exists, length))
    return Sequence(batch, length, skipped, first_token, queries)


@triton.jit
def load_between(pointer, mask, most):
    """An int32 from 0 to `most`."""
    return tl.minimum(tl.maximum(tl.load(pointer, mask, other=0), 0), most).to(tl.int32)


@triton.jit
def tiles_of(sequence, TILING: tl.constexpr):
    """Count its tiles. With no keys it has an empty one, so that a program writes a result."""
    return tl.maximum(tl.cdiv(sequence.length - sequence.skipped, TILING.block_keys), 1)


@triton.jit
def keys_of_tile(tile, prefix, skipped, TILING: tl.constexpr, lanes=None):
    key = tile * TILING.block_keys + or_range(lanes, TILING.block_keys)
    if prefix is None:
        key += skipped
    else:
        key += tl.where(key < aligned(prefix, TILING), 0, aligned(skipped, TILING))
    if TILING.key_granule > 1:  # Triton 3.8 does not see this through the `where`
        granule: tl.constexpr = TILING.key_granule
        key = tl.max_contiguous(tl.multiple_of(key, granule), granule)
    return key


@triton.jit
def or_range(lanes, COUNT: tl.constexpr):
    return tl.arange(0, COUNT) if lanes is None else lanes


@triton.jit
def aligned(count, TILING: tl.constexpr):
    """Changes no count that matters, but shows the compiler that loads along keys can be wide."""
    return count // TILING.key_granule * TILING.key_granule


@triton.jit
def tiles_before(end, extent, TILING: tl.constexpr, lanes=None):
    """Count the tiles of all the sequences before this one."""
    tiles = or_range(lanes, BLOCK_SEQUENCES) * 0
    for first in tl.range(0, end, BLOCK_SEQUENCES, num_stages=1):
        tiles += _tiles_of_sequences(first, end, extent, TILING, lanes)
    return tl.sum(tiles)


@triton.jit
def cut_into(shares, extent, TILING: tl.constexpr, lanes=None):
    """The batch's tiles, and how many shares get any in the balanced schedule."""
    tiles = tiles_before(extent.sequences, extent, TILING, lanes)
    return tiles.to(tl.uint32), tl.minimum(tiles, shares).to(tl.uint32)


@triton.jit
def first_tile_of(share, cut):
    """⌊share × tiles / shares⌋. Sizes that were all rounded up would drift off equal sequences."""
    tiles, shares = cut
    share = share.to(tl.uint32)
    return (share * (tiles // shares) + share * (tiles % shares) // shares).to(tl.int32)


@triton.jit
def share_of(tile, cut):
    tiles, shares = cut
    return (((tile.to(tl.uint64) + 1) * shares - 1) // tiles).to(tl.int32)


@triton.jit
def locate_share(share, shares, extent, TILING: tl.constexpr, lanes=None):
    cut = cut_into(shares, extent, TILING, lanes)
    start = first_tile_of(share, cut)
    batch, first = locate_tile(start, extent, TILING, lanes)
    return Walk(batch, first, first_tile_of(share + 1, cut) - start)


@triton.jit
def locate_tile(tile, extent, TILING: tl.constexpr, lanes=None):
    """Find the sequence of a tile of the batch, and the tile's number in that sequence."""
    batch, passed, first = 0, 0, 0
    while (batch == first) & (first < extent.sequences):
        tiles = _tiles_of_sequences(first, extent.sequences, extent, TILING, lanes)
        is_passed = passed + tl.cumsum(tiles) <= tile
        if lanes is None:
            counts = tl.where(is_passed[:, None], tl.join(tl.minimum(tiles, 1), tiles), 0)
            more_sequences, more_tiles = tl.split(tl.sum(counts, 0))
        else:  # Gluon cannot broadcast to the layout of a join
            tiles = tl.where(is_passed, tiles, 0)
            more_sequences, more_tiles = tl.sum(tl.minimum(tiles, 1)), tl.sum(tiles)
        batch += more_sequences
        passed += more_tiles
        first += BLOCK_SEQUENCES
    return batch, tile - passed


@triton.jit
def _tiles_of_sequences(first, end, extent, TILING: tl.constexpr, lanes):
    batch = first + or_range(lanes, BLOCK_SEQUENCES)
    return tl.where(batch < end, tiles_of(sequence_of(batch, extent, TILING), TILING), 0)
