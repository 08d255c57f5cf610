"""Letting a launch start while the one before it still runs. `Hardware.overlapping` asks for it."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def let_next_start(DEPENDENT_LAUNCH: tl.constexpr):
    """The next launch may start once every program of this one has come here."""
    if DEPENDENT_LAUNCH:
        gdc_launch_dependents()


@triton.jit
def wait_for_earlier(DEPENDENT_LAUNCH: tl.constexpr):
    """Before this, a program writes nothing, and reads nothing that running launches write."""
    if DEPENDENT_LAUNCH:
        gdc_wait()
