"""Asking for memory to be brought into L2, without waiting for it. Only NVIDIA's targets do."""

import triton
import triton.language as tl

from ..runtime.hardware import INTERPRETED

_COMPILED = tl.constexpr(not INTERPRETED)  # the interpreter runs no assembly, even beside a GPU


@triton.constexpr_function
def _takes_ptx():
    """With its own imports, as Inductor copies this function without its file's."""
    from triton.language.target_info import current_target

    try:
        target = current_target()
    except RuntimeError:  # Inductor compiles in forked processes, which cannot ask the card
        from torch import version

        return version.hip is None
    return target is not None and target.backend == "cuda"


@triton.jit
def prefetch(pointers):
    """A volatile load would be portable, but on an H100 it is slower than no prefetch."""
    if _COMPILED and _takes_ptx():
        # Triton wants a result.
        assembly: tl.constexpr = "prefetch.global.L2 [$1]; mov.u32 $0, 0;"
        tl.inline_asm_elementwise(assembly, "=r,l", [pointers], tl.int32, is_pure=False, pack=1)


@triton.jit
def multiprocessors():
    """Read here, as a fixed signature has no argument for it. 1 where nothing is prefetched."""
    if _COMPILED and _takes_ptx():
        count = tl.inline_asm_elementwise("mov.u32 $0, %nsmid;", "=r", [], tl.int32, True, 1)
    else:
        count = 1
    return count
