"""How `across_kernels` are cut into chunks and launched."""

from typing import Any, NamedTuple

from torch import Tensor

from ...common.integers import ceil_div, next_power_of_2
from ...common.rows import length_arguments, rows_of
from ...runtime.hardware import Hardware
from ...runtime.launch import launch
from ...runtime.spills import least_spilling
from .across_kernels import (
    MOST_CHUNKS,
    Chunking,
    _norm_rope_across,
    _norm_rope_across_backward,
    slice_count,
)
from .head_grad_launch import HeadGradients
from .head_kernel import Norm, tables_of
from .head_launch import Heads, source_of
from .weight_gradients import Sums, add_weight_gradients

_WARP_ELEMENTS = 32 * 8  # of a chunk: 16 bytes of bf16 for each thread
_MOST_WARPS = 16
_SM_REGISTERS = 65536 // 32  # of a warp's width


class _Sweep(NamedTuple):
    programs: int
    arguments: dict[str, Any]
    sums: tuple[Sums, Sums]


def norm_rope_across(
    hardware: Hardware,
    q: Heads,
    k: Heads,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool,
    eps: float,
    weight_offset: float,
) -> None:
    batch, length, q_heads, head_dim = q.source.shape
    if batch * length == 0:
        return
    chunking = _chunking(q_heads, k.source.shape[2], head_dim, cos, interleaved)
    launch(
        _norm_rope_across,
        2 * batch * length,
        q.source.device,
        **length_arguments(length),
        tables=tables_of(cos, sin),
        norm=Norm(eps, weight_offset or None),
        q=source_of(q),
        k=source_of(k),
        targets=(rows_of(q.target), rows_of(k.target)),
        C=chunking,
        num_warps=chunking.warps,
        **hardware.early_loads(),
    )


def norm_rope_across_backward(
    hardware: Hardware,
    q: HeadGradients,
    k: HeadGradients,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool,
    eps: float,
    weight_offset: float,
) -> None:
    """Overwrite the gradients that are asked for. Without tokens, a weight's gradient is 0."""
    batch, length, _, head_dim = q.incoming.shape
    if q.heads + k.heads == 0:
        return
    device, tokens = q.incoming.device, batch * length

    def sweep_with(chunking: Chunking, registers: int) -> _Sweep:
        slices = [slice_count(one.heads, chunking.block_heads) for one in (q, k)]
        resident = hardware.multiprocessors * max(_SM_REGISTERS // (registers * chunking.warps), 1)
        shares = _stripes(resident, (q.heads, slices[0]), (k.heads, slices[1]))
        q_stripes, k_stripes = (min(share, tokens) for share in shares)
        sums = q.sums(q_stripes, q.heads * head_dim), k.sums(k_stripes, k.heads * head_dim)
        arguments = {
            "tokens": tokens,
            **length_arguments(length),
            "q_stripes": q_stripes,
            "k_stripes": k_stripes,
            "tables": tables_of(cos, sin),
            "norm": Norm(eps, weight_offset or None),
            "q": q.swept(sums[0]),
            "k": k.swept(sums[1]),
            "C": chunking,
            "DEPENDENT_LAUNCH": hardware.dependent_launch and any(sums) and tokens > 0,
            "num_warps": chunking.warps,
            **hardware.early_loads(registers),
        }
        return _Sweep(q_stripes * slices[0] + k_stripes * slices[1], arguments, sums)

    choices = _backward_choices(_chunking(q.heads, k.heads, head_dim, cos, interleaved))
    choice = choices[0]
    if tokens and (hardware.nvidia or hardware.amd):
        choice = least_spilling(
            _norm_rope_across_backward, device, choices, lambda one: sweep_with(*one).arguments
        )
    programs, arguments, sums = sweep_with(*choice)
    if tokens:
        launch(_norm_rope_across_backward, programs, device, **arguments)
    add_weight_gradients(*sums, dependent=arguments["DEPENDENT_LAUNCH"])


def _stripes(programs: int, *heads_and_slices: tuple[int, int]) -> list[int]:
    """Share the programs between Q and K. A stripe takes one for each slice.

    A slice costs mostly latency, and so little more with more heads.
    With 40 and 8 heads on an H100, this takes 1.17 times a copy, equal shares 1.24, and shares by
    the square root 1.40.
    """
    costs = [(heads / slices) ** 0.25 for heads, slices in heads_and_slices]
    total = sum(cost * slices for cost, (_, slices) in zip(costs, heads_and_slices, strict=True))
    return [max(int(programs * (cost / total)), 1) if cost else 0 for cost in costs]


def _backward_choices(whole: Chunking) -> list[tuple[Chunking, int]]:
    """Each with a thread's registers, from the fastest to the least likely to spill."""

    def sliced_for(most_warps: int, *, reloads: bool) -> Chunking:
        warps = min(whole.warps, most_warps)
        block_heads = min(whole.block_heads, max(warps * _WARP_ELEMENTS // whole.block_dim, 1))
        return whole._replace(block_heads=block_heads, warps=warps, reloads=reloads)

    return [
        (sliced_for(_MOST_WARPS, reloads=False), 128),
        (sliced_for(_MOST_WARPS, reloads=True), 128),
        (sliced_for(_MOST_WARPS // 2, reloads=False), 255),
    ]


def _chunking(
    q_heads: int, k_heads: int, head_dim: int, cos: Tensor, interleaved: bool
) -> Chunking:
    """The fewest warps that need only a few chunks."""
    block_dim = next_power_of_2(head_dim)
    block_heads = next_power_of_2(ceil_div(max(q_heads, k_heads), MOST_CHUNKS))
    warps = min(ceil_div(block_heads * block_dim, _WARP_ELEMENTS), _MOST_WARPS)
    rotated = 2 * cos.shape[-1]
    return Chunking(q_heads, k_heads, head_dim, rotated, interleaved, block_heads, block_dim, warps)
