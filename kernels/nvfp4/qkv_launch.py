"""What `kernel[grid](...)` does for the NVFP4 kernels that callers launch themselves."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..runtime.derivatives import Effects
from ..runtime.hardware import current_hardware
from ..runtime.launch import launch_on_grid, run_kernel
from ..runtime.replay.entry import dispatched, replayed
from .qkv_checks import check_launch
from .tile import launch_options


def checked_and_tuned(inputs: Sequence[str], block_name: str) -> Callable[[Any], Any]:
    """Check every launch, and fill in its options. The kernel stays a Triton kernel."""

    def decorate(kernel: Any) -> Any:
        signature = inspect.signature(kernel.fn)
        parameters = signature.parameters
        names = frozenset(parameters)
        defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        outputs = [f"fake_{name}" for name in inputs]

        def with_options(named: dict[str, Any]) -> dict[str, Any]:
            tuned = launch_options(
                current_hardware(), int(named[block_name]), int(named["HEAD_DIM"])
            )
            # The limit on registers suits no other number of warps.
            suits = named.get("num_warps", tuned["num_warps"]) == tuned["num_warps"]
            return tuned | named if suits else named

        def checked(grid: Sequence[int], **named: Any) -> Any:
            check_launch(grid, named, inputs, block_name)
            grid = *(*grid, 1)[:2], len(inputs)  # a program for each input's tile
            return launch_on_grid(kernel, grid, with_options(named))

        checked.__name__ = kernel.fn.__name__
        grid_parameter = inspect.Parameter("grid", inspect.Parameter.KEYWORD_ONLY)
        effects = Effects(kernel.fn.__name__, outputs)
        without_options = replayed(
            checked,
            signature.replace(parameters=[*parameters.values(), grid_parameter]),
            tensors=[*inputs, *outputs],
            effects=effects,
        )

        # Triton's pre-run hooks do not see the grid, and are not reached without a GPU.
        def run(*positional: Any, grid: Any, warmup: bool, **named: Any) -> Any:
            if callable(grid) and not warmup:
                grid = grid(defaults | dict(zip(parameters, positional, strict=False)) | named)
            if not warmup and names.issuperset(named):
                return without_options(*positional, grid=grid, **named)
            bound = signature.bind(*positional, **{name: named[name] for name in names & {*named}})
            named |= defaults | bound.arguments
            if warmup:  # which only compiles, and may be given dtypes for tensors
                return run_kernel(kernel, grid, with_options(named), only_compile=True)
            return dispatched(checked, effects, named | {"grid": grid})

        kernel.run = run
        return kernel

    return decorate
