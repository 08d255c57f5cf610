"""Choosing among launches by asking the compiler. No rule foresees what each ptxas will spill."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, TypeVar

import torch

from .launch import run_kernel
from .replay.plan import current_plan, planning

Choice = TypeVar("Choice")

# Tells `kernelgate build` that this compilation is a question, and no launch.
NO_GRID = ()


def least_spilling(
    kernel: Any,
    device: torch.device,
    choices: Iterable[Choice],
    arguments_of: Callable[[Choice], dict[str, Any]],
) -> Choice:
    """The first choice that spills no register, or else the one that spills least."""
    spilling = []
    on_device = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    # In a plan of its own, since no replay should allocate what these arguments need.
    with on_device, planning() if current_plan() else nullcontext():
        for choice in choices:
            compiled = run_kernel(kernel, NO_GRID, arguments_of(choice), only_compile=True)
            if not (spills := _spills_of(compiled)):
                return choice
            spilling.append((spills, choice))
    return min(spilling, key=lambda pair: pair[0])[1]


def _spills_of(compiled: Any) -> int:
    if not hasattr(compiled, "n_spills"):
        _ = compiled.run  # reading it loads the kernel, and then the driver tells
    return getattr(compiled, "n_spills", 0)
