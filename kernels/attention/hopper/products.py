"""The Hopper kernel's two matrix products, for 16, 32 or 64 query rows.

The instruction takes 64 rows of its first operand, but as few as 8 columns of its second. So with
fewer than 64 query rows, both products are transposed, and no rows are computed for nothing.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import warpgroup_mma, warpgroup_mma_wait

from .buffers import TILE, WIDE


@gluon.constexpr_function
def product_layout(warps, columns):
    return gl.NVMMADistributedLayout([3, 0], warps, [16, columns, 16])


@gluon.constexpr_function
def scores_layout(rows):
    """Each row lies in one warp, so that its softmax needs no barrier."""
    if rows == 64:
        return product_layout([4, 1], 64)
    return gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])


@gluon.constexpr_function
def sums_layout(rows):
    """Lay sums out for storing whole 32-byte sectors: 5 µs less with 128 heads on an H100."""
    if rows < 64:
        return gl.BlockedLayout([1, 4], [1, 32], [8, 1], [1, 0])
    return stored_layout(512)


@gluon.constexpr_function
def stored_layout(channels):
    """That of 64 rows of sums, after neighbouring threads have swapped a pair of channels."""
    of_warps = [128] if channels == 512 else []  # two warpgroups share so many
    further = [[0, x] for x in (32, 64, 128, 256) if x < channels and x not in of_warps]
    registers = [[0, 1], [0, 2], [0, 16], [8, 0], *further]
    threads = [[0, 8], [0, 4], [1, 0], [2, 0], [4, 0]]
    warps = [[16, 0], [32, 0], *([0, x] for x in of_warps)]
    return gl.DistributedLinearLayout(registers, threads, warps, [], [64, channels])


@gluon.jit
def start_scores(queries, keys, slot, zero, WIDTH: gl.constexpr):
    ROWS: gl.constexpr = queries.wide.shape[1]
    products = gl.zeros([TILE, ROWS], gl.float32, product_layout([4, 1], ROWS))
    for part in gl.static_range(1 + (WIDTH > WIDE)):
        first, second = queries[part].index(zero), keys[part].index(slot + zero)
        if ROWS < TILE:
            first, second = second, first
        products = warpgroup_mma(
            first, second.permute((1, 0)), products, use_acc=part > 0, is_async=True
        )
    return products


@gluon.jit
def finish_scores(products, ROWS: gl.constexpr):
    products = warpgroup_mma_wait(0, deps=[products])
    if ROWS < TILE:
        products = gl.convert_layout(products.permute(1, 0), scores_layout(ROWS))
    return products


@gluon.jit
def start_sums(ROWS: gl.constexpr):
    if ROWS < TILE:
        sums = gl.full([WIDE, ROWS], 0.0, gl.float32, product_layout([8, 1], ROWS))
    else:
        sums = gl.full([ROWS, WIDE], 0.0, gl.float32, product_layout([4, 2], 128))
    return sums


@gluon.jit
def shrink_sums(sums, shrink):
    CHANNELS: gl.constexpr = 0 if shrink.shape[0] < TILE else 1
    return sums * shrink.load(gl.SliceLayout(CHANNELS, sums.type.layout)).expand_dims(CHANNELS)


@gluon.jit
def add_to_sums(sums, weights, values):
    if weights.shape[0] < TILE:
        sums = warpgroup_mma(values.permute((1, 0)), weights.permute((1, 0)), sums)
    else:
        sums = warpgroup_mma(weights, values, sums)
    return sums


@gluon.jit
def finish_sums(sums, ROWS: gl.constexpr):
    if ROWS < TILE:
        sums = sums.permute(1, 0)
    return gl.convert_layout(sums, sums_layout(ROWS))
