"""Argument checks that the RoPE operations share."""

import torch
from torch import Tensor

from ..common.checks import (
    MAX_HEAD_DIM,
    check_count,
    check_heads_in_all,
    check_is_tensor,
    check_tensor,
)
from ..runtime.plan import allocate

MAX_LENGTH = 2**31 - 1  # of a table or a cache


def check_head_dim(value: int) -> int:
    head_dim = check_count("head_dim", value, least=2, most=MAX_HEAD_DIM)
    if head_dim % 2:
        raise ValueError(f"head_dim: expected an even size, got {head_dim}")
    return head_dim


def check_packed(
    name: str, packed: Tensor, heads: int, head_dim: int, like: Tensor | None = None
) -> None:
    """Require bf16 (B, L, heads·head_dim), with the batch size and device of `like`."""
    check_is_tensor(name, packed)
    check_tensor(name, packed, None, torch.bfloat16, (packed if like is None else like).device)
    other_batch = like is not None and packed.shape[:1] != like.shape[:1]
    if packed.ndim != 3 or packed.shape[2] != heads * head_dim or other_batch:
        raise ValueError(
            f"{name}: expected shape ({'B' if like is None else len(like)}, L, "
            f"{heads * head_dim}), which is {heads} heads of {head_dim}, got {tuple(packed.shape)}"
        )
    check_heads_in_all(name, packed.shape[0] * packed.shape[1] * heads)


def check_table(
    name: str, table: Tensor, rows: int, columns: int, dtype: torch.dtype, device: torch.device
) -> None:
    """Require at least so many rows, and exactly so many columns."""
    check_tensor(name, table, None, dtype, device)
    if table.ndim != 2 or table.shape[0] < rows or table.shape[1] != columns:
        raise ValueError(
            f"{name}: expected shape (at least {rows}, {columns}), got {tuple(table.shape)}"
        )


def table_dtype(name: str, table: Tensor, model_dtype: torch.dtype) -> torch.dtype:
    """The tensor's dtype, which must be the model's or fp32."""
    check_is_tensor(name, table)
    if table.dtype not in (model_dtype, torch.float32):
        expected = " or ".join(dict.fromkeys([str(model_dtype), str(torch.float32)]))
        raise TypeError(f"{name}: expected {expected}, got {table.dtype}")
    return table.dtype


def check_weights(
    weights: dict[str, Tensor | None], head_dim: int, like: Tensor
) -> dict[str, Tensor]:
    """Each is (head_dim,), in the model's dtype or in fp32, or is absent. Gives the present."""
    present = {name: weight for name, weight in weights.items() if weight is not None}
    for name, weight in present.items():
        check_tensor(name, weight, (head_dim,), table_dtype(name, weight, like.dtype), like.device)
    return present


def output_for(name: str, given: Tensor | None, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """The given output, checked, or a new one. Both have the dtype and device of `like`."""
    if given is None:
        return allocate(like, shape)
    check_tensor(name, given, shape, like.dtype, like.device)
    return given
