"""The kernels' shortcuts for rounding and dividing, against ml_dtypes and IEEE division."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from kernelgate.kernels.nvfp4.rounding import (
    divide,
    reciprocal,
    refine_reciprocal,
    round_magnitude,
    tile_scale,
)
from tests.kernels.nvfp4_support import E2M1, E4M3, around, e2m1, e4m3, ties

BLOCK = tl.constexpr(2048)


@triton.jit
def rounding(target, values, count, MANTISSA_BITS: tl.constexpr, LEAST_NORMAL: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(values + index, index < count, 1.0)
    tl.store(target + index, round_magnitude(value, MANTISSA_BITS, LEAST_NORMAL), index < count)


@triton.jit
def dividing(target, dividends, divisors, count, ULPS_OFF: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    divisor = tl.load(divisors + index, index < count, 1.0)
    if ULPS_OFF is None:
        inverse = reciprocal(divisor)
    else:
        estimate = tl.div_rn(1.0, divisor).to(tl.int32, bitcast=True) + ULPS_OFF
        inverse = refine_reciprocal(estimate.to(tl.float32, bitcast=True), divisor)
    dividend = tl.load(dividends + index, index < count, 1.0)
    tl.store(target + index, divide(dividend, divisor, inverse), index < count)


@triton.jit
def scaling(target, magnitudes, count):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scale, _ = tile_scale(tl.load(magnitudes + index, index < count, 1.0))
    tl.store(target + index, scale, index < count)


def run(kernel, device, *arrays, **constants):
    tensors = [torch.tensor(array.ravel(), device=device) for array in np.broadcast_arrays(*arrays)]
    target = torch.empty_like(tensors[0])
    kernel[(triton.cdiv(len(target), BLOCK.value),)](target, *tensors, len(target), **constants)
    return target.cpu().numpy()


@pytest.mark.parametrize(
    ("theirs", "magnitudes", "mantissa_bits", "least_normal"),
    [(e2m1, E2M1, 1, 1.0), (e4m3, E4M3, 3, 2**-6)],
    ids=["e2m1", "e4m3"],
)
def test_rounding(theirs, magnitudes, mantissa_bits, least_normal, device):
    every_bfloat16 = (np.arange(0x7F80, dtype=np.int32) << 16).view(np.float32)
    in_range = every_bfloat16[every_bfloat16 <= magnitudes[-1]]
    values = np.concatenate([in_range, *around(magnitudes[1:], 40), *around(ties(magnitudes), 40)])
    ours = run(rounding, device, values, MANTISSA_BITS=mantissa_bits, LEAST_NORMAL=least_normal)
    np.testing.assert_array_equal(ours, theirs(values))


def significands(step):
    return np.arange(0x3F800000, 0x40000000, step, dtype=np.int32).view(np.float32)


@pytest.mark.parametrize("exponent", [-26, 0, 127])
def test_a_tiles_scale_is_the_ieee_quotient(exponent, device):
    """A GPU tries every significand."""
    step = 1 if device.type == "cuda" else 2**9 + 1
    largest = np.ldexp(np.append(significands(step), np.float32(2 - 2**-23)), exponent)
    np.testing.assert_array_equal(run(scaling, device, largest), largest / np.float32(2688))


# The interpreter's `rsqrt` is better than a GPU's, so worse estimates are made on purpose.
@pytest.mark.parametrize("ulps_off", [None, -16, -1, 0, 1, 16])
@pytest.mark.parametrize(
    ("rounded", "magnitudes"),
    [(e2m1, E2M1), (e4m3, E4M3[:17])],  # above those, E4M3's ties repeat by powers of 2
    ids=["e2m1", "e4m3"],
)
def test_a_quotient_at_a_tie_rounds_as_in_ieee_division(rounded, magnitudes, ulps_off, device):
    """Reciprocals are hardest beside a power of 2. A GPU tries a further 2¹⁸ divisors."""
    spread = significands(2**5 + 1 if device.type == "cuda" else 2**15 + 1)
    divisors = np.concatenate([spread, *around([1, 1.5], 64)])[:, None, None]
    dividends = around(divisors[..., 0] * ties(magnitudes))
    ours = run(dividing, device, dividends, divisors, ULPS_OFF=ulps_off)
    np.testing.assert_array_equal(rounded(ours), rounded(dividends / divisors).ravel())
