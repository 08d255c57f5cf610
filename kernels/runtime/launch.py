"""The one way in which all kernels are launched."""

from typing import Any

import torch

from .replay.plan import PlannedLaunch, current_plan


def launch(kernel: Any, programs: int, device: torch.device, /, **arguments: Any) -> Any:
    """Launch on the tensors' device, whichever is current, in that device's current stream."""
    # The first axis takes 2³¹ programs; the other two end at 65,535.
    if device.type == "cuda" and device.index != torch.cuda.current_device():
        with torch.cuda.device(device):
            return launch_on_grid(kernel, (programs,), arguments)
    return launch_on_grid(kernel, (programs,), arguments)


def launch_on_grid(kernel: Any, grid: tuple[int, ...], arguments: dict[str, Any]) -> Any:
    """Launch on the current device, or add to the plan that is being made. Gives the compiled."""
    plan = current_plan()
    compiled = run_kernel(kernel, grid, arguments, only_compile=plan is not None)
    if plan is not None:
        in_order = [arguments[name] for name in kernel.arg_names]
        plan.launches.append(PlannedLaunch(compiled, grid, in_order))
    return compiled


def run_kernel(kernel: Any, grid: Any, arguments: dict[str, Any], *, only_compile: bool) -> Any:
    """Triton's own dispatch."""
    # Triton 3.10 turns fused multiply-add off by default, which would change speed and bits.
    options = {"enable_fp_fusion": True} | arguments
    return type(kernel).run(kernel, grid=grid, warmup=only_compile, **options)
