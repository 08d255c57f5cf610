"""What a projection computes, and how it is cut into programs. The times are an H100's."""

from typing import NamedTuple

from torch import Tensor

from ..common.integers import ceil_div, next_power_of_2
from ..runtime.hardware import INTERPRETED, Hardware

MOST_TOKENS = 16
MOST_COLUMNS = 2**16  # of a weight, whose row must fit one program's registers
_HELD_BYTES = 100_000  # of weights, in one program's registers
_WARP_LOAD_BYTES = 32 * 16
_PREFETCHED_BYTES = 2**24  # with more, L2 drops them before they are used


class Norm(NamedTuple):
    """An RMS norm, which multiplies by `weight + offset`."""

    weight: Tensor
    eps: float
    offset: float = 0.0


class Tiles(NamedTuple):
    rows: int  # of each weight, in one program
    columns: int  # at a time
    warps: int
    stages: int = 1
    parts: int = 1  # of those columns, which go to different warps
    prefetched: int = 0  # columns, while the launch before still runs


_TALL = Tiles(64, 128, warps=4, stages=4)


class Form(NamedTuple):
    """The kernels' compile-time constants."""

    width: int  # of the input
    activation: str | None  # "silu" or "gelu_tanh"
    rows: int
    columns: int
    parts: int

    @classmethod
    def of(cls, width: int, activation: str | None, tiles: Tiles) -> "Form":
        return cls(width, activation, tiles.rows, tiles.columns, tiles.parts)


def vector_tiles(rows: int, width: int, weights: int, itemsize: int, hardware: Hardware) -> Tiles:
    """For one token. A program reads the same rows of so many `weights`."""
    if INTERPRETED:
        return _few_programs(rows, width)
    block, row_bytes = 4, width * itemsize * weights
    while block > 1 and block * row_bytes > _HELD_BYTES:
        block //= 2
    # Each thread has 16 bytes of a chunk. More warps gain up to 1 µs, unless some of them idle.
    warps = 8 if width * itemsize % 4096 == 0 or row_bytes >= 16384 else 4
    warps = 16 if row_bytes > _HELD_BYTES else warps
    return Tiles(block, min(warps * 512 // itemsize, next_power_of_2(width)), warps)


def matrix_tiles(rows: int, width: int, weights: int, itemsize: int, hardware: Hardware) -> Tiles:
    """For several tokens.

    A launch that starts early fills whichever multiprocessors are free first. Small programs then
    crowd on a few: 2,048 rows of 2,048 take 16 µs more with buffers of 48 KiB. So a program's
    buffers take half of a multiprocessor's shared memory, or more.
    """
    if INTERPRETED:
        return _few_programs(rows, width)._replace(parts=2 if weights == 1 else 1)
    each = ceil_div(rows, hardware.multiprocessors)
    if weights == 2:
        # From 65 to 96 rows each, a few tall programs would run after all the others.
        tiles = Tiles(32, 256, warps=4, stages=4) if each <= 32 or 64 < each <= 96 else _TALL
    elif each <= 16:
        tiles = Tiles(16, 1024, warps=4, stages=3, parts=4)
    elif each <= 32:
        tiles = Tiles(16, 512, warps=4, stages=4, parts=4)
    else:
        tiles = _TALL._replace(stages=6)
    prefetched = 512 if rows * weights * 512 * itemsize <= _PREFETCHED_BYTES else 256
    return _fitted(tiles._replace(prefetched=prefetched), width, weights, itemsize, hardware)


def expert_tiles(rows: int, width: int, weights: int, itemsize: int, hardware: Hardware) -> Tiles:
    """For the `rows` of each expert."""
    if INTERPRETED:
        return _few_programs(rows, width)
    return _fitted(_TALL, width, weights, itemsize, hardware)


def _fitted(tiles: Tiles, width: int, weights: int, itemsize: int, hardware: Hardware) -> Tiles:
    """Shrink for fp32, a narrow input, and cards with less shared memory than an H100."""
    columns = max(min(tiles.columns * 2 // itemsize, next_power_of_2(width)), 16)
    buffers = tiles.stages - (tiles.rows < 64)  # Hopper's large products keep one more
    column_bytes = buffers * (tiles.rows * weights + MOST_TOKENS) * itemsize
    while columns * column_bytes > hardware.shared_bytes - 4096:
        columns //= 2
    # If one load of all threads covers a part's rows, Triton 3.7 to 3.9 lay it out in shared
    # memory so that its rows meet in one bank. That costs 4.5 µs for 1,024 rows of 3,072.
    most_parts = tiles.rows * columns * itemsize // (2 * tiles.warps * _WARP_LOAD_BYTES)
    return tiles._replace(columns=columns, parts=max(min(tiles.parts, most_parts), 1))


def _few_programs(rows: int, width: int) -> Tiles:
    """The interpreter takes as long for a small tile as for a large one."""
    block, columns = (min(max(next_power_of_2(size) // 2, 32), 1024) for size in (rows, width))
    return Tiles(block, columns, warps=4)
