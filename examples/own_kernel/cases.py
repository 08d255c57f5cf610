import torch
from swiglu import swiglu

from kernelgate.measure import Case, Tolerance

CASES = [
    Case(
        id=f"swiglu-{n}-fp16",
        arguments=lambda make, n=n: {x: make.normal((n,), torch.float16) for x in ("gate", "up")},
        kernel=swiglu,
        reference=lambda gate, up: torch.nn.functional.silu(gate) * up,
        outputs={"out": Tolerance(rtol=4e-3, atol=1e-4)},
        bytes_moved=3 * 2 * n,  # two tensors read and one written
        interpretable=n < 10_000,
    )
    for n in (8192, 2**24)
]
