"""Where a kernel can run, and the one way in which all kernels are launched."""

import functools
from typing import Any, NamedTuple

import torch
import triton
from triton.runtime import driver

INTERPRETED: bool = triton.knobs.runtime.interpret

if INTERPRETED:
    from . import _interpreter

    _interpreter.repair()


class Card(NamedTuple):
    """What launch parameters may depend on. They are chosen by rule, so results are repeatable."""

    multiprocessors: int
    dependent_launch: bool  # a kernel may start before its predecessor ends: sm_90 and later


def card_for(name: str, tensor: torch.Tensor) -> Card:
    """Describe the tensor's device, or refuse it if the kernels cannot run there."""
    device = tensor.device
    if INTERPRETED and device.type in ("cpu", "cuda"):
        # Few enough that small tests still go round a persistent kernel's loop.
        return Card(multiprocessors=3, dependent_launch=False)
    if device.type == "cuda":
        return _gpu(device.index)
    if device.type == "meta" and _driver_only_compiles():
        target = driver.active.get_current_target()
        return Card(1, dependent_launch=target.backend == "cuda" and target.arch >= 90)
    raise ValueError(
        f"{name}: expected a CUDA tensor, got one on {device}. To run CPU tensors in Triton's "
        "interpreter, set TRITON_INTERPRET=1 before triton is imported."
    )


def launch(kernel: Any, programs: int, device: torch.device, /, **arguments: Any) -> None:
    """Launch on the tensors' device, whichever is current, in that device's current stream."""
    # Triton 3.10 turns fused multiply-add off by default, which would change speed and bits.
    arguments["enable_fp_fusion"] = True
    # The first axis takes 2³¹ programs; the other two end at 65,535.
    if device.type == "cuda" and device.index != torch.cuda.current_device():
        with torch.cuda.device(device):
            kernel[(programs,)](**arguments)
    else:
        kernel[(programs,)](**arguments)


# Triton's own two are constexpr functions, which cost microseconds when called from the host.
def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def next_power_of_2(count: int) -> int:
    return 1 << (count - 1).bit_length()


@functools.cache
def _gpu(index: int) -> Card:
    properties = torch.cuda.get_device_properties(index)
    dependent_launch = torch.version.hip is None and properties.major >= 9
    return Card(properties.multi_processor_count, dependent_launch)


def _driver_only_compiles() -> bool:
    """Whether `kernelgate build` is running. A real launch on meta tensors would fault."""
    try:
        return getattr(driver.active, "compiles_only", False)
    except RuntimeError:  # no GPU, so no driver
        return False
