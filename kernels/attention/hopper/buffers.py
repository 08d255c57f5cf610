"""The shared memory through which the Hopper kernel's three groups of warps hand work on.

The queries and two tiles of 64 keys fill it. Latents take the two slots in turn. Separate keys
always go into the first slot, and their values into the second.

racecheck reports Triton's own start of the warp groups, and the vectors that one group hands to
another. A barrier and an mbarrier order those accesses, but racecheck does not follow that chain.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier
from triton.language import debug_barrier

from ...common.rows import row_start

TILE = gl.constexpr(64)  # keys, and channels after a latent's value
WIDE = gl.constexpr(512)  # channels of a value
SLOTS = gl.constexpr(2)
# For one warpgroup. Eight threads copy 128 bytes of a row.
COPIES = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))
OPERAND = gl.constexpr(gl.NVMMASharedLayout(128, 16, rank=2))
VECTOR = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))
# Triton 3.6 has only the long name, and 3.9 refuses it.
async_load = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared


class RowBuffers(NamedTuple):
    wide: Any  # 512 channels
    rest: Any  # those that follow them in a latent


class Message(NamedTuple):
    """What the softmax sends: a tile's weights and shrinks, or at the end tops and totals."""

    weights: Any
    shrink_or_top: Any
    total: Any


@gluon.jit
def allocate_rows(DTYPE: gl.constexpr, COUNT: gl.constexpr, ROWS: gl.constexpr):
    wide = gl.allocate_shared_memory(DTYPE, [COUNT, ROWS, WIDE], OPERAND)
    return RowBuffers(wide, gl.allocate_shared_memory(DTYPE, [COUNT, ROWS, TILE], OPERAND))


@gluon.jit
def allocate_message(DTYPE: gl.constexpr, ROWS: gl.constexpr):
    weights = gl.allocate_shared_memory(DTYPE, [ROWS, TILE], OPERAND)
    first = gl.allocate_shared_memory(gl.float32, [ROWS], VECTOR)
    return Message(weights, first, gl.allocate_shared_memory(gl.float32, [ROWS], VECTOR))


@gluon.jit
def allocate_barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr):
    barriers = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(COUNT):
        mbarrier.init(barriers.index(slot), count=ARRIVALS)
    return barriers


@gluon.jit
def wait_for(barriers, turn):
    """Turns go round the slots. Those of the round before the first are over from the start."""
    COUNT: gl.constexpr = barriers.shape[0]
    mbarrier.wait(barriers.index(turn & (COUNT - 1)), ((turn & COUNT) != 0).to(gl.int32))


@gluon.jit
def signal(barriers, turn):
    """One thread arrives, once all of its group are here."""
    debug_barrier()
    mbarrier.arrive(barriers.index(turn & (barriers.shape[0] - 1)))


@gluon.jit
def start_copy(buffers, slot, rows, index, is_row, WIDTH: gl.constexpr):
    """Rows that do not exist become zeros, since 0 times NaN is NaN."""
    slot &= buffers.wide.shape[0] - 1
    start = row_start(rows, index)
    channel = gl.arange(0, WIDE, gl.SliceLayout(0, COPIES))[None, :]
    async_load(buffers.wide.index(slot), start + channel, is_row)
    if WIDTH > WIDE:
        channel = WIDE + gl.arange(0, TILE, gl.SliceLayout(0, COPIES))[None, :]
        async_load(buffers.rest.index(slot), start + channel, is_row)


@gluon.jit
def finish_copies():
    """Wait for the copies that this group of warps made for its own products."""
    async_copy.commit_group()
    async_copy.wait_group(0)
    fence_async_shared()
    debug_barrier()
