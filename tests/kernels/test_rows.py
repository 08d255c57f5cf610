"""The addressing that the RoPE kernels share."""

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.kernels.common.checks import MAX_ROWS
from kernelgate.kernels.common.rows import LENGTH_NAMES, batch_and_row, length_arguments


@triton.jit(do_not_specialize=LENGTH_NAMES)
def split_tokens(batches, rows, tokens, length, reciprocal, shift):
    index = tl.arange(0, 4)
    batch, row = batch_and_row(tl.load(tokens + index), length, reciprocal, shift)
    tl.store(batches + index, batch)
    tl.store(rows + index, row)


def hardest_tokens(length):
    """The reciprocal's error grows with the token, and matters most at the end of a batch row."""
    last_start = (MAX_ROWS - 1) // length * length
    return [0, max(last_start - 1, 0), last_start, MAX_ROWS - 1]


@settings(derandomize=True, max_examples=500, database=None)
@given(st.integers(1, MAX_ROWS) | st.integers(0, 29).map(lambda bits: 2**bits + 1))
def test_the_reciprocal_is_exact_and_always_an_int32(length):
    _, reciprocal, shift = length_arguments(length).values()
    assert reciprocal < 2**31  # or the argument's type would change, and compile again
    for token in hardest_tokens(length):
        assert token * reciprocal >> shift == token // length


@pytest.mark.parametrize("length", [1, 3, 7, 4096, 70_001, 2**29 + 1, MAX_ROWS])
def test_the_kernel_splits_the_largest_tokens(length, device):
    tokens = torch.tensor(hardest_tokens(length), dtype=torch.int32, device=device)
    batches, rows = torch.empty_like(tokens), torch.empty_like(tokens)
    split_tokens[(1,)](batches, rows, tokens, **length_arguments(length))
    assert torch.equal(batches, tokens // length)
    assert torch.equal(rows, tokens % length)
