"""Argument checks that all three NVFP4 entry points share."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..common.checks import (
    MAX_HEAD_DIM,
    check_count,
    check_float_dtype,
    check_heads_in_all,
    check_is_tensor,
    check_like,
    check_no_overlap,
    is_same_view,
)

MAX_TILE_VALUES = 2**16  # one program holds them all


def check_input(name: str, x: Tensor) -> None:
    check_is_tensor(name, x)
    check_float_dtype(name, x.dtype)
    if x.ndim != 4 or x.shape[3] not in range(16, MAX_HEAD_DIM + 1, 16):
        raise ValueError(
            f"{name}: expected shape (Z, H, N, D) with D a multiple of 16 up to {MAX_HEAD_DIM}, "
            f"got {tuple(x.shape)}"
        )
    check_heads_in_all(name, x.numel() // x.shape[3])


def check_tiling(block_name: str, block: int, head_dim: int, use_global_sf: bool) -> int:
    if not isinstance(use_global_sf, bool):
        raise TypeError(f"use_global_sf: expected a bool, got {type(use_global_sf).__name__}")
    return check_count(block_name, block, most=MAX_TILE_VALUES // head_dim)


def check_global_scale(scale: Tensor, x: Tensor, use_global_sf: bool) -> None:
    check_like("global_scale", scale, None, torch.float32, x.device)
    if scale.numel() != 1:
        raise ValueError(f"global_scale: expected one value, got shape {tuple(scale.shape)}")
    if not use_global_sf:
        raise ValueError("global_scale: expected None where use_global_sf is false, got a tensor")


def check_outputs(inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
    """Each output goes with the input in the same place, and may be that input."""
    read_only = {}
    for (input_name, x), (name, output) in zip(inputs.items(), outputs.items(), strict=True):
        check_like(name, output, x.shape, x.dtype, x.device)
        if not is_same_view(output, x):
            read_only[input_name] = x
    check_no_overlap(outputs, read_only)
