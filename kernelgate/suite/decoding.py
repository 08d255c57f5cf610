"""Cases for the kernels that only `decode` calls: projections, experts and the choice of tokens."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from kernelgate.kernels.choice import functions as choice
from kernelgate.kernels.projection import functions as projection
from kernelgate.kernels.projection.forms import Norm
from kernelgate.measure import Case, TensorFactory, Tolerance
from kernelgate.refs import choice as choice_reference
from kernelgate.refs import projection as projection_reference
from kernelgate.suite._inputs import EXACT, norm_weight

BF16 = torch.bfloat16
# The reference rounds after the norm, the product and the activation, and the kernels do less.
_AS_PRECISE_AS_EAGER = Tolerance(error_ratio=1.1)
_SMOKE = ("smoke",)


def _weight(make: TensorFactory, *shape: int) -> Tensor:
    return make.normal(shape, BF16, std=shape[-1] ** -0.5)


def _case(
    name: str, call: Callable[[ModuleType], Any], groups: tuple[str, ...], **more: Any
) -> Case:
    return Case(
        id=name,
        kernel=call(projection),
        reference=call(projection_reference),
        outputs=_AS_PRECISE_AS_EAGER,
        groups=groups,
        interpretable=groups == _SMOKE,
        **more,
    )


def normed_case(
    tokens: int, width: int, sizes: tuple[int, ...], groups: tuple[str, ...] = ()
) -> Case:
    """Three sizes are those of Q, K and V, and two those of the gate and up."""
    form, activation = ("qkv", None) if len(sizes) == 3 else ("gate_up", "silu")
    return _case(
        f"project-{form}-{tokens}x{width}x{sum(sizes)}",
        lambda module: (
            lambda x, scale, *weights: module.project(
                x, weights, norm=Norm(scale, 1e-6), activation=activation
            )
        ),
        groups,
        arguments=lambda make: [
            *(make.normal((tokens, width), BF16), norm_weight(make, width)),
            *(_weight(make, size, width) for size in sizes),
        ],
    )


def down_case(tokens: int, width: int, size: int) -> Case:
    return _case(
        f"project-down-{tokens}x{width}x{size}",
        lambda module: lambda x, weight, residual: module.project(x, [weight], residual=residual),
        (),
        arguments=lambda make: [
            *(make.normal((tokens, width), BF16), _weight(make, size, width)),
            make.normal((tokens, size), BF16),
        ],
    )


def experts_case(
    tokens: int, width: int, inner: int, count: int, chosen: int, groups: tuple[str, ...] = ()
) -> Case:
    shapes = (count, width), (count, 2 * inner, width), (count, width, inner)
    return _case(
        f"mix_experts-{tokens}x{width}x{inner}-{chosen}of{count}",
        lambda module: (
            lambda x, router, gate_up, down: module.mix_experts(
                x, projection.Experts(router, gate_up, down, "silu", chosen, True), residual=x
            )
        ),
        groups,
        arguments=lambda make: [
            make.normal((tokens, width), BF16),
            *(_weight(make, *shape) for shape in shapes),
        ],
        bytes_moved=2 * width * (3 * inner * min(count, tokens * chosen) + count + 2 * tokens),
    )


def sampling_case(sequences: int, tokens: int, groups: tuple[str, ...] = ()) -> Case:
    sampling = choice.Sampling(temperature=0.6, top_k=20, top_p=0.95)
    return Case(
        id=f"choose_tokens-{sequences}x{tokens}",
        arguments=lambda make: [
            make.normal((sequences, tokens), torch.float32),
            make.normal((sequences, tokens), torch.float32).abs_(),
        ],
        kernel=lambda logits, noise: choice.choose_tokens(logits, noise, sampling),
        reference=lambda logits, noise: choice_reference.choose_tokens(logits, noise, sampling),
        outputs=EXACT,
        groups=groups,
        interpretable=groups == _SMOKE,
    )


# The large ones have the sizes of Qwen3-8B, and of Qwen3-30B-A3B with fewer experts.
CASES = [
    normed_case(1, 256, (256, 64, 64), _SMOKE),
    experts_case(2, 128, 64, 4, 2, _SMOKE),
    normed_case(1, 4096, (4096, 1024, 1024)),
    normed_case(16, 4096, (12288, 12288)),
    down_case(1, 12288, 4096),
    down_case(16, 12288, 4096),
    experts_case(1, 2048, 768, 16, 8),
    sampling_case(16, 151936),
]
