"""Launching a Hopper kernel, if the installed Triton can compile it. Gluon is experimental."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

from ...common.rows import Rows
from ...runtime.hardware import Hardware
from ...runtime.launch import launch, run_kernel
from ...runtime.spills import least_spilling
from ..details.schedule import Schedule
from .schedule import is_wide
from .tall_schedule import tall_constants

_has_failed = False


def can_launch(*operands: Rows | None) -> bool:
    """It copies 16 bytes at a time."""
    given = [rows for rows in operands if rows is not None]
    offsets = (x for tensor, *strides in given for x in (tensor.data_ptr(), *strides))
    return not _has_failed and not any(offset % 16 for offset in offsets)


def least_spilling_of(
    schedules: Sequence[Schedule],
    device: torch.device,
    arguments_of: Callable[[Schedule], dict[str, Any]],
) -> Schedule:
    """They are all for one kernel."""
    try:
        return least_spilling(
            _kernel(schedules[0]), device, schedules, lambda one: arguments_of(one) | _options(one)
        )
    except Exception:
        return schedules[0]  # whose launch will meet the same error, and tell what it means


def try_launch(
    schedule: Schedule, device: torch.device, hardware: Hardware, arguments: dict[str, Any]
) -> bool:
    global _has_failed
    arguments = arguments | _options(schedule)
    try:
        _refuse_unfit(launch(_kernel(schedule), schedule.programs, device, **arguments), hardware)
    except Exception as error:  # a change to Gluon can raise anything, from the import onwards
        if _compiles(schedule, arguments, hardware):
            raise  # the launch failed, as after an earlier fault on the device
        warnings.warn(
            f"Triton {triton.__version__} cannot compile kernelgate's Hopper kernel for attention, "
            f"so the slower plain kernel runs: {_first_cause(error)}",
            RuntimeWarning,
            stacklevel=1,
        )
        _has_failed = True
    return not _has_failed


def _options(schedule: Schedule) -> dict[str, Any]:
    options = {"num_warps": schedule.warps, "maxnreg": schedule.registers, "launch_pdl": True}
    return options | ({} if is_wide(schedule) else tall_constants(schedule))


def _kernel(schedule: Schedule) -> Any:
    if is_wide(schedule):
        from .kernel import hopper_attention_kernel

        return hopper_attention_kernel
    from .tall_kernel import tall_attention_kernel

    return tall_attention_kernel


def _compiles(schedule: Schedule, arguments: dict[str, Any], hardware: Hardware) -> bool:
    try:
        _refuse_unfit(run_kernel(_kernel(schedule), (1,), arguments, only_compile=True), hardware)
    except Exception:
        return False
    return True


def _refuse_unfit(compiled: Any, hardware: Hardware) -> None:
    """A launch that is only planned has not been checked for this."""
    if compiled and compiled.metadata.shared > hardware.shared_bytes:
        raise triton.OutOfResources(compiled.metadata.shared, hardware.shared_bytes, "memory")


def _first_cause(error: BaseException) -> str:
    """Triton wraps an error once for each function on the way, and ends with the message."""
    while error.__cause__:
        error = error.__cause__
    last_line = str(error).strip().rpartition("\n")[2]
    return f"{type(error).__name__}: {last_line}"
