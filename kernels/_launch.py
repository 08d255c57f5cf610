"""Where a kernel can run, and the one way in which all kernels are launched."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
from triton.runtime import driver

from ._plan import PlannedLaunch, current_plan

INTERPRETED: bool = triton.knobs.runtime.interpret

if INTERPRETED:
    from . import _interpreter

    _interpreter.repair()


class Card(NamedTuple):
    """What launch parameters may depend on. They are chosen by rule, so results are repeatable."""

    multiprocessors: int
    shared_bytes: int  # the most that one program may have
    dependent_launch: bool  # a kernel may start before its predecessor ends: sm_90 and later
    nvidia: bool

    def early_loads(self) -> dict[str, int]:
        """Launch options that keep a kernel's loads together at its start.

        Left alone, ptxas saves registers by putting loads after the first use of others, and each
        program then waits for memory twice. Any limit on registers, however high, stops that. On
        an H100 it takes 3D RoPE at 1,024 tokens from 1.08 to 1.04 times a copy.
        """
        return {"maxnreg": 128} if self.nvidia else {}


def card_for(name: str, tensor: torch.Tensor) -> Card:
    """Describe the tensor's device, or refuse it if the kernels cannot run there."""
    device = tensor.device
    if device.type == "cuda" and not INTERPRETED:
        return _gpu(device.index)
    if INTERPRETED and device.type in ("cpu", "cuda"):
        return current_card()
    if device.type == "meta" and _driver_only_compiles():
        return current_card()
    raise ValueError(
        f"{name}: expected a CUDA tensor, got one on {device}. To run CPU tensors in Triton's "
        "interpreter, set TRITON_INTERPRET=1 before triton is imported."
    )


def current_card() -> Card:
    """Where Triton would launch now."""
    if INTERPRETED:
        # Few enough that small tests still go round a persistent kernel's loop.
        return Card(
            multiprocessors=3, shared_bytes=227 * 1024, dependent_launch=False, nvidia=False
        )
    if _driver_only_compiles():
        target = driver.active.get_current_target()
        nvidia = target.backend == "cuda"
        multiprocessors, shared_bytes = driver.active.size
        return Card(multiprocessors, shared_bytes, nvidia and target.arch >= 90, nvidia)
    return _gpu(torch.cuda.current_device())


def launch(kernel: Any, programs: int, device: torch.device, /, **arguments: Any) -> None:
    """Launch on the tensors' device, whichever is current, in that device's current stream."""
    # Triton 3.10 turns fused multiply-add off by default, which would change speed and bits.
    arguments.setdefault("enable_fp_fusion", True)
    # The first axis takes 2³¹ programs; the other two end at 65,535.
    if device.type == "cuda" and device.index != torch.cuda.current_device():
        with torch.cuda.device(device):
            launch_on_grid(kernel, (programs,), arguments)
    else:
        launch_on_grid(kernel, (programs,), arguments)


def launch_on_grid(kernel: Any, grid: tuple[int, ...], arguments: dict[str, Any]) -> Any:
    """Launch on the current device, or add to the plan that is being made. Gives the compiled."""
    plan = current_plan()
    compiled = type(kernel).run(kernel, grid=grid, warmup=plan is not None, **arguments)
    if plan is not None:
        in_order = [arguments[name] for name in kernel.arg_names]
        plan.launches.append(PlannedLaunch(compiled, grid, in_order))
    return compiled


def can_replay(tensor: object) -> bool:
    """Whether launches on this tensor can bypass Triton's dispatch. AMD's needs more than that."""
    return (
        not INTERPRETED
        and isinstance(tensor, torch.Tensor)
        and tensor.is_cuda
        and tensor.device.index == torch.cuda.current_device()
        and _gpu(tensor.device.index).nvidia
        and not triton.knobs.compilation.instrumentation_mode  # which adds arguments
    )


def device_and_stream_getters() -> tuple[Callable[[], int], Callable[[int], int]]:
    """PyTorch's current device, and a device's current stream, without their Python wrappers."""
    return torch._C._cuda_getDevice, torch._C._cuda_getCurrentRawStream


# Triton's own two are constexpr functions, which cost microseconds when called from the host.
def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def next_power_of_2(count: int) -> int:
    return 1 << (count - 1).bit_length()


@functools.cache
def _gpu(index: int) -> Card:
    properties = torch.cuda.get_device_properties(index)
    nvidia = torch.version.hip is None
    shared_bytes = driver.active.utils.get_device_properties(index)["max_shared_mem"]
    dependent_launch = nvidia and properties.major >= 9
    return Card(properties.multi_processor_count, shared_bytes, dependent_launch, nvidia)


def _driver_only_compiles() -> bool:
    """Whether `kernelgate build` is running. A real launch on meta tensors would fault."""
    try:
        return getattr(driver.active, "compiles_only", False)
    except RuntimeError:  # no GPU, so no driver
        return False
