"""Argument checks for the RoPE operations that take Q and K as separate heads."""

import torch
from torch import Tensor

from ...common.checks import (
    MAX_HEAD_DIM,
    MAX_HEADS,
    check_float_dtype,
    check_heads_in_all,
    check_is_tensor,
    check_like,
    check_tensor,
)
from ...runtime.hardware import Hardware, hardware_for
from .checks import check_weights, table_dtype

MAX_NORMED_CHANNELS = 16384  # one program holds them all


def check_3d_heads(q: Tensor, k: Tensor) -> None:
    head_dims = range(8, MAX_HEAD_DIM + 1, 8)
    for name, heads in {"q": q, "k": k}.items():
        check_tensor(name, heads, None, q.dtype, q.device)
        if (
            heads.ndim != 4
            or not 0 < heads.shape[2] <= MAX_HEADS
            or heads.shape[3] not in head_dims
        ):
            raise ValueError(
                f"{name}: expected shape (B, S, H, D) with 1 to {MAX_HEADS} heads and D a multiple "
                f"of 8 up to {MAX_HEAD_DIM}, got {tuple(heads.shape)}"
            )
    batch, length, q_heads, head_dim = q.shape
    check_tensor("k", k, (batch, length, k.shape[2], head_dim), q.dtype, q.device)
    check_heads_in_all("q and k", batch * length * (q_heads + k.shape[2]))


def check_3d_tables(q: Tensor, **tables: Tensor) -> None:
    batch, length, _, head_dim = q.shape
    dtype = table_dtype("cos_t", tables["cos_t"], q.dtype)
    for name, table in tables.items():
        check_tensor(name, table, None, dtype, q.device)
        width = head_dim // 2 if name.endswith("_t") else head_dim // 4
        if table.shape not in ((batch, length, width), (1, length, width)):
            batches = "1" if batch == 1 else f"{batch} or 1"
            raise ValueError(
                f"{name}: expected shape ({batches}, {length}, {width}), got {tuple(table.shape)}"
            )


def check_heads_and_tables(
    q: Tensor,
    k: Tensor,
    q_weight: Tensor | None,
    k_weight: Tensor | None,
    cos: Tensor,
    sin: Tensor,
    across_heads: bool,
) -> Hardware:
    check_is_tensor("q", q)
    check_float_dtype("q", q.dtype)
    hardware = hardware_for("q", q)
    for name, heads in {"q": q, "k": k}.items():
        check_like(name, heads, None, q.dtype, q.device)
        if (
            heads.ndim != 4
            or not 0 < heads.shape[2] <= MAX_HEADS
            or heads.shape[3] not in range(2, MAX_HEAD_DIM + 1, 2)
        ):
            raise ValueError(
                f"{name}: expected shape (B, S, H, D) with 1 to {MAX_HEADS} heads and an even D "
                f"from 2 to {MAX_HEAD_DIM}, got {tuple(heads.shape)}"
            )
    batch, length, q_heads, head_dim = q.shape
    check_like("k", k, (batch, length, k.shape[2], head_dim), q.dtype, q.device)
    check_heads_in_all("q and k", batch * length * (q_heads + k.shape[2]))
    for name, heads, weight in (("q", q, q_weight), ("k", k, k_weight)):
        width = heads.shape[2] * head_dim if across_heads else head_dim
        if width > MAX_NORMED_CHANNELS:
            raise ValueError(
                f"{name}: expected at most {MAX_NORMED_CHANNELS} channels in a token with "
                f"across_heads, got {width}"
            )
        check_weights({f"{name}_weight": weight}, width, q)
    check_like("cos", cos, None, table_dtype("cos", cos, q.dtype), q.device)
    if (
        cos.ndim != 3
        or cos.shape[:2] not in ((batch, length), (1, length))
        or cos.shape[2] > head_dim // 2
    ):
        batches = "1" if batch == 1 else f"{batch} or 1"
        raise ValueError(
            f"cos: expected shape ({batches}, {length}, R/2) with R/2 at most {head_dim // 2}, "
            f"got {tuple(cos.shape)}"
        )
    check_like("sin", sin, cos.shape, cos.dtype, q.device)
    return hardware


def check_token(
    name: str, token: Tensor, weight_name: str, weight: Tensor, cos: Tensor, sin: Tensor
) -> Hardware:
    check_is_tensor(name, token)
    check_tensor(name, token, None, torch.bfloat16, token.device)
    head_dims = range(2, MAX_HEAD_DIM + 1, 2)
    if token.ndim != 2 or len(token) > MAX_HEADS or token.shape[1] not in head_dims:
        raise ValueError(
            f"{name}: expected shape (heads, D) with at most {MAX_HEADS} heads and an even D "
            f"from 2 to {MAX_HEAD_DIM}, got {tuple(token.shape)}"
        )
    hardware, head_dim = hardware_for(name, token), token.shape[1]
    check_tensor(weight_name, weight, (head_dim,), token.dtype, token.device)
    dtype = table_dtype("cos", cos, token.dtype)
    check_tensor("cos", cos, (head_dim // 2,), dtype, token.device)
    check_tensor("sin", sin, (head_dim // 2,), dtype, token.device)
    return hardware
