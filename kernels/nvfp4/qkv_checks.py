"""Checks for the NVFP4 kernels that callers launch: grid and numbers must fit the tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..common.checks import check_count, check_like
from ..common.integers import ceil_div
from ..runtime.hardware import hardware_for
from .checks import check_input, check_outputs, check_tiling

_MAX_SECOND_GRID_AXIS = 65_535
_MAX_INT64 = 2**63 - 1


def check_launch(
    grid: Sequence[int], arguments: Mapping[str, Any], inputs: Sequence[str], block_name: str
) -> None:
    name, x = inputs[0], arguments[inputs[0]]
    check_input(name, x)
    _check_current_device(name, x)
    for other in inputs[1:]:
        check_like(other, arguments[other], x.shape, x.dtype, x.device)
    check_outputs(
        {each: arguments[each] for each in inputs},
        {f"fake_{each}": arguments[f"fake_{each}"] for each in inputs},
    )
    for prefix in ("", "fake_"):
        strides = tuple(_number(arguments, f"{prefix}stride_{axis}") for axis in "zhnd")
        for each in inputs:
            _check_strides(prefix + each, arguments[prefix + each], strides)
    for size_name, size in (("H", x.shape[1]), ("HEAD_DIM", x.shape[3])):
        if (given := _number(arguments, size_name)) != size:
            raise ValueError(
                f"{size_name}: expected {size}, as {name} has shape {tuple(x.shape)}, got {given}"
            )
    length = check_count("N", arguments["N"], least=0, most=x.shape[2])
    block = check_tiling(block_name, arguments[block_name], x.shape[3], arguments["use_global_sf"])
    _check_grid(grid, ceil_div(length, block), name, x)


def _number(arguments: Mapping[str, Any], name: str) -> int:
    return check_count(name, arguments[name], least=0, most=_MAX_INT64)


def _check_current_device(name: str, tensor: Tensor) -> None:
    hardware_for(name, tensor)
    if tensor.is_cuda and tensor.device.index != torch.cuda.current_device():
        raise ValueError(
            f"{name}: expected a tensor on cuda:{torch.cuda.current_device()}, where Triton "
            f"launches, got one on {tensor.device}. Launch inside torch.cuda.device()."
        )


def _check_strides(name: str, tensor: Tensor, given: tuple[int, ...]) -> None:
    axes = zip(tensor.shape, tensor.stride(), given, strict=True)
    if tensor.numel() and any(size > 1 and ours != theirs for size, ours, theirs in axes):
        raise ValueError(
            f"{name}: expected the strides that were passed, {given}, got {tensor.stride()}"
        )


def _check_grid(grid: Sequence[int], tiles: int, name: str, x: Tensor) -> None:
    sequences = x.shape[0] * x.shape[1]
    if sequences > _MAX_SECOND_GRID_AXIS:
        raise ValueError(
            f"{name}: expected Z·H of at most {_MAX_SECOND_GRID_AXIS}, where the grid's second "
            f"axis ends, got {sequences}. fake_quantize_nvfp4 has no such limit."
        )
    if (*grid, 1, 1)[:3] != (tiles, sequences, 1):
        raise ValueError(
            f"grid: expected (cdiv(N, BLOCK), Z·H, 1), which is {(tiles, sequences, 1)}, got {grid}"
        )
