"""What `kernel[grid](...)` does for the NVFP4 kernels that callers launch themselves."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ._launch import current_card
from ._nvfp4_launch_checks import check_launch
from ._nvfp4_tile import launch_options


def checked_and_tuned(inputs: Sequence[str], block_name: str) -> Callable[[Any], Any]:
    """Check every launch, and fill in its options. The kernel stays a Triton kernel."""

    def decorate(kernel: Any) -> Any:
        signature = inspect.signature(kernel.fn)

        # Triton's pre-run hooks do not see the grid, and are not reached without a GPU.
        def run(*positional: Any, grid: Any, warmup: bool, **named: Any) -> Any:
            options_removed = {name: named[name] for name in named.keys() & kernel.arg_names}
            bound = signature.bind(*positional, **options_removed)
            bound.apply_defaults()
            arguments = bound.arguments
            if not warmup:  # which only compiles, and may be given dtypes for tensors
                grid = grid(arguments) if callable(grid) else grid
                check_launch(grid, arguments, inputs, block_name)
                grid = *(*grid, 1)[:2], len(inputs)  # a program for each input's tile
            block, head_dim = int(arguments[block_name]), int(arguments["HEAD_DIM"])
            tuned = launch_options(current_card(), block, head_dim)
            # The limit on registers suits no other number of warps.
            if named.get("num_warps", tuned["num_warps"]) == tuned["num_warps"]:
                named = tuned | named
            return type(kernel).run(kernel, *positional, grid=grid, warmup=warmup, **named)

        kernel.run = run
        return kernel

    return decorate
