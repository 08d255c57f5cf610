"""Each repair of the interpreter. On a GPU these show that the repaired behaviour is the GPU's."""

import math

import pytest
import torch
import triton
import triton.language as tl

from kernelgate.kernels.runtime.hardware import INTERPRETED  # importing it makes the repairs
from kernelgate.measure import TensorFactory


@triton.jit
def convert(target, source, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    tl.store(target + index, tl.load(source + index).to(target.dtype.element_ty))


@triton.jit
def multiply_and_subtract(target, first, second, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    a, b = tl.load(first + index), tl.load(second + index)
    tl.store(target + index, tl.where(a < b, a * b - a, a * a + b))


@triton.jit
def multiply_add(target, first, second, third, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    result = tl.fma(tl.load(first + index), tl.load(second + index), tl.load(third + index))
    tl.store(target + index, result)


@triton.jit
def matrix_product(target, first, second):
    index = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(target + index, tl.dot(tl.load(first + index), tl.load(second + index)))


@triton.jit
def exp2_and_log(target, source):
    index = tl.arange(0, 256)
    tl.store(target + index, tl.exp2(tl.load(source + index)))
    tl.store(target + 256 + index, tl.log(tl.abs(tl.load(source + index))))


@triton.jit
def extremes(target, pair):
    a, b, both = tl.load(pair), tl.load(pair + 1), tl.load(pair + tl.arange(0, 2))
    tl.store(target, tl.minimum(a, b))
    tl.store(target + 1, tl.maximum(a, b))
    tl.store(target + 2, tl.min(both, 0))
    tl.store(target + 3, tl.max(both, 0))
    tl.store(target + 4, tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL))
    tl.store(target + 5, tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL))


@triton.jit
def sum_below(total, bound):
    running = 0
    for number in range(bound):
        running += number
    tl.store(total, running)


def test_float32_rounds_to_the_nearest_even_bfloat16(device):
    ulp = 2**-7
    values = [
        1 + ulp / 2,
        1 + 3 * ulp / 2,
        1 + 0.6 * ulp,
        2 - ulp / 4,
        -0.9994,
        3.4e38,
        0.0,
        math.nan,
    ]
    expected = [1, 1 + 2 * ulp, 1 + ulp, 2, -1, math.inf, 0, math.nan]
    rounded = torch.empty(8, dtype=torch.bfloat16, device=device)
    convert[(1,)](rounded, torch.tensor(values, device=device), 8)
    torch.testing.assert_close(
        rounded.float().cpu(), torch.tensor(expected), rtol=0, atol=0, equal_nan=True
    )


def test_bfloat16_widens_exactly_subnormals_included(device):
    source = torch.arange(256, dtype=torch.int16, device=device).view(torch.bfloat16)
    widened = torch.empty(256, device=device)
    convert[(1,)](widened, source, 256)
    assert widened.view(torch.int32).tolist() == [bits << 16 for bits in range(256)]


def test_each_bfloat16_operation_rounds_as_in_pytorch(device):
    make = TensorFactory(device)
    a, b = (make.normal((256,), torch.bfloat16) for _ in range(2))
    result = make.output((256,), torch.bfloat16)
    multiply_and_subtract[(1,)](result, a, b, 256, enable_fp_fusion=False)
    assert torch.equal(result, torch.where(a < b, a * b - a, a * a + b))


def test_a_fused_multiply_add_rounds_once(device):
    tie = 1 + 2**-12  # its square lies halfway between two values
    rows = [
        (tie, tie, -1, 2**-11 + 2**-24),
        (tie, tie, 0, 1 + 2**-11),
        # A sum in float64 would lose these addends, and then see a tie.
        (tie, tie, 2**-80, 1 + 2**-11 + 2**-23),
        (tie, -tie, -(2**-80), -(1 + 2**-11 + 2**-23)),
        (1 + 2**-23, 1.5, -(2**-80), 1.5 + 2**-23),
        (2.0**127, 2, -(2.0**127), 2.0**127),
        (2.0**127, 2, 0, math.inf),
        (math.inf, 1, 1, math.inf),
    ]
    *operands, expected = torch.tensor(rows, dtype=torch.float64).T.float().contiguous().to(device)
    result = torch.empty(8, device=device)
    multiply_add[(1,)](result, *operands, 8)
    assert result.tolist() == expected.tolist()


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("nan", [0x7FC00000, 0x7F800001], ids=["quiet", "signalling"])
def test_minimum_and_maximum_ignore_nan_unless_asked(nan, place, device):
    pair, result = torch.full((2,), 2.0, device=device), torch.empty(6, device=device)
    pair.view(torch.int32)[place] = nan
    extremes[(1,)](result, pair)
    assert result[:4].tolist() == [2, 2, 2, 2]
    assert result[4:].isnan().all()


def test_a_loop_may_have_a_runtime_bound(device):
    total = torch.zeros(1, dtype=torch.int32, device=device)
    sum_below[(1,)](total, 5)
    assert total.item() == 10


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_matrix_product_multiplies_values_and_sums_in_fp32(dtype, device):
    make = TensorFactory(device)
    first, second = make.normal((16, 16), dtype), make.normal((16, 16), dtype)
    target = make.output((16, 16), torch.float32)
    matrix_product[(1,)](target, first, second)
    torch.testing.assert_close(target, (first.double() @ second.double()).float())


@pytest.mark.skipif(not INTERPRETED, reason="a GPU's last bits are its own")
def test_products_exponentials_and_logarithms_do_not_depend_on_the_host():
    make = TensorFactory("cpu")
    first, second = (make.normal((16, 16), torch.float32) for _ in range(2))
    target = make.output((3, 16, 16), torch.float32)
    matrix_product[(1,)](target, first, second)
    exp2_and_log[(1,)](target[1:], first)
    x = first.double()
    assert target.equal(torch.stack([x @ second.double(), x.exp2(), x.abs().log()]).float())


@triton.jit
def store_in_the_first_program(target):
    index = tl.arange(0, 4)
    tl.store(target + 4 * tl.program_id(0) + index, 1, (index < 3) & (tl.program_id(0) == 0))


def test_a_comparison_of_scalars_can_be_part_of_a_mask(device):
    target = torch.zeros(8, dtype=torch.int32, device=device)
    store_in_the_first_program[(2,)](target)
    assert target.tolist() == [1, 1, 1, 0, 0, 0, 0, 0]
