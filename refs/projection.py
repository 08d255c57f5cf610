"""The projections of a decoding step."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def normalise(x: Tensor, norm: Any, *, residual: Tensor | None = None) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    unit = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + norm.eps)
    y: Tensor = (unit * (norm.weight.to(wide.dtype) + norm.offset)).to(x.dtype)
    return y if residual is None else residual + y


def project(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor | None] = (),
    *,
    norm: Any = None,
    activation: str | None = None,
    residual: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    x = normalise(x, norm) if norm else x
    pairs = zip(weights, biases or [None] * len(weights), strict=True)
    results = [F.linear(x, weight, bias) for weight, bias in pairs]
    if activation:
        results = [_activated(results[0], activation) * results[1]]
    y = torch.cat(results, dim=1) if len(results) > 1 else results[0]
    y = y if residual is None else residual + y
    return y.to(torch.promote_types(y.dtype, dtype or y.dtype))


def mix_experts(x: Tensor, experts: Any, *, residual: Tensor | None = None) -> Tensor:
    """The router's scores are not rounded, since a tie would choose other experts."""
    wide = torch.promote_types(x.dtype, torch.float32)
    shares, chosen = F.linear(x.to(wide), experts.router.to(wide)).softmax(-1).topk(experts.chosen)
    if experts.normalises:
        shares = shares / shares.sum(-1, keepdim=True)
    gate, up = (experts.gate_up[chosen] @ x[:, None, :, None]).chunk(2, dim=2)
    results = experts.down[chosen] @ (_activated(gate, experts.activation) * up)
    y: Tensor = (results[..., 0] * shares.to(x.dtype)[..., None]).sum(1)
    return y if residual is None else residual + y


def _activated(x: Tensor, activation: str) -> Tensor:
    return F.silu(x) if activation == "silu" else F.gelu(x, approximate="tanh")
