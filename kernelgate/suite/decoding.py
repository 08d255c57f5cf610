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
    name: str, call: Callable[[ModuleType], Any], groups: tuple[str, ...] = (), **more: Any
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
    names, activation = (("q", "k", "v"), None) if len(sizes) == 3 else (("gate", "up"), "silu")

    def call(module: ModuleType) -> Callable[..., Any]:
        return lambda x, scale, **weights: module.project(
            x, [weights[name] for name in names], norm=Norm(scale, 1e-6), activation=activation
        )

    return _case(
        f"project-{'gate_up' if activation else 'qkv'}-{tokens}x{width}x{sum(sizes)}",
        call,
        groups,
        arguments=lambda make: {
            "x": make.normal((tokens, width), BF16),
            "scale": norm_weight(make, width),
            **{name: _weight(make, size, width) for name, size in zip(names, sizes, strict=True)},
        },
    )


def down_case(tokens: int, width: int, size: int) -> Case:
    return _case(
        f"project-down-{tokens}x{width}x{size}",
        lambda module: lambda x, weight, residual: module.project(x, [weight], residual=residual),
        arguments=lambda make: {
            "x": make.normal((tokens, width), BF16),
            "weight": _weight(make, size, width),
            "residual": make.normal((tokens, size), BF16),
        },
    )


def experts_case(tokens: int, width: int, inner: int, count: int, chosen: int) -> Case:
    def call(module: ModuleType) -> Callable[..., Any]:
        return lambda x, router, gate_up, down: module.mix_experts(
            x, projection.Experts(router, gate_up, down, "silu", chosen, True), residual=x
        )

    return _case(
        f"mix_experts-{tokens}x{width}x{inner}-{chosen}of{count}",
        call,
        arguments=lambda make: {
            "x": make.normal((tokens, width), BF16),
            "router": _weight(make, count, width),
            "gate_up": _weight(make, count, 2 * inner, width),
            "down": _weight(make, count, width, inner),
        },
        bytes_moved=2 * width * (3 * inner * min(count, tokens * chosen) + count + 2 * tokens),
    )


def sampling_case(sequences: int, tokens: int) -> Case:
    sampling = choice.Sampling(temperature=0.6, top_k=20, top_p=0.95)

    def among_the_top(logits: Tensor, noise: Tensor) -> Tensor:
        """The reference sorts every token, and Inductor fails on a running sum of so many."""
        top = logits.topk(sampling.top_k)
        kept = choice_reference.choose_tokens(top.values, noise.gather(1, top.indices), sampling)
        return top.indices.gather(1, kept[:, None])[:, 0]

    return Case(
        id=f"choose_tokens-{sequences}x{tokens}",
        arguments=lambda make: {
            "logits": make.normal((sequences, tokens), torch.float32),
            "noise": make.normal((sequences, tokens), torch.float32).abs_(),
        },
        kernel=lambda logits, noise: choice.choose_tokens(logits, noise, sampling),
        reference=lambda logits, noise: choice_reference.choose_tokens(logits, noise, sampling),
        eager=among_the_top,
        outputs=EXACT,
    )


# The large ones have the sizes of Qwen3-8B, and of Qwen3-30B-A3B with fewer experts.
CASES = [
    normed_case(1, 256, (256, 64, 64), _SMOKE),
    normed_case(1, 4096, (4096, 1024, 1024)),
    normed_case(16, 4096, (12288, 12288)),
    down_case(1, 12288, 4096),
    down_case(16, 12288, 4096),
    experts_case(1, 2048, 768, 16, 8),
    sampling_case(16, 151936),
]
