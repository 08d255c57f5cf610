"""A user's file of cases, whose kernel has whichever fault the variable FAULT names."""

import ctypes
import os
import signal
import time

import pytest
import torch
import triton
import triton.language as tl

import kernelgate.kernels  # noqa: F401 (repairs the interpreter's rounding)
from kernelgate.measure import Case, Tolerance

FAULT = os.environ.get("FAULT", "")


@triton.jit
def scale_kernel(out, x, count, FAULT: tl.constexpr):
    index = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    y = tl.load(x + index, index < count).to(tl.float32) * (1.3 if FAULT == "wrong" else 1.1)
    if FAULT == "truncate":
        y = (y.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True)
    tl.store(out + index, y, index < count)


def scale(out, x):
    if FAULT == "crash":
        raise RuntimeError("planted crash")
    if FAULT == "die":
        os._exit(9)
    if FAULT == "segfault":
        ctypes.string_at(0)
    if FAULT == "hang":
        time.sleep(600)
    if FAULT == "kill the command":
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)
    if FAULT == "poison":
        x.new_zeros(1)[torch.tensor([9], device=x.device)].item()  # a device-side assertion
    if FAULT == "exit":
        raise SystemExit(0)
    if FAULT == "skip":
        pytest.skip("planted skip")
    for _ in range(2 if FAULT == "twice" else 1):
        scale_kernel[(triton.cdiv(x.numel(), 1024),)](out, x, x.numel(), FAULT)


def reference(out, x):
    torch.mul(x, 1.1, out=out)


def case(name, kernel, count, **more):
    return Case(
        id=name,
        arguments=lambda make: {
            "out": make.output((count,), torch.bfloat16),
            "x": make.normal((count,), torch.bfloat16),
        },
        kernel=kernel,
        reference=reference,
        outputs={"out": Tolerance(rtol=1e-2, atol=1e-3)},
        bytes_moved=4 * count,
        **more,
    )


CASES = [
    case("scale [small]", scale, 4096, groups=("smoke",), interpretable=True),
    case("control", reference, 4096, interpretable=True),
    case("large", scale, 2**25, peers={"pytorch": reference}),
]
