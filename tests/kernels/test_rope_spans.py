"""Heads that are cut into two spans, and tables whose rows are aligned to less than 16 bytes."""

import pytest
import torch

from kernelgate.kernels.rope.details.lanes import table_step
from kernelgate.kernels.rope.details.spans import block_dim_for
from kernelgate.suite.norm_rope import Shape, backward_case, forward_case
from kernelgate.suite.paged_append import append_case
from tests.kernels.support import assert_right, every_other_channel

both_passes = pytest.mark.parametrize("case", [forward_case, backward_case])
sizes = pytest.mark.parametrize(
    ("head_dim", "rotated"), [(72, 72), (72, 24), (80, 72), (96, 0), (144, 144), (192, 64)]
)


def tokens_on(device):
    return 5 if device.type == "cpu" else 1001


def test_which_heads_are_cut():
    cut = [size for size in range(2, 513, 2) if block_dim_for(size, 2, False) < size]
    assert cut == [72, 80, 96, 144, 160, 192]
    assert block_dim_for(72, 4, False) == block_dim_for(72, 2, True) == 128


@both_passes
@sizes
def test_norm_and_rope(case, head_dim, rotated, device):
    assert_right(case(Shape(2, tokens_on(device), 6, 3, head_dim, rotated=rotated)), device)


@pytest.mark.parametrize("fp8", [False, True], ids=["bf16", "fp8"])
@sizes
def test_cache_writes(head_dim, rotated, fp8, device):
    assert_right(append_case(tokens_on(device), 4, 2, head_dim, rotated=rotated, fp8=fp8), device)


@both_passes
def test_strided_heads(case, device):
    def change(arguments, make):
        return {"k": every_other_channel(arguments["k"])}

    assert_right(case(Shape(1, tokens_on(device), 8, 8, 80)), device, change)


def test_without_a_norm(device):
    case = forward_case(Shape(1, tokens_on(device), 8, 8, 80))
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

    shape = Shape(1, tokens_on(device), 8, 8, 72, across_heads=across_heads)
    assert_right(forward_case(shape), device, change)
