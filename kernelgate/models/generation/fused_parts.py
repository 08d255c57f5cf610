"""The parts of a layer, each by our kernels if we know what it computes, and else by itself.

They take and give (batch, width).
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from kernelgate.kernels.projection.forms import MOST_COLUMNS, MOST_TOKENS, Norm
from kernelgate.kernels.projection.functions import Experts, mix_experts, normalise, project
from kernelgate.models.generation.structure import family_like

_MOST_EXPERTS = 512
_ACTIVATIONS = {"SiLU": "silu", "SiLUActivation": "silu", "GELUTanh": "gelu_tanh"}
_DTYPES = torch.bfloat16, torch.float16, torch.float32


class Part(Protocol):
    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor: ...


class Parts:
    """Makes the parts for so many sequences of this dtype."""

    def __init__(self, batch: int, dtype: torch.dtype) -> None:
        self._dtype, self._projects = dtype, batch <= MOST_TOKENS and dtype in _DTYPES
        self.kept: list[nn.Module] = []  # those that run by themselves

    def norm(self, module: nn.Module | None) -> Part:
        if norm := self.known_norm(module):
            return lambda x, residual=None: normalise(x, norm, residual=residual)
        return self._by_itself([] if module is None else [module])

    def known_norm(self, module: Any) -> Norm | None:
        if module is None or not (family := family_like(module, "RMSNorm")):
            return None
        if self._dtype not in _DTYPES or _plain(module, "weight") is None:
            return None
        return Norm(module.weight, float(getattr(module, family.eps_name)), family.weight_offset)

    def projections(
        self, linears: Sequence[Any], norm: nn.Module | None, dtype: torch.dtype | None = None
    ) -> Part:
        """Their results lie side by side."""
        if self._are_plain(linears):
            return self._projecting(linears, norm, dtype=dtype)
        return _after(self.norm(norm), self._by_itself(linears))

    def mlp(self, module: Any, norm: nn.Module | None) -> Part:
        family = family_like(module, "MLP")
        if family and family.has_gated_mlp and (activation := _activation_of(module)):
            both = module.gate_proj, module.up_proj
            if self._are_plain(both) and (both[0].bias is None) == (both[1].bias is None):
                gated = self._projecting(both, norm, activation=activation)
                return _after(gated, self.projections([module.down_proj], None))
        if experts := self._known_experts(module):
            return _after(
                self.norm(norm), lambda x, residual=None: mix_experts(x, experts, residual=residual)
            )
        return _after(self.norm(norm), self._by_itself([module]))

    def followed_by(self, part: Part, norm: nn.Module | None) -> Part:
        """The residual is then added after the norm."""
        return part if norm is None else _after(part, self.norm(norm))

    def _projecting(self, linears: Sequence[Any], module: nn.Module | None, **options: Any) -> Part:
        weights, biases = [one.weight for one in linears], [one.bias for one in linears]
        norm = self.known_norm(module)
        return _after(
            self.norm(None if norm else module),
            lambda x, residual=None: project(
                x, weights, biases, norm=norm, residual=residual, **options
            ),
        )

    def _known_experts(self, block: Any) -> Experts | None:
        if not family_like(block, "SparseMoeBlock"):
            return None
        router, experts = block.gate, block.experts
        if not (family_like(router, "TopKRouter") and family_like(experts, "Experts")):
            return None
        named = (router, "weight"), (experts, "gate_up_proj"), (experts, "down_proj")
        weights, activation = [self._weight(*one) for one in named], _activation_of(experts)
        if any(one is None for one in weights) or not activation:
            return None
        made = Experts._make([*weights, activation, router.top_k, bool(router.norm_topk_prob)])
        return made if len(made.router) == len(made.down) <= _MOST_EXPERTS else None

    def _are_plain(self, linears: Sequence[Any]) -> bool:
        return all(
            type(one).forward is nn.Linear.forward
            and "forward" not in vars(one)
            and not (one._forward_hooks or one._forward_pre_hooks)
            and self._weight(one, "weight") is not None
            and (one.bias is None or _plain(one, "bias") is not None)
            for one in linears
        )

    def _weight(self, module: nn.Module, name: str) -> Any:
        if not self._projects or (weight := _plain(module, name)) is None:
            return None
        return weight if weight.dtype == self._dtype and weight.shape[-1] <= MOST_COLUMNS else None

    def _by_itself(self, modules: Sequence[nn.Module]) -> Part:
        self.kept += modules

        def run(x: Tensor, residual: Tensor | None = None) -> Tensor:
            results = [module(x[:, None]) for module in modules]
            results = [(one[0] if isinstance(one, tuple) else one)[:, 0] for one in results] or [x]
            y: Tensor = torch.cat(results, dim=1) if len(results) > 1 else results[0]
            return (y if residual is None else residual + y).contiguous()

        return run


def _after(first: Callable[[Tensor], Tensor], second: Part) -> Part:
    return lambda x, residual=None: second(first(x), residual)


def _plain(module: nn.Module, name: str) -> Tensor | None:
    """A parameter whose memory holds just its values, unlike a quantised or a computed one."""
    value = module._parameters.get(name)
    return value if type(value) is nn.Parameter and value.is_contiguous() else None


def _activation_of(module: Any) -> str | None:
    kind = type(module.act_fn)
    is_known = kind.__module__ in ("torch.nn.modules.activation", "transformers.activations")
    return (
        _ACTIVATIONS.get(kind.__name__)
        if is_known and "forward" not in vars(module.act_fn)
        else None
    )
