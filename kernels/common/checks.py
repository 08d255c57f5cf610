"""Argument checks. Each error names the argument, what was expected and what came."""

import math
import numbers
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

FLOAT_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
MAX_HEADS = 1024  # of each kind
MAX_HEAD_DIM = 512
# Heads and tokens are numbered in int32, which is fast; addresses are int64. Half the range is
# left for the masked rows past the end.
MAX_ROWS = 2**30
_FLOAT32 = torch.finfo(torch.float32)


def check_count(name: str, value: int, *, least: int = 1, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise TypeError(f"{name}: expected an int, got {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{name}: expected {least} to {most}, got {value}")
    return int(value)


def check_heads_in_all(name: str, count: int) -> None:
    if count > MAX_ROWS:
        raise ValueError(f"{name}: expected at most 2³⁰ heads in all, got {count}")


def check_eps(name: str, value: float) -> float:
    if not isinstance(value, (float, numbers.Real)):
        raise TypeError(f"{name}: expected a float, got {type(value).__name__}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name}: expected a finite value of at least 0, got {value}")
    return float(value)


def check_float32(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, numbers.Real)):
        raise TypeError(f"{name}: expected a float, got {type(value).__name__}")
    number = float(value)
    if number != 0 and not _FLOAT32.tiny <= abs(number) <= _FLOAT32.max:
        raise ValueError(f"{name}: expected a finite value in float32's range, got {value}")
    return number


def check_flag(name: str, value: bool) -> bool:
    if not isinstance(value, (int, np.bool_)):
        raise TypeError(f"{name}: expected a bool, got {type(value).__name__}")
    return bool(value)


def check_float_dtype(name: str, dtype: torch.dtype) -> None:
    if dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name}: expected bfloat16, float16 or float32, got {dtype}")


def check_is_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(value).__name__}")
    if value.layout != torch.strided:
        raise TypeError(f"{name}: expected a strided tensor, got layout {value.layout}")
    # A kernel reads memory, and these two kinds of tensor are not what their memory holds.
    if value.is_neg():
        raise ValueError(f"{name}: expected plain values, got a negated view. Call resolve_neg().")
    if not (value.data_ptr() or value.is_meta or value.numel() == 0):
        raise ValueError(f"{name}: expected a tensor with memory, got one that has none")


def check_like(
    name: str,
    tensor: Tensor,
    shape: tuple[int, ...] | None,
    dtype: torch.dtype,
    device: torch.device,
) -> None:
    """Require this shape (any, if `None`), dtype and device."""
    check_is_tensor(name, tensor)
    if tensor.dtype != dtype:
        raise TypeError(f"{name}: expected {dtype}, got {tensor.dtype}")
    if tensor.device != device:
        raise ValueError(f"{name}: expected a tensor on {device}, got one on {tensor.device}")
    if shape is not None and tensor.shape != shape:
        raise ValueError(f"{name}: expected shape {tuple(shape)}, got {tuple(tensor.shape)}")


def check_tensor(
    name: str,
    tensor: Tensor,
    shape: tuple[int, ...] | None,
    dtype: torch.dtype,
    device: torch.device,
) -> None:
    """Check as `check_like` does, and require a dense last dimension."""
    check_like(name, tensor, shape, dtype, device)
    if tensor.numel() > 1 and tensor.stride(-1) != 1 and tensor.shape[-1] > 1:
        raise ValueError(
            f"{name}: expected a dense last dimension (stride 1), got strides {tensor.stride()}"
        )


def check_index(
    name: str, tensor: Tensor, shape: tuple[int, ...] | None, device: torch.device
) -> None:
    check_is_tensor(name, tensor)
    if tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name}: expected torch.int32 or torch.int64, got {tensor.dtype}")
    check_tensor(name, tensor, shape, tensor.dtype, device)


def is_same_view(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors of one shape and dtype are the same elements in the same order."""
    if first is second:
        return True
    if first.data_ptr() != second.data_ptr() or first.is_meta:
        return False
    strides = zip(first.shape, first.stride(), second.stride(), strict=True)
    return all(size == 1 or ours == theirs for size, ours, theirs in strides)


def check_no_overlap(outputs: Mapping[str, Tensor], inputs: Mapping[str, Tensor | None]) -> None:
    """Refuse outputs whose writes would race with each other or with a read.

    Leave out of `inputs` one that is allowed to be, and is, the same view as an output.
    """
    by_storage: dict[int, list[tuple[str, Tensor]]] = {}
    for name, tensor in (*outputs.items(), *inputs.items()):
        if tensor is None or tensor.is_meta or tensor.numel() == 0:
            continue
        neighbours = by_storage.setdefault(tensor.untyped_storage().data_ptr(), [])
        for output_name, output in neighbours:
            if np.shares_memory(_addresses(output), _addresses(tensor)):
                raise ValueError(
                    f"{output_name}: expected memory of its own, got memory that overlaps {name}"
                )
        if name in outputs:
            _check_no_self_overlap(name, tensor)
            neighbours.append((name, tensor))


def _check_no_self_overlap(name: str, tensor: Tensor) -> None:
    if tensor.is_contiguous():
        return
    extent = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < extent:
            raise ValueError(
                f"{name}: expected an output whose elements do not overlap, got shape "
                f"{tuple(tensor.shape)} with strides {tensor.stride()}"
            )
        extent += stride * (size - 1)


def _addresses(tensor: Tensor) -> Any:
    """The tensor's layout as an array that is never read, for numpy's exact overlap solver."""
    layout = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{tensor.element_size()}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.element_size() for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=layout))
