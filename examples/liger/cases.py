"""Liger-Kernel's training kernels, unmodified. Needs `pip install liger-kernel`."""

from typing import Any

import torch
import torch.nn.functional as F
from liger_kernel.ops import LigerRopeFunction, LigerSiLUMulFunction, LigerSoftmaxFunction
from liger_kernel.transformers import LigerRMSNorm
from liger_kernel.transformers import functional as liger
from torch import Tensor

from kernelgate.measure import Case, TensorFactory, Tolerance, sweep

BF16 = torch.bfloat16


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    def turn(x: Tensor) -> Tensor:
        first, second = x.float().chunk(2, -1)
        c, s = (table[:, None, :, : first.shape[-1]] for table in (cos, sin))
        return torch.cat([first * c - second * s, second * c + first * s], -1).to(x.dtype)

    return [turn(q), turn(k)]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), labels, reduction="sum").to(logits.dtype)


def cases_for(tokens: int) -> list[Case]:
    is_small = tokens < 100
    width, vocabulary = (128, 256) if is_small else (4096, 32000)

    def trained(make: TensorFactory, *shape: int, std: float = 1) -> Tensor:
        return make.normal(shape, BF16, std=std).requires_grad_()

    def labels(make: TensorFactory) -> Tensor:
        return make.integers((tokens,), torch.int64, high=vocabulary)

    def heads_and_tables(make: TensorFactory) -> list[Tensor]:
        heads = [trained(make, 1, tokens, width // n, 32).transpose(1, 2) for n in (32, 128)]
        angles = make.normal((1, tokens, 32), torch.float32)
        return [*(x.detach().requires_grad_() for x in heads), angles.cos(), angles.sin()]

    declarations: dict[str, dict[str, Any]] = {
        "rms_norm": dict(
            arguments=lambda make: (trained(make, tokens, width),),
            kernel=LigerRMSNorm(width, casting_mode="gemma").to(BF16),
            reference=torch.nn.RMSNorm(width, eps=1e-6, dtype=BF16),
        ),
        "swiglu": dict(
            arguments=lambda make: (trained(make, tokens, width), trained(make, tokens, width)),
            kernel=LigerSiLUMulFunction.apply,
            reference=lambda gate, up: F.silu(gate) * up,
            overwrites=(0, 1),
        ),
        "rope": dict(
            arguments=heads_and_tables,
            kernel=LigerRopeFunction.apply,
            reference=rope,
            overwrites=(0, 1),
        ),
        "softmax": dict(
            arguments=lambda make: (trained(make, tokens, width),),
            kernel=LigerSoftmaxFunction.apply,
            reference=lambda x: x.softmax(-1),
            outputs=Tolerance(rtol=3e-2, atol=0.05 / width),
        ),
        "cross_entropy": dict(
            arguments=lambda make: (trained(make, tokens, vocabulary), labels(make)),
            kernel=lambda x, y: liger.liger_cross_entropy(x, y, reduction="sum"),
            reference=cross_entropy,
            overwrites=(0,),
        ),
        "fused_linear_cross_entropy": dict(
            arguments=lambda make: (
                trained(make, tokens, width),
                trained(make, vocabulary, width, std=width**-0.5),
                labels(make),
            ),
            kernel=lambda x, w, y: liger.liger_fused_linear_cross_entropy(x, w, y, reduction="sum"),
            reference=lambda x, w, y: F.cross_entropy((x @ w.T).float(), y, reduction="sum"),
            flops=6 * tokens * width * vocabulary,  # the forward pass makes the gradients too
        ),
    }
    common = dict(
        outputs=Tolerance(rtol=3e-2, atol=3e-2),
        passes=("forward", "backward"),
        interpretable=is_small,
    )
    return [Case(id=name, **common | fields) for name, fields in declarations.items()]


CASES = sweep(cases_for, tokens=[16, 4096])
