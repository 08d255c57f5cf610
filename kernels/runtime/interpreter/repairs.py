"""Repairs to Triton's interpreter, so that the kernels can stay as the GPU wants them."""

import contextlib
import dataclasses
import warnings
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from .. import internals
from . import narrow_floats
from .libdevice import provide_libdevice_functions


def repair() -> None:
    """Make the interpreter compute what a GPU computes."""
    if isinstance(tl.sum, JITFunction):
        raise RuntimeError(
            "TRITON_INTERPRET=1 was set after triton was imported, which leaves half of Triton "
            "compiled. Set it before the first import of triton."
        )
    for mend in (
        narrow_floats.convert_floats_as_a_gpu_does,
        narrow_floats.compute_with_bfloat16_values,
        narrow_floats.add_bfloat16_values_atomically,
        provide_libdevice_functions,
        _choose_an_autotuners_first_configuration,
        _pass_floats_as_float32,
        _give_comparisons_a_boolean_type,
        _multiply_matrices_in_float64,
        _round_functions_from_float64,
        _round_fused_multiply_add_once,
        _ignore_nan_in_minimum_and_maximum,
        _allow_runtime_loop_bounds,
    ):
        try:
            mend()
        except (AttributeError, ImportError) as error:
            warnings.warn(
                f"kernelgate cannot make Triton {triton.__version__}'s interpreter "
                f"{mend.__name__.strip('_').replace('_', ' ')} ({error}), so results without a GPU "
                "may differ from a GPU's.",
                RuntimeWarning,
                stacklevel=2,
            )
    with contextlib.suppress(AttributeError, TypeError):
        _skip_idle_work()


def _skip_idle_work() -> None:
    """It takes two thirds of the interpreter's time, and changes no result."""
    internals.patch_language_once_per_launch(interpreter)
    internals.remember_numpy_dtypes(interpreter)
    # Each integer sum is tested for overflow, and the answer is used only when debugging.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)


def _choose_an_autotuners_first_configuration() -> None:
    # It would ask the GPU's driver for a timer. With equal times, the first wins.
    Autotuner.do_bench = staticmethod(lambda call, quantiles: [0.0] * len(quantiles))


def _pass_floats_as_float32() -> None:
    # They stay Python's, which have no `.to` and take the dtype of whatever they meet.
    def prepare(argument: Any) -> Any:
        if not isinstance(argument, float):
            return argument
        with np.errstate(over="ignore"):
            return tl.tensor(interpreter.interpreter_builder.get_fp32(argument), tl.float32)

    internals.wrap_argument_conversion(interpreter, prepare)


def _give_comparisons_a_boolean_type() -> None:
    # They keep their operands' type, so one that is broadcast is no mask that Triton 3.9 takes.
    original = interpreter.InterpreterBuilder.binary_op

    def binary_op(builder: Any, left: Any, right: Any, operation: Any) -> Any:
        result = original(builder, left, right, operation)
        is_boolean = result.data.dtype == bool
        return interpreter.TensorHandle(result.data, tl.int1) if is_boolean else result

    interpreter.InterpreterBuilder.binary_op = binary_op


def _multiply_matrices_in_float64() -> None:
    # The interpreter multiplies bf16's bits here too. In fp32 it sums in the order of the host's
    # BLAS, which makes the error twice as large on one CPU as on another.
    original = interpreter.InterpreterBuilder.create_dot

    def create_dot(builder: Any, left: Any, right: Any, addend: Any, *options: Any) -> Any:
        if not left.dtype.scalar.is_floating() or left.dtype.scalar in (tl.float64, tl.float8e4b15):
            return original(builder, left, right, addend, *options)
        first, second = (builder.cast_impl(x, tl.float32).data for x in (left, right))
        total = np.matmul(first, second, dtype=np.float64) + addend.data
        return interpreter.TensorHandle(total.astype(addend.data.dtype), addend.dtype.scalar)

    interpreter.InterpreterBuilder.create_dot = create_dot


def _round_functions_from_float64() -> None:
    # In fp32, numpy's last bits depend on the host's vector unit.
    def precise(function: Any) -> Any:
        return lambda builder, x: builder.unary_op(
            x, lambda data: function(data, dtype=np.float64).astype(data.dtype)
        )

    for name in ("exp", "exp2", "log", "log2", "sin", "cos"):
        setattr(interpreter.InterpreterBuilder, f"create_{name}", precise(getattr(np, name)))


def _round_fused_multiply_add_once() -> None:
    # The interpreter rounds the product as well.
    original = interpreter.InterpreterBuilder.create_fma

    def create_fma(builder: Any, x: Any, y: Any, z: Any) -> Any:
        if z.dtype.scalar != tl.float32:
            return original(builder, x, y, z)
        with np.errstate(invalid="ignore", over="ignore"):
            product, addend = x.data.astype(np.float64) * y.data, z.data.astype(np.float64)
            total = product + addend
            addend_part = total - product
            lost = (product - (total - addend_part)) + (addend - addend_part)
            # An inexact sum gets an odd last bit, so that it is never taken for a tie in fp32.
            move = (np.abs(lost) > 0) & (total.view(np.int64) % 2 == 0)
            total = np.where(move, np.nextafter(total, np.copysign(np.inf, lost)), total)
            return interpreter.TensorHandle(total.astype(np.float32), tl.float32)

    interpreter.InterpreterBuilder.create_fma = create_fma


def _ignore_nan_in_minimum_and_maximum() -> None:
    # Triton 3.6 returns any NaN from `tl.maximum`. In every version, numpy may return a signalling
    # one, also from `tl.max`, or lose the values that came before it.
    def quiet(data: Any) -> Any:
        return np.where(np.isnan(data), np.nan, data) if data.dtype.kind == "f" else data

    def elementwise(choose: Any) -> Any:
        return lambda builder, left, right: builder.binary_op(
            left, right, lambda first, second: choose(quiet(first), quiet(second))
        )

    original = interpreter.ReduceOps.min_max

    def min_max(reducer: Any, source: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
        def reduce(data: Any, **options: Any) -> Any:
            return val_reduce_op(quiet(data), **options)

        return original(reducer, source, val_reduce_op and reduce, idx_reduce_op)

    interpreter.InterpreterBuilder.create_minnumf = elementwise(np.fmin)
    interpreter.InterpreterBuilder.create_maxnumf = elementwise(np.fmax)
    interpreter.ReduceOps.min_max = min_max


def _allow_runtime_loop_bounds() -> None:
    # Triton 3.6 calls int() on a one-element array, which numpy refuses from 2.4 on.
    internals.add_tensor_method(interpreter, "__index__", lambda self: int(self.handle.data.item()))
