"""The arithmetic that several families of kernels share."""

import triton
import triton.language as tl


@triton.jit
def widen(x):
    """Convert to fp32. Triton's own way takes two instructions for every other bf16 value."""
    if x.dtype == tl.bfloat16:
        x = (x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    return x.to(tl.float32)


@triton.jit
def reciprocal_root(sum_of_squares, eps, COUNT: tl.constexpr):
    return tl.rsqrt(sum_of_squares * (1.0 / COUNT) + eps)


@triton.jit
def sum_for_all(x, WARPS: tl.constexpr):
    """A tile's sum. Each thread adds up the warps' sums itself; `tl.sum` takes two barriers."""
    by_warp = tl.sum(tl.reshape(x, (WARPS, x.numel // WARPS)), 1)
    return tl.sum(tl.broadcast_to(by_warp[None, :], (x.shape[0], WARPS)), 1)[:, None]


@triton.jit
def rotate(first, second, cosine, sine):
    return first * cosine - second * sine, first * sine + second * cosine


@triton.jit
def split_pairs(x):
    """(rows, 2·n) → the even and the odd columns, each (rows, n)."""
    return tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))


@triton.jit
def join_pairs(even, odd):
    return tl.reshape(tl.join(even, odd), (even.shape[0], 2 * even.shape[1]))


@triton.jit
def round_magnitude(value, MANTISSA_BITS: tl.constexpr, LEAST_NORMAL: tl.constexpr):
    """Round a value of at least 0 to a small float format, ties to even. NaN stays NaN.

    fp32's own rounding does it: the value is taken from a number whose last bit is worth the
    format's step, and the difference is taken from that number again.
    """
    shift: tl.constexpr = 2.0 ** (23 - MANTISSA_BITS)
    # Subnormals have the lowest normals' step. From 1.5, no difference drops to a finer step.
    size = tl.maximum(value, 1.5 * LEAST_NORMAL)
    return tl.fma(size, shift, -1.0 * tl.fma(size, shift, -1.0 * value))
