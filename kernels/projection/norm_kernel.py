"""An RMS norm in a launch of its own. A program has one token."""

import triton
import triton.language as tl

from ..common.arithmetic import reciprocal_root, widen
from ..common.overlap import let_next_start, wait_for_earlier


@triton.jit
def normalise_tokens(
    x, x_stride, norm, residual, out,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    let_next_start(DEPENDENT_LAUNCH)
    token, column = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = column < WIDTH
    weight = widen(tl.load(norm.weight + column, inside)) + norm.offset
    wait_for_earlier(DEPENDENT_LAUNCH)
    values = widen(tl.load(x + token * x_stride + column, inside, 0.0))
    if residual is not None:
        before = tl.load(residual + token * WIDTH + column, inside)
    y = values * weight * reciprocal_root(tl.sum(values * values), norm.eps, WIDTH)
    if residual is not None:
        y += widen(before)
    tl.store(out + token * WIDTH + column, y, inside)
