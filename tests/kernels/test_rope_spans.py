"""Heads that are cut into two spans, and tables whose rows are aligned to less than 16 bytes."""

import pytest
import torch

from kernelgate.kernels.rope.details.lanes import table_step
from kernelgate.kernels.rope.details.spans import block_dim_for
from kernelgate.kernels.runtime.hardware import current_hardware
from kernelgate.suite.norm_rope import Shape, backward_case, forward_case
from kernelgate.suite.paged_append import append_case
from tests.kernels.support import assert_right, every_other_channel

both_passes = pytest.mark.parametrize("case", [forward_case, backward_case])
sizes = pytest.mark.parametrize(
    ("head_dim", "rotated"), [(72, 72), (72, 24), (80, 72), (96, 0), (144, 144), (192, 64)]
)


def tokens_for(heads):
    """An odd number that is large enough for heads to be cut."""
    return 256 * current_hardware().multiprocessors // heads + 1 | 1


def test_which_heads_are_cut():
    def block(size, rows=None, itemsize=2, pairs=False):
        return block_dim_for(rows or tokens_for(1), size, itemsize, pairs, current_hardware())

    assert [size for size in range(2, 513, 2) if block(size) < size] == [72, 80, 96, 144, 160, 192]
    assert block(72, itemsize=4) == block(72, pairs=True) == block(72, rows=512) == 128


@both_passes
@sizes
def test_norm_and_rope(case, head_dim, rotated, device):
    assert_right(case(Shape(2, tokens_for(18), 6, 3, head_dim, rotated=rotated)), device)


@pytest.mark.parametrize("fp8", [False, True], ids=["bf16", "fp8"])
@sizes
def test_cache_writes(head_dim, rotated, fp8, device):
    assert_right(append_case(tokens_for(8), 4, 2, head_dim, rotated=rotated, fp8=fp8), device)


@both_passes
def test_strided_heads(case, device):
    def change(arguments, make):
        return {"k": every_other_channel(arguments["k"])}

    assert_right(case(Shape(1, tokens_for(16), 8, 8, 80)), device, change)


def test_without_a_norm(device):
    case = forward_case(Shape(1, tokens_for(16), 8, 8, 80))
    assert_right(case, device, lambda arguments, make: {"q_weight": None})


def padded(table, before, after):
    return torch.nn.functional.pad(table, (before, after))[..., before : before + table.shape[-1]]


@pytest.mark.parametrize(
    ("before", "after", "is_aligned"), [(0, 0, True), (4, 0, True), (0, 2, False), (2, 2, False)]
)
@pytest.mark.parametrize("across_heads", [False, True])
def test_tables_of_36_angles_at_any_alignment(before, after, is_aligned, across_heads, device):
    def change(arguments, make):
        tables = {name: padded(arguments[name], before, after) for name in ("cos", "sin")}
        assert table_step(tables["cos"]) == (None if is_aligned else 1)
        return tables

    shape = Shape(1, tokens_for(16), 8, 8, 72, across_heads=across_heads)
    assert_right(forward_case(shape), device, change)
