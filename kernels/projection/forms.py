"""What a projection computes, and how it is cut into programs."""

from typing import NamedTuple

from torch import Tensor

from ..common.integers import ceil_div, next_power_of_2
from ..runtime.hardware import INTERPRETED, Hardware

MOST_TOKENS = 16
MOST_COLUMNS = 2**16  # of a weight, whose row must fit one program's registers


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
    row_bytes = width * itemsize * weights
    block = min(max(next_power_of_2(ceil_div(16384, row_bytes)), 1), 16)
    warps = min(max(next_power_of_2(ceil_div(block * row_bytes, 8192)), 4), 16)
    return Tiles(block, min(warps * 512 // itemsize, next_power_of_2(width)), warps)


def matrix_tiles(rows: int, width: int, weights: int, itemsize: int, hardware: Hardware) -> Tiles:
    """For several tokens."""
    if INTERPRETED:
        return _few_programs(rows, width)._replace(parts=2 if weights == 1 and width > 16 else 1)
    block = 32 if rows >= 32 * hardware.multiprocessors else 16
    columns = max(min(512 // itemsize // weights, next_power_of_2(width)), 16)
    return Tiles(block, columns, 4, 4, 1, min(512, columns * 2))


def _few_programs(rows: int, width: int) -> Tiles:
    """The interpreter takes as long for a small tile as for a large one."""
    block, columns = (min(max(next_power_of_2(size) // 2, 16), 1024) for size in (rows, width))
    return Tiles(block, max(columns, min(next_power_of_2(width), 32)), warps=4)
