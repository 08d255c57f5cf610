"""How kernels address views: a tensor is its data and the strides of its leading dimensions."""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .integers import ceil_div

Rows = tuple[Any, ...]


def rows_of(tensor: Tensor) -> Rows:
    """A kernel argument for `row_start`.

    Triton specialises each number in a tuple on being 1 or a multiple of 16. A stride in bytes is
    never 1, and is a multiple of 16 just when 16-byte accesses are safe. So head sizes such as 72
    are vectorised, and a new length compiles nothing. A dimension of size 1 gets stride 0, which
    broadcasts it.
    """
    leading = zip(tensor.shape[:-1], tensor.stride(), strict=False)
    itemsize = tensor.element_size()
    return tensor, *(stride * itemsize if size > 1 else 0 for size, stride in leading)


@triton.jit
def row_start(rows, index):
    """Point to `tensor[index]`. As in broadcasting, a tensor may lack the first dimensions."""
    absent: tl.constexpr = len(index) - (len(rows) - 1)
    start = rows[0].to(tl.pointer_type(tl.int8))
    for axis in tl.static_range(len(rows) - 1):
        start += unsigned(index[absent + axis]) * unsigned(rows[1 + axis])
    return start.to(rows[0].dtype)


@triton.jit
def unsigned(number):
    # A product of two such is one instruction, where a signed one takes three.
    if number.dtype == tl.int32:
        number = number.to(tl.uint32)
    return number.to(tl.int64)


LENGTH_NAMES = ["length", "reciprocal", "shift"]


def length_arguments(length: int) -> dict[str, int]:
    """Give `batch_and_row`'s arguments. The int32 reciprocal is exact for tokens below 2³⁰."""
    shift = 30 + (length - 1).bit_length()
    return {"length": length, "reciprocal": ceil_div(1 << shift, length), "shift": shift}


@triton.jit
def batch_and_row(token, length, reciprocal, shift):
    """Split token number b·L + t. A division would delay the first load by 25 instructions."""
    batch = (unsigned(token) * unsigned(reciprocal) >> shift).to(tl.int32)
    return batch, token - batch * length


class HeadTiles(NamedTuple):
    """Tiles of some tokens by some heads, none of which mixes Q, K and V."""

    tokens: int
    heads: int

    @classmethod
    def of(cls, rows: int, most_heads: int, *head_counts: int) -> "HeadTiles":
        """`rows` and `most_heads` are powers of 2. Tokens fill what an odd head count leaves."""
        heads = math.gcd(rows, most_heads, *head_counts)
        return cls(rows // heads, heads)

    def programs(self, tokens: int, heads: int) -> int:
        return ceil_div(tokens, self.tokens) * (heads // self.heads)


@triton.jit
def tile_origin(HEADS: tl.constexpr, BLOCK_TOKENS: tl.constexpr, BLOCK_HEADS: tl.constexpr):
    """This program's first token and head. Neighbours share tokens, and so their tables."""
    tiles: tl.constexpr = HEADS // BLOCK_HEADS
    return tl.program_id(0) // tiles * BLOCK_TOKENS, tl.program_id(0) % tiles * BLOCK_HEADS
