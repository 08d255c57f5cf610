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
from .packed import PackedShape

MAX_HEAD_DIM = 256


def check_norm_inputs(
    inp: Tensor, q_wgt: Tensor, k_wgt: Tensor, r_rms: Tensor, Nq: int, Nkv: int
) -> PackedShape:
    """Check the arguments that the forward and backward passes share."""
    Nq = check_count("Nq", Nq, most=MAX_HEADS)
    Nkv = check_count("Nkv", Nkv, most=MAX_HEADS)
    heads = Nq + 2 * Nkv
    check_is_tensor("inp", inp)
    check_float_dtype("inp", inp.dtype)
    if inp.ndim != 3 or inp.shape[2] % heads or not 0 < inp.shape[2] <= heads * MAX_HEAD_DIM:
        raise ValueError(
            f"inp: expected shape (B, T, (Nq + 2·Nkv)·D) = (B, T, {heads}·D) with D from 1 to "
            f"{MAX_HEAD_DIM}, got {tuple(inp.shape)}"
        )
    batch, length, channels = inp.shape
    check_heads_in_all("inp", batch * length * heads)
    head_dim, dtype, device = channels // heads, inp.dtype, inp.device
    check_tensor("inp", inp, None, dtype, device)
    check_tensor("q_wgt", q_wgt, (head_dim,), dtype, device)
    check_tensor("k_wgt", k_wgt, (head_dim,), dtype, device)
    check_tensor("r_rms", r_rms, (batch, length, heads), torch.float32, device)
    return PackedShape(batch * length, Nq, Nkv, head_dim, dtype)
