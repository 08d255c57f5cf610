"""Argument checks that the RoPE operations share."""

import torch
from torch import Tensor

from ...common.checks import check_is_tensor, check_tensor
from ...runtime.replay.plan import allocate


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
