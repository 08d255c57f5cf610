"""A CUDA C++ kernel, which `build_command` compiles at each commit."""

import ctypes
from pathlib import Path

import torch
from torch import Tensor

from kernelgate.measure import Case, Tolerance

library = ctypes.CDLL(str(Path(__file__).with_name("libaxpy.so")))
library.axpy.argtypes = ctypes.c_float, *[ctypes.c_void_p] * 3, ctypes.c_long, ctypes.c_void_p


def axpy(a: float, x: Tensor, y: Tensor) -> Tensor:
    """For dense fp32 tensors of one size, a multiple of four."""
    out, stream = torch.empty_like(x), torch.cuda.current_stream().cuda_stream
    if error := library.axpy(a, x.data_ptr(), y.data_ptr(), out.data_ptr(), x.numel() // 4, stream):
        raise RuntimeError(f"the launch failed with CUDA error {error}")
    return out


CASES = [
    Case(
        id="axpy-16777216-fp32",
        arguments=lambda make: (2.5, *(make.normal((2**24,), torch.float32) for _ in range(2))),
        kernel=axpy,
        reference=lambda a, x, y: a * x + y,
        outputs=Tolerance(rtol=1e-6, atol=1e-6),
    )
]
