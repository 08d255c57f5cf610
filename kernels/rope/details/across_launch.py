"""How `across_kernels` are cut into chunks and launched."""

from torch import Tensor

from ...common.integers import ceil_div, next_power_of_2
from ...common.rows import length_arguments, rows_of
from ...runtime.hardware import Hardware
from ...runtime.launch import launch
from .across_kernels import Chunking, _norm_rope_across, _norm_rope_across_backward
from .head_grad_launch import HeadGradients
from .head_kernel import Norm, tables_of
from .head_launch import Heads, source_of
from .weight_gradients import add_weight_gradients

_WARP_ELEMENTS = 32 * 8  # of a chunk: 16 bytes of bf16 for each thread
_MOST_CHUNKS = 3  # with four, the backward pass spills
_MOST_WARPS = 16
_RESIDENT_WARPS = 16  # on an SM, at 128 registers a thread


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
    chunking = _chunking(q.heads, k.heads, head_dim, cos, interleaved)
    would_spill = hardware.sm_100 or (hardware.amd and chunking.warps == _MOST_WARPS)
    chunking = chunking._replace(reloads=would_spill)
    resident = hardware.multiprocessors * max(_RESIDENT_WARPS // chunking.warps, 1)
    q_stripes, k_stripes = (min(one, batch * length) for one in _shares(resident, q.heads, k.heads))
    q_sums, k_sums = q.sums(q_stripes, q.heads * head_dim), k.sums(k_stripes, k.heads * head_dim)
    dependent = hardware.dependent_launch and bool(q_sums or k_sums) and batch * length > 0
    if batch * length:
        launch(
            _norm_rope_across_backward,
            q_stripes + k_stripes,
            q.incoming.device,
            tokens=batch * length,
            **length_arguments(length),
            q_stripes=q_stripes,
            k_stripes=k_stripes,
            tables=tables_of(cos, sin),
            norm=Norm(eps, weight_offset or None),
            q=q.swept(q_sums),
            k=k.swept(k_sums),
            C=chunking,
            DEPENDENT_LAUNCH=dependent,
            num_warps=chunking.warps,
            **hardware.early_loads(),
        )
    add_weight_gradients(q_sums, k_sums, dependent=dependent)


def _shares(programs: int, *heads: int) -> list[int]:
    """Share them between Q and K. A token costs mostly latency, and so little more with more heads.

    With 40 and 8 heads on an H100, this takes 1.17 times a copy, equal shares 1.24, and shares by
    the square root 1.40.
    """
    costs = [count**0.25 for count in heads]
    return [max(int(programs * (cost / sum(costs))), 1) if cost else 0 for cost in costs]


def _chunking(
    q_heads: int, k_heads: int, head_dim: int, cos: Tensor, interleaved: bool
) -> Chunking:
    """The fewest warps that need only a few chunks."""
    block_dim = next_power_of_2(head_dim)
    block_heads = next_power_of_2(ceil_div(max(q_heads, k_heads), _MOST_CHUNKS))
    warps = min(ceil_div(block_heads * block_dim, _WARP_ELEMENTS), _MOST_WARPS)
    rotated = 2 * cos.shape[-1]
    return Chunking(q_heads, k_heads, head_dim, rotated, interleaved, block_heads, block_dim, warps)
