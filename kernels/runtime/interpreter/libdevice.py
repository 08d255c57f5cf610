"""libdevice's functions in Triton's interpreter, where they would all return `None`."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton.language as tl
from triton.runtime import interpreter

_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 "
    "expm1 floor fmod hypot isinf isnan lgamma log log10 log1p log2 pow rsqrt signbit sin sinh "
    "sqrt tan tanh trunc"
)
_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **{
        f"fast_{name}f": getattr(torch, name)
        for name in ("cos", "sin", "exp", "log", "log2", "pow")
    },
    **dict.fromkeys(("div_rn", "fast_dividef"), torch.div),
    **dict.fromkeys(("rint", "nearbyint"), torch.round),
    "round": lambda x: (x.abs() + 0.5).floor().copysign(x),
    "fma": lambda x, y, z: x * y + z,
    "sqrt_rn": torch.sqrt,
}


def provide_libdevice_functions() -> None:
    """Provide them to modules that are imported later, since those bind functions by name."""
    for package in ("", "cuda.", "hip."):
        module = importlib.import_module(f"triton.language.extra.{package}libdevice")
        for name, function in list(vars(module).items()):
            if inspect.isfunction(function) and function.__module__ == module.__name__:
                setattr(module, name, _stand_in(name))


def _stand_in(name: str) -> Callable[..., Any]:
    def function(*operands: Any, **_: Any) -> Any:
        if name not in _FUNCTIONS:
            raise NotImplementedError(
                f"the interpreter has no libdevice.{name}, so this kernel needs a GPU"
            )
        tensors = [interpreter.interpreter_semantic.to_tensor(one) for one in operands]
        dtype = tensors[0].dtype
        if dtype not in (tl.float32, tl.float64):
            raise NotImplementedError(
                f"the interpreter has libdevice.{name} only for fp32 and fp64, and got {dtype}"
            )
        result = _FUNCTIONS[name](*(torch.tensor(one.handle.data).double() for one in tensors))
        if result.is_floating_point():
            data = result.numpy().astype(tensors[0].handle.data.dtype)
        else:
            data, dtype = result.numpy(), tl.int1
        is_block = any(one.type.is_block() for one in tensors)
        kind = tl.block_type(dtype, list(data.shape)) if is_block else dtype
        return tl.tensor(interpreter.TensorHandle(data, dtype), kind)

    return function
