"""Loading from whichever of 3D RoPE's tables or weights an element needs."""

import triton
import triton.language as tl
from triton.language.target_info import is_cuda

from ...common.rows import row_start


@triton.jit
def load_chosen(starts, choice, offset, mask):
    """Load each element at `offset` from `starts[choice]`."""
    if is_cuda():
        address = starts[0] + offset
        for index in tl.static_range(1, len(starts)):
            address = tl.where(choice == index, starts[index] + offset, address)
        values = tl.load(address, mask)
    else:  # selecting between pointers crashes the AMD back end of Triton 3.6
        values = tl.load(starts[0] + offset, mask & (choice == 0))
        for index in tl.static_range(1, len(starts)):
            values = tl.load(starts[index] + offset, mask & (choice == index), values)
    return values


@triton.jit
def table_rows(tables, index):
    """Point to a token's row of the tables for time, height and width."""
    return row_start(tables[0], index), row_start(tables[1], index), row_start(tables[2], index)
