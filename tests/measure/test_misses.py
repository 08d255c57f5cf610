"""Where a wrong or less precise output is off."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.measure import Tolerance
from kernelgate.measure.correctness.errors import measure_precision
from kernelgate.measure.correctness.misses import worst_outside

ALL = slice(None)


def miss_of(shape, where, value=9.0):
    actual = (reference := torch.ones(shape)).clone()
    actual[where] = value
    return worst_outside(actual, reference, rtol=0, atol=0.1)


@pytest.mark.parametrize(
    ("shape", "where", "pattern"),
    [
        ((64, 128), -1, "only in the last row"),
        ((64, 128), 0, "only in row 0"),
        ((64, 128), (ALL, slice(96, None)), "only in the last 32 columns"),
        ((64, 128), (slice(8, 16), 5), "only in rows 8 to 15, column 5"),
        ((8192,), slice(127, None, 128), "only in elements 127, 255, 383 and so on"),
        ((8192,), slice(8000, None), "only in the last 192 elements"),
        ((4, 8, 300, 64), (ALL, 3), "only in index 3 of axis 1"),
    ],
)
def test_a_pattern_is_named(shape, where, pattern):
    assert miss_of(shape, where).pattern == f"those outside tolerance are {pattern}"


def test_elements_that_were_never_written_are_all_nan():
    assert miss_of((8, 8), ALL, math.nan).pattern == "those outside tolerance are all NaN"


def test_scattered_elements_have_no_pattern():
    generator = torch.Generator().manual_seed(0)
    masks = [torch.rand(64, 128, generator=generator) < 0.001 * (1 + n % 20) for n in range(100)]
    assert [miss_of((64, 128), mask).pattern for mask in masks] == [""] * 100


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from([(5,), (70_000,), (3, 70_000), (300, 7, 50)]), st.data())
def test_the_index_is_right_in_any_piece(shape, data):
    index = tuple(data.draw(st.integers(0, size - 1)) for size in shape)
    miss = miss_of(shape, index)
    assert (miss.index, miss.expected, miss.got) == (index, "1", "9")


def test_values_get_the_digits_that_tell_them_apart():
    one = torch.ones(1, dtype=torch.float64)
    assert worst_outside(one + 1e-9, one, 0, 0).got == "1.000000001"


def test_a_complex_number_counts_as_one_element():
    reference = torch.ones(4, dtype=torch.complex64)
    miss = worst_outside(reference + torch.tensor([0, 0, 1j, 0]), reference, 0, 0)
    assert (miss.index, miss.got) == ((2,), "1+1j")


def test_a_drift_in_one_row_is_placed():
    truth = torch.randn(64, 256, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    actual = (reference := truth.half()).clone()
    actual[-1] = actual[-1].bfloat16()
    worst = measure_precision(actual, reference, truth, Tolerance(rtol=1, atol=1)).worst
    assert worst.index[0] == 63
    assert worst.pattern == "the errors that stand out are only in the last row"


def test_an_exact_output_has_no_worst_element():
    exact = torch.arange(8)
    assert measure_precision(exact, exact, exact, Tolerance(rtol=0, atol=0)).worst is None
