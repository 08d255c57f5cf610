"""Whether a kernel may use NVIDIA's assembly: `if COMPILED and takes_ptx()`."""

import triton
import triton.language as tl

from ..runtime.hardware import INTERPRETED

COMPILED = tl.constexpr(not INTERPRETED)  # the interpreter runs no assembly, even beside a GPU


@triton.constexpr_function
def takes_ptx():
    """Whether the target is NVIDIA's. Inductor copies this without its file's imports."""
    from triton.language.target_info import current_target

    try:
        target = current_target()
    except RuntimeError:  # Inductor compiles in forked processes, which cannot ask the card
        from torch import version

        return version.hip is None
    return target is not None and target.backend == "cuda"
