"""Argument checks for QK norm."""

import torch
from torch import Tensor

from ..common.checks import (
    MAX_HEADS,
    check_count,
    check_float_dtype,
    check_heads_in_all,
    check_is_tensor,
    check_tensor,
)
from .backward_launch import partials_bytes
from .packed import PackedShape

MAX_PACKED_HEAD_DIM = 256
SCRATCH_ALIGNMENT = 16


def partials_in(scratch: Tensor, head_dim: int, device: torch.device) -> Tensor:
    """Check the scratch, and view its first aligned bytes as the fp32 partial sums."""
    check_tensor("scratch", scratch, None, torch.uint8, device)
    size = partials_bytes(head_dim)
    if scratch.numel() < size + SCRATCH_ALIGNMENT or not scratch.is_contiguous():
        raise ValueError(
            f"scratch: expected at least {size + SCRATCH_ALIGNMENT} contiguous bytes, got shape "
            f"{tuple(scratch.shape)} with strides {scratch.stride()}"
        )
    start = -scratch.data_ptr() % SCRATCH_ALIGNMENT
    return scratch.view(-1)[start : start + size].view(torch.float32)


def check_norm_inputs(
    inp: Tensor, q_wgt: Tensor, k_wgt: Tensor, r_rms: Tensor, Nq: int, Nkv: int
) -> PackedShape:
    """Check the arguments that the forward and backward passes share."""
    Nq = check_count("Nq", Nq, most=MAX_HEADS)
    Nkv = check_count("Nkv", Nkv, most=MAX_HEADS)
    heads = Nq + 2 * Nkv
    check_is_tensor("inp", inp)
    check_float_dtype("inp", inp.dtype)
    if inp.ndim != 3 or inp.shape[2] % heads or not 0 < inp.shape[2] <= heads * MAX_PACKED_HEAD_DIM:
        raise ValueError(
            f"inp: expected shape (B, T, (Nq + 2·Nkv)·D) = (B, T, {heads}·D) with D from 1 to "
            f"{MAX_PACKED_HEAD_DIM}, got {tuple(inp.shape)}"
        )
    batch, length, channels = inp.shape
    check_heads_in_all("inp", batch * length * heads)
    head_dim, dtype, device = channels // heads, inp.dtype, inp.device
    check_tensor("inp", inp, None, dtype, device)
    check_tensor("q_wgt", q_wgt, (head_dim,), dtype, device)
    check_tensor("k_wgt", k_wgt, (head_dim,), dtype, device)
    check_tensor("r_rms", r_rms, (batch, length, heads), torch.float32, device)
    return PackedShape(batch * length, Nq, Nkv, head_dim, dtype)
