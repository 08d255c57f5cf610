"""E4M3 caches. Kernels take them as integers, since Triton has no such type for every card."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .arithmetic import round_magnitude
from .checks import check_is_tensor, check_tensor
from .rows import Rows, row_start, rows_of

FP8_DTYPES = torch.float8_e4m3fn, torch.uint8

E4M3_MAX = tl.constexpr(448.0)
NAN_BITS = tl.constexpr(0x7F)


def cache_dtype(k_cache: Tensor, otherwise: torch.dtype) -> torch.dtype:
    """The dtype that both caches must have."""
    check_is_tensor("k_cache", k_cache)
    return k_cache.dtype if k_cache.dtype in FP8_DTYPES else otherwise


def check_scale(name: str, scale: Tensor | None, cache: Tensor) -> Rows | None:
    """Check a scale for `load_scale`. The cache's heads are its last dimension but one."""
    if scale is None:
        return None
    if cache.dtype not in FP8_DTYPES:
        raise ValueError(f"{name}: expected None with a cache in {cache.dtype}, got a scale")
    check_tensor(name, scale, None, torch.float32, cache.device)
    if scale.shape not in ((), (1,), (cache.shape[-2],)):
        raise ValueError(
            f"{name}: expected one value, or shape ({cache.shape[-2]},), got {tuple(scale.shape)}"
        )
    return rows_of(scale.view(-1, 1))


@triton.jit
def load_scale(scale, head):
    return tl.load(row_start(scale, (head,)))


@triton.jit
def to_e4m3(x, NATIVE: tl.constexpr):
    """Convert fp32 to the format's bits, rounding to nearest even, and saturating."""
    if NATIVE:
        assembly: tl.constexpr = """{
            .reg .b16 low, high;
            cvt.rn.satfinite.e4m3x2.f32 low, $2, $1;
            cvt.rn.satfinite.e4m3x2.f32 high, $4, $3;
            mov.b32 $0, {low, high};
        }"""
        bits = tl.inline_asm_elementwise(assembly, "=r,f,f,f,f", [x], tl.uint8, True, 4)
    else:
        size = round_magnitude(tl.minimum(tl.abs(x), E4M3_MAX), 3, 2.0**-6)
        # In fp16, a 256th of the value has the same exponent field, even if it is subnormal.
        size = (size * 2.0**-8).to(tl.float16).to(tl.uint16, bitcast=True) >> 7
        sign = x.to(tl.uint32, bitcast=True) >> 24 & 0x80
        bits = tl.where(x == x, size | sign, NAN_BITS).to(tl.uint8)
    return bits


@triton.jit
def from_e4m3_pairs(pairs, NATIVE: tl.constexpr):
    """The first and the second value of each 16 bits, in fp16, which holds them exactly.

    Only 16-bit elements can be transposed on their way from shared memory to the tensor cores.
    """
    if NATIVE:
        gather: tl.constexpr = """{
            .reg .b32 both;
            .reg .b16 first, second;
            prmt.b32 both, $1, 0, 0x3120;
            mov.b32 {first, second}, both;
            cvt.rn.f16x2.e4m3x2 $0, """
        first = tl.inline_asm_elementwise(gather + "first; }", "=r,r", [pairs], tl.float16, True, 2)
        second = tl.inline_asm_elementwise(
            gather + "second; }", "=r,r", [pairs], tl.float16, True, 2
        )
    else:
        pairs = pairs.to(tl.uint16, bitcast=True)
        first, second = _from_high_byte(pairs << 8), _from_high_byte(pairs)
    return first, second


@triton.jit
def _from_high_byte(bits):
    size = bits & 0x7F00
    small = tl.where(size == NAN_BITS << 8, 0x7E00, size >> 1).to(tl.uint16) | (bits & 0x8000)
    return (small.to(tl.float16, bitcast=True) * 256).to(tl.float16)
