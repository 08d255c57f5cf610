"""Where a kernel can run, and what its launch may depend on there."""

import functools
from typing import NamedTuple

import torch
import triton
from triton.runtime import driver

INTERPRETED: bool = triton.knobs.runtime.interpret


class Hardware(NamedTuple):
    """What launch parameters may depend on. They are chosen by rule, so results are repeatable."""

    multiprocessors: int
    shared_bytes: int  # the most that one program may have
    dependent_launch: bool  # a kernel may start before its predecessor ends: sm_90 and later
    nvidia: bool
    converts_fp8: bool = False  # it has instructions for E4M3: sm_89 and later
    hopper: bool = False  # sm_90, the only one with warpgroup products
    fast_memory: bool = False  # over 4 TB/s, as on an H200 and not on an H100
    amd: bool = False  # the interpreter is neither this nor NVIDIA's
    sm_100: bool = False  # or sm_103

    def early_loads(self, registers: int = 128) -> dict[str, int]:
        """Launch options that keep a kernel's loads together at its start.

        Left alone, ptxas saves registers by putting loads after the first use of others, and each
        program then waits for memory twice. Any limit on registers, however high, stops that. On
        an H100 it takes 3D RoPE at 1,024 tokens from 1.08 to 1.04 times a copy.
        """
        return {"maxnreg": registers} if self.nvidia else {}

    def overlapping(self, wanted: bool = True) -> dict[str, bool]:
        """Arguments for a kernel that may start early, and then calls `wait_for_earlier`."""
        if wanted and self.dependent_launch:
            return {"DEPENDENT_LAUNCH": True, "launch_pdl": True}
        return {"DEPENDENT_LAUNCH": False}  # AMD has no such option


def hardware_for(name: str, tensor: torch.Tensor) -> Hardware:
    """Describe the tensor's device, or refuse it if the kernels cannot run there."""
    device = tensor.device
    if device.type == "cuda" and not INTERPRETED:
        return _gpu(device.index)
    if INTERPRETED and device.type in ("cpu", "cuda"):
        return current_hardware()
    if device.type == "meta" and _driver_only_compiles():
        return current_hardware()
    raise ValueError(
        f"{name}: expected a CUDA tensor, got one on {device}. To run CPU tensors in Triton's "
        "interpreter, set TRITON_INTERPRET=1 before triton is imported."
    )


def current_hardware() -> Hardware:
    """Where Triton would launch now."""
    if INTERPRETED:
        # Few enough that small tests still go round a persistent kernel's loop.
        return Hardware(
            multiprocessors=3, shared_bytes=227 * 1024, dependent_launch=False, nvidia=False
        )
    if _driver_only_compiles():
        target = driver.active.get_current_target()
        nvidia = target.backend == "cuda"
        card = driver.active.utils.get_device_properties(0)
        multiprocessors, shared_bytes = card["multiprocessor_count"], card["max_shared_mem"]
        return _described(multiprocessors, shared_bytes, target.arch if nvidia else 0)
    return _gpu(torch.cuda.current_device())


def suits_replays(tensor: object) -> bool:
    """Whether launches on its device could bypass Triton's dispatch, as AMD's cannot."""
    return (
        not INTERPRETED
        and isinstance(tensor, torch.Tensor)
        and tensor.is_cuda
        and tensor.device.index == torch.cuda.current_device()
        and _gpu(tensor.device.index).nvidia
    )


@functools.cache
def _gpu(index: int) -> Hardware:
    properties = torch.cuda.get_device_properties(index)
    card = driver.active.utils.get_device_properties(index)
    arch = 0 if torch.version.hip else 10 * properties.major + properties.minor
    # The clock is in kHz, the width is in bits, and there are two transfers in a cycle.
    bytes_per_second = card["mem_clock_rate"] * 1e3 * card["mem_bus_width"] / 8 * 2
    described = _described(properties.multi_processor_count, card["max_shared_mem"], arch)
    return described._replace(fast_memory=bytes_per_second > 4e12)


def _described(multiprocessors: int, shared_bytes: int, arch: int) -> Hardware:
    """`arch` is 90 for sm_90, and 0 for AMD's."""
    return Hardware(
        multiprocessors,
        shared_bytes,
        dependent_launch=arch >= 90,
        nvidia=arch > 0,
        converts_fp8=arch >= 89,
        hopper=arch == 90,
        amd=arch == 0,
        sm_100=arch // 10 == 10,
    )


def _driver_only_compiles() -> bool:
    """Whether `kernelgate build` is running. A real launch on meta tensors would fault."""
    try:
        return getattr(driver.active, "compiles_only", False)
    except RuntimeError:  # no GPU, so no driver
        return False
