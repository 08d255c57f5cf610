"""Matrix products of fp32 tiles, on tensor cores and as exact as fp32's own."""

import triton
import triton.language as tl

from ...common.ptx import COMPILED, takes_ptx


@triton.jit
def exact_product(first, second):
    """Multiply by six bf16 products. On an H100, three tf32 products had twice the error."""
    if not COMPILED:
        product = tl.dot(first, second, input_precision="ieee")
    elif not takes_ptx():
        product = tl.dot(first, second, input_precision="bf16x6")
    else:
        # The same six. Where one part serves several, Triton 3.8 sends it through shared memory,
        # which takes up to 40% longer. So each product gets a copy that it cannot see through.
        high, middle, low = _in_three_parts(first)
        other_high, other_middle, other_low = _in_three_parts(second)
        small = tl.dot(middle, _opaque(other_middle, 1))
        small = tl.dot(low, _opaque(other_high, 1), small)
        small = tl.dot(high, other_low, small)
        small = tl.dot(middle, _opaque(other_high, 2), small)
        small = tl.dot(high, _opaque(other_middle, 2), small)
        # An infinity's lower parts are NaN, and must not hide it.
        product = tl.dot(high, _opaque(other_high, 3), tl.where(small == small, small, 0.0))
    return product


@triton.jit
def _in_three_parts(x):
    high = x.to(tl.bfloat16)
    rest = x - high.to(tl.float32)
    middle = rest.to(tl.bfloat16)
    return high, middle, (rest - middle.to(tl.float32)).to(tl.bfloat16)


@triton.jit
def _opaque(x, NUMBER: tl.constexpr):
    """Copies with different numbers are not merged before ptxas, where they cost nothing."""
    return tl.inline_asm_elementwise(
        "mov.b32 $0, $1;" + " " * NUMBER, "=r,r", [x], x.dtype, True, 2
    )
