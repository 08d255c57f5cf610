"""The launches. Their caller vouches for the arguments: dense, of one dtype, and within limits.

Weights and biases are read while earlier launches still run, so those must not write them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.integers import ceil_div, next_power_of_2
from ..runtime.hardware import hardware_for
from ..runtime.launch import launch
from .expert_kernels import add_choices, project_experts, route
from .forms import MOST_TOKENS, Form, Norm, expert_tiles, matrix_tiles, vector_tiles
from .matrix_kernel import project_matrix
from .norm_kernel import normalise_tokens
from .vector_kernel import project_vector

_ADDED_COLUMNS = 256


class Experts(NamedTuple):
    router: Tensor  # (experts, width)
    gate_up: Tensor  # (experts, 2·inner, width), with the gate's rows first
    down: Tensor  # (experts, width, inner)
    activation: str
    chosen: int  # for each token
    normalises: bool  # the chosen ones' shares add up to 1


def project(
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor | None] = (),
    *,
    norm: Norm | None = None,
    activation: str | None = None,
    residual: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Give `residual + norm(x) @ weight.T + bias` for each weight, side by side.

    With an activation there are two weights, and the result is `activation(first) * second`.
    Either both have a bias, or neither.
    """
    (tokens, width), hardware = x.shape, hardware_for("x", x)
    together = 2 if activation else 1
    parts = [slice(first, first + together) for first in range(0, len(weights), together)]
    sizes = tuple(len(weight) for weight in weights[::together])
    rule = vector_tiles if tokens == 1 else matrix_tiles
    tiles = rule(sum(sizes), width, together, x.itemsize, hardware)
    kernel, own = project_vector, dict[str, Any](x=x, norm=norm)
    if tokens > 1:
        x = normalise(x, norm) if norm else x
        own = {"x": x, "tokens": tokens, "prefetched": tiles.prefetched, "TOTAL": sum(sizes)}
        kernel = project_matrix
    out = x.new_empty((tokens, sum(sizes)), dtype=dtype)
    launch(
        kernel,
        sum(ceil_div(size, tiles.rows) for size in sizes),
        x.device,
        **own,
        weights=tuple(tuple(weights[part]) for part in parts),
        biases=tuple(tuple(one for one in biases[part] if one is not None) for part in parts),
        residual=residual,
        out=out,
        SIZES=sizes,
        FORM=Form.of(width, activation, tiles),
        num_warps=tiles.warps,
        num_stages=tiles.stages,
        **hardware.overlapping(),
    )
    return out


def normalise(x: Tensor, norm: Norm, *, residual: Tensor | None = None) -> Tensor:
    """Give `residual + norm(x)`, for any number of tokens. The rows of `x` may lie apart."""
    out, block = x.new_empty(x.shape), next_power_of_2(x.shape[1])
    launch(
        *(normalise_tokens, len(x), x.device),
        **{"x": x, "x_stride": x.stride(0), "out": out},
        norm=norm,
        residual=residual,
        WIDTH=x.shape[1],
        BLOCK=block,
        num_warps=min(max(block // 512, 1), 16),
        **hardware_for("x", x).overlapping(),
    )
    return out


def mix_experts(x: Tensor, experts: Experts, *, residual: Tensor | None = None) -> Tensor:
    """Give `residual` plus the results of each token's chosen experts, by their shares."""
    (tokens, width), hardware, chosen = x.shape, hardware_for("x", x), experts.chosen
    count, _, inner = experts.down.shape
    slots = min(count, tokens * chosen)
    listed = {
        "experts": x.new_empty(slots, dtype=torch.int32),
        "ranks": x.new_empty((slots, MOST_TOKENS), dtype=torch.int32),
        "tokens": tokens,
        "CHOSEN": chosen,
    }
    shares = x.new_empty((tokens, chosen), dtype=torch.float32)
    launch(
        *(route, 1, x.device),
        logits=project(x, [experts.router], dtype=torch.float32),
        **listed,
        shares=shares,
        slots=slots,
        EXPERTS=count,
        NORMALISES=experts.normalises,
        BLOCK_TOKENS=next_power_of_2(tokens),
        BLOCK=next_power_of_2(count),
        num_warps=next_power_of_2(tokens),
        **hardware.overlapping(),
    )

    def through(given: Tensor, weight: Tensor, out: Tensor, activation: str | None) -> Tensor:
        size, columns = out.shape[-1], given.shape[-1]
        tiles = expert_tiles(size, columns, 2 if activation else 1, x.itemsize, hardware)
        launch(
            *(project_experts, slots * ceil_div(size, tiles.rows), x.device),
            **{"x": given, "weight": weight, "out": out, **listed},
            SIZE=size,
            FORM=Form.of(columns, activation, tiles),
            num_warps=tiles.warps,
            num_stages=tiles.stages,
            **hardware.overlapping(),
        )
        return out

    hidden = through(x, experts.gate_up, x.new_empty(tokens, chosen, inner), experts.activation)
    results = x.new_empty((tokens, chosen, width), dtype=torch.float32)
    out = torch.empty_like(x)
    launch(
        *(add_choices, tokens * ceil_div(width, _ADDED_COLUMNS), x.device),
        results=through(hidden, experts.down, results, None),
        **{"shares": shares, "residual": residual, "out": out},
        WIDTH=width,
        CHOSEN=chosen,
        BLOCK=_ADDED_COLUMNS,
        num_warps=2,
        **hardware.overlapping(),
    )
    return out
