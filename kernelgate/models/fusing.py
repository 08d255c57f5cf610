"""What the patches for transformers and for diffusers share."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.kernels import qk_norm_rope


def norm_and_rotate(
    q: Tensor, k: Tensor, *weights_and_tables: Tensor | None, **options: Any
) -> tuple[Tensor, Tensor]:
    """`qk_norm_rope`, where autocast may have given the heads a dtype other than the model's."""
    constants: list[Any] = [
        x if x is None or x.dtype in (q.dtype, torch.float32) else x.float()
        for x in weights_and_tables
    ]
    return qk_norm_rope(q, k, *constants, **options)


def common_eps(of_q: float, of_k: float) -> float:
    if of_q != of_k:
        raise ValueError(f"k_norm: expected the eps of q_norm, {of_q}, got {of_k}")
    return of_q


def is_watched(norm: nn.Module) -> bool:
    """Whether other code would see its output."""
    hooks = norm._forward_hooks or norm._backward_hooks or norm._backward_pre_hooks
    return bool(hooks) or "forward" in norm.__dict__


def warn_unfused(family: str, obstacle: str) -> None:
    if not torch.compiler.is_compiling():
        message = f"kernelgate's {family} patch leaves a layer unfused, since {obstacle}."
        warnings.warn(message, stacklevel=1)
