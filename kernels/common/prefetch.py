"""Asking for memory to be brought into L2, without waiting for it. Only NVIDIA's targets do."""

import triton
import triton.language as tl

from .ptx import COMPILED, takes_ptx


@triton.jit
def prefetch(pointers):
    """A volatile load would be portable, but on an H100 it is slower than no prefetch."""
    if COMPILED and takes_ptx():
        # Triton wants a result.
        assembly: tl.constexpr = "prefetch.global.L2 [$1]; mov.u32 $0, 0;"
        tl.inline_asm_elementwise(assembly, "=r,l", [pointers], tl.int32, is_pure=False, pack=1)


@triton.jit
def prefetch_rows(starts, WIDTH: tl.constexpr):
    """Ask for each 64 bytes of dense rows. With each 128, a kernel takes up to 10% longer."""
    SPAN: tl.constexpr = 64 * 8 // starts.dtype.element_ty.primitive_bitwidth
    SPANS: tl.constexpr = triton.next_power_of_2((WIDTH + SPAN - 1) // SPAN)
    prefetch(starts + tl.minimum(tl.arange(0, SPANS) * SPAN, WIDTH - 1)[None, :])


@triton.jit
def keep_loaded(values):
    """A use with no effect, for int32 that are loaded only so that the caches hold them."""
    if COMPILED and takes_ptx():
        assembly: tl.constexpr = (
            "{.reg .pred p; setp.eq.b32 p, $1, 0x80000000; @p nanosleep.u32 0;}"
        )
        tl.inline_asm_elementwise(assembly, "=r,r", [values], tl.int32, is_pure=False, pack=1)


@triton.jit
def multiprocessors():
    """Read here, as a fixed signature has no argument for it. 1 where nothing is prefetched."""
    if COMPILED and takes_ptx():
        count = tl.inline_asm_elementwise("mov.u32 $0, %nsmid;", "=r", [], tl.int32, True, 1)
    else:
        count = 1
    return count
