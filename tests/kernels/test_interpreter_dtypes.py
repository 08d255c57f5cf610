"""bf16, FP8 and libdevice against PyTorch. On a GPU these show that the repairs match a GPU."""

import pytest
import torch
import triton
import triton.language as tl

from kernelgate.kernels.runtime.hardware import INTERPRETED  # importing it makes the repairs
from kernelgate.measure import TensorFactory

FP8 = torch.float8_e4m3fn, torch.float8_e5m2


@triton.jit
def convert(target, source, COUNT: tl.constexpr, ROUNDING: tl.constexpr):
    index = tl.arange(0, COUNT)
    values = tl.load(source + index)
    tl.store(target + index, values.to(target.dtype.element_ty, fp_downcast_rounding=ROUNDING))


@triton.jit
def apply(target, source, factor, OPERATION: tl.constexpr):
    index = tl.arange(0, 16)
    x = tl.load(source + index)
    if OPERATION == "constant":
        y = x * 2.5
    elif OPERATION == "argument":
        y = x * factor.to(tl.float32)
    elif OPERATION == "negation":
        y = -x
    elif OPERATION == "sum":
        y = tl.sum(x, 0) + x
    elif OPERATION == "fma":
        y = tl.fma(x, x, x)
    elif OPERATION == "masked load":
        y = tl.load(source + index, index < 8, other=1.5)
    elif OPERATION == "full":
        y = tl.full((16,), 3.0, tl.bfloat16)
    else:
        y = tl.where(x > 0.5, x, -1.0)
    tl.store(target + index, y)


@triton.jit
def add_up(target, source):
    index = tl.arange(0, 16)
    tl.atomic_add(target + index % 2, tl.load(source + index), index < 14)


@triton.jit
def multiply(target, first, second):
    index = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(target + index, tl.dot(tl.load(first + index), tl.load(second + index)))


def converted(source, dtype, rounding=None):
    target = torch.empty_like(source, dtype=dtype)
    convert[(1,)](target, source, source.numel(), rounding)
    return target


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def fp8_device(device):
    if not INTERPRETED and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("before sm_90, Triton rounds to FP8 twice or not at all")
    return device


@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("wide", [torch.float32, torch.float16, torch.bfloat16])
def test_every_finite_fp8_value_widens_exactly(dtype, wide, fp8_device):
    codes = torch.arange(256, device=fp8_device).to(torch.uint8).view(dtype)
    is_finite = codes.float().isfinite()
    assert_same(converted(codes, wide)[is_finite], codes.float()[is_finite])


@pytest.mark.parametrize("dtype", FP8)
def test_fp8_rounds_to_nearest_even_and_saturates(dtype, fp8_device):
    every_half = torch.arange(2**16, device=fp8_device).to(torch.int16).view(torch.float16).float()
    for values in every_half.split(2**13):
        most = torch.finfo(dtype).max
        assert_same(converted(values, dtype), values.clamp(-most, most).to(dtype))


@pytest.mark.parametrize("other", [torch.int32, torch.int8, torch.float16, torch.float64])
def test_bfloat16_converts_by_value(other, device):
    values = torch.linspace(-100, 100, 64, device=device)
    assert_same(converted(values.bfloat16(), other), values.bfloat16().to(other))
    assert_same(converted(values.to(other), torch.bfloat16), values.to(other).bfloat16())


def test_rounding_towards_zero_drops_the_low_bits(device):
    values = TensorFactory(device).normal((1024,), torch.float32)
    expected = (values.view(torch.int32) & -65536).view(torch.float32)
    assert_same(converted(values, torch.bfloat16, "rtz"), expected)


@pytest.mark.parametrize(
    ("operation", "expected"),
    {
        "constant": lambda x: x * 2.5,
        "argument": lambda x: x.float() * 1.1,
        "negation": lambda x: -x,
        "sum": lambda x: x.sum() + x,
        "fma": lambda x: (x.float() * x + x).bfloat16(),
        "masked load": lambda x: torch.cat([x[:8], x.new_full((8,), 1.5)]),
        "full": lambda x: torch.full_like(x, 3),
        "where": lambda x: x.where(x > 0.5, -1),
    }.items(),
)
def test_bfloat16_arithmetic(operation, expected, device):
    x, y = (torch.arange(16, device=device) / 2 - 3).bfloat16(), torch.empty(16, device=device)
    apply[(1,)](y, x, 1.1, operation)
    assert_same(y, expected(x))


def test_atomic_sums_of_bfloat16(device):
    totals = torch.ones(2, dtype=torch.bfloat16, device=device)
    add_up[(1,)](totals, torch.arange(16, device=device).bfloat16())
    assert totals.tolist() == [43, 50]


@pytest.mark.parametrize("dtype", FP8)
def test_a_product_of_fp8_matrices(dtype, fp8_device):
    make = TensorFactory(fp8_device)
    first, second = (make.integers((32, 32), dtype, low=-4, high=5) for _ in range(2))
    product = torch.empty(32, 32, device=fp8_device)
    multiply[(1,)](product, first, second)
    assert_same(product, first.double() @ second.double())


@triton.jit
def with_libdevice(target, source, FUNCTION: tl.constexpr):
    index = tl.arange(0, 16)
    x = tl.load(source + index)
    if FUNCTION == "j0":
        y = tl.extra.libdevice.j0(x)
    else:
        y = tl.extra.libdevice.pow(tl.extra.libdevice.tanh(x), 2.0)
    tl.store(target + index, y)


@pytest.mark.skipif(not INTERPRETED, reason="a GPU has libdevice itself")
def test_libdevice_computes_or_says_that_it_cannot():
    x, y = torch.linspace(-2, 2, 16), torch.empty(16)
    with_libdevice[(1,)](y, x, "tanh")
    torch.testing.assert_close(y, x.tanh() ** 2)
    with pytest.raises(triton.TritonError, match=r"has no libdevice\.j0"):
        with_libdevice[(1,)](y, x, "j0")
