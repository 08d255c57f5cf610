"""bf16 and FP8 in Triton's interpreter, which holds them as integers and often treats them so."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from .. import internals

_NARROW = {
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}
_FLOATS = _NARROW | {"fp16": torch.float16, "fp32": torch.float32, "fp64": torch.float64}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

_Builder = interpreter.InterpreterBuilder


def convert_floats_as_a_gpu_does() -> None:
    # The interpreter truncates to bf16. To FP8 it loses carries, rounds ties up and overflows.
    def convert(original: Any, data: Any, source: Any, target: Any, towards_zero: bool) -> Any:
        if source.name not in _FLOATS or target.name not in _FLOATS:
            return original()
        return _encode(_decode(data, source), target, towards_zero)

    internals.wrap_float_conversion(interpreter, convert)
    original = _Builder.cast_impl

    # Between bf16 and anything but fp32, it converts the bits.
    def cast_impl(builder: Any, source: Any, target_type: Any) -> Any:
        kind, target = source.dtype.scalar, target_type.scalar
        if _is_narrow(target):
            values = _decode(source.data, kind) if _is_narrow(kind) else _tensor(source.data)
            return interpreter.TensorHandle(_encode(values, target, False), target)
        if _is_narrow(kind):
            source = interpreter.TensorHandle(_decode(source.data, kind).numpy(), tl.float32)
        return original(builder, source, target_type)

    _Builder.cast_impl = cast_impl
    _Builder.get_bf16 = lambda builder, value: builder.cast_impl(
        builder.get_fp32(value), tl.bfloat16
    )


def compute_with_bfloat16_values() -> None:
    for name in ("unary_op", "binary_op", "ternary_op", "create_fma"):
        setattr(_Builder, name, _in_float32(getattr(_Builder, name)))
    original = interpreter.ReduceOps.sum

    def total(reducer: Any, source: Any) -> Any:
        if source.dtype != tl.bfloat16:
            return original(reducer, source)
        values = _decode(source.handle.data, tl.bfloat16).numpy()
        sums = _tensor(np.sum(values, axis=reducer.axis, keepdims=reducer.keep_dims))
        return reducer.to_tensor(_encode(sums, tl.bfloat16, False), tl.bfloat16)

    interpreter.ReduceOps.sum = total


def add_bfloat16_values_atomically() -> None:
    original = _Builder.create_atomic_rmw

    def create_atomic_rmw(
        builder: Any, kind: Any, at: Any, value: Any, mask: Any, *rest: Any
    ) -> Any:
        if value.dtype.scalar != tl.bfloat16 or kind.name != "FADD":
            return original(builder, kind, at, value, mask, *rest)
        addends = _decode(value.data, tl.bfloat16)
        olds = np.zeros(at.data.shape, np.uint16)
        for place in map(tuple, np.argwhere(mask.data)):  # one by one, since addresses may repeat
            cell = ctypes.c_uint16.from_address(int(at.data[place]))
            olds[place] = cell.value
            cell.value = int(
                _encode(_decode(olds[place], tl.bfloat16) + addends[place], tl.bfloat16, False)
            )
        return interpreter.TensorHandle(olds, tl.bfloat16)

    _Builder.create_atomic_rmw = create_atomic_rmw


def _in_float32(method: Callable[..., Any]) -> Callable[..., Any]:
    def is_bfloat16(operand: Any) -> bool:
        return isinstance(operand, interpreter.TensorHandle) and operand.dtype.scalar.name == "bf16"

    def widened(builder: Any, *operands: Any) -> Any:
        # A selection only moves bits, and so keeps those of a NaN.
        if operands[-1] is np.where or not any(map(is_bfloat16, operands)):
            return method(builder, *operands)
        wide = [builder.cast_impl(one, tl.float32) if is_bfloat16(one) else one for one in operands]
        result = method(builder, *wide)
        return result if result.data.dtype == bool else builder.cast_impl(result, tl.bfloat16)

    return widened


def _is_narrow(dtype: Any) -> bool:
    return dtype.name in _NARROW


def _tensor(data: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(data))


def _decode(data: Any, dtype: Any) -> torch.Tensor:
    """Give the values in fp32, or in float64 if they are that."""
    values = _tensor(data).view(_FLOATS[dtype.name])
    return values if dtype == tl.float64 else values.float()


def _encode(values: torch.Tensor, dtype: Any, towards_zero: bool) -> Any:
    """The bits, as unsigned integers."""
    kind = _FLOATS[dtype.name]
    if kind.itemsize == 1:  # a GPU saturates, even infinity
        values = values.float().clamp(torch.finfo(kind).min, torch.finfo(kind).max)
    rounded = values.to(kind)
    bits = rounded.view(_BITS[kind.itemsize])
    if towards_zero:
        bits = bits - (rounded.to(values.dtype).abs() > values.abs()).to(bits.dtype)
    return bits.numpy().view(f"uint{8 * kind.itemsize}")
