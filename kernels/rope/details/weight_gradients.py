"""Adding up the partial sums that a sweep leaves of the weights' gradients, in a fixed order."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_wait

from ...common.integers import ceil_div
from ...runtime.launch import launch

_CHANNELS = 8  # for each program: one 32-byte sector of every partial sum
_ROWS = 512

Sums = tuple[Tensor, Tensor] | None  # the partial ones, a row each, and where their total goes


def add_weight_gradients(q: Sums, k: Sums, *, dependent: bool) -> None:
    """Add up the partial sums. With `dependent`, this may start before the sweep has ended."""
    totals = [sums[1] for sums in (q, k) if sums]
    if not totals:
        return
    launch(
        _add_weight_gradients,
        2 * ceil_div(max(map(len, totals)), _CHANNELS),
        totals[0].device,
        **_arguments("q", q),
        **_arguments("k", k),
        BLOCK_ROWS=_ROWS,
        CHANNELS=_CHANNELS,
        DEPENDENT_LAUNCH=dependent,
        num_warps=4,
        **({"launch_pdl": True} if dependent else {}),  # AMD has no such option
    )


def _arguments(name: str, sums: Sums) -> dict[str, object]:
    partials, total = sums or (None, None)
    return {
        f"{name}_partials": partials,
        f"{name}_rows": len(sums[0]) if sums else 0,
        f"{name}_total": total,
        f"{name.upper()}_WIDTH": len(sums[1]) if sums else 0,
        f"{name.upper()}_STRIDE": sums[0].shape[1] if sums else 0,
    }


@triton.jit
def _add_rows(
    partials, rows, total, channel,
    WIDTH: tl.constexpr, STRIDE: tl.constexpr, BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    sums = tl.zeros((BLOCK_ROWS, channel.shape[0]), tl.float32)
    for first_row in range(0, rows, BLOCK_ROWS):
        row = first_row + tl.arange(0, BLOCK_ROWS)[:, None]
        inside = (row < rows) & (channel[None, :] < WIDTH)
        sums += tl.load(partials + row * STRIDE + channel[None, :], inside, 0.0)
    tl.store(total + channel, tl.sum(sums, 0), channel < WIDTH)


@triton.jit(do_not_specialize=["q_rows", "k_rows"])
def _add_weight_gradients(
    q_partials, q_rows, q_total, k_partials, k_rows, k_total,
    Q_WIDTH: tl.constexpr, Q_STRIDE: tl.constexpr, K_WIDTH: tl.constexpr, K_STRIDE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, CHANNELS: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr,
):  # fmt: skip
    channel = tl.program_id(0) // 2 * CHANNELS + tl.arange(0, CHANNELS)
    if DEPENDENT_LAUNCH:
        gdc_wait()
    if q_total is not None and tl.program_id(0) % 2 == 0:
        _add_rows(q_partials, q_rows, q_total, channel, Q_WIDTH, Q_STRIDE, BLOCK_ROWS)
    if k_total is not None and tl.program_id(0) % 2 == 1:
        _add_rows(k_partials, k_rows, k_total, channel, K_WIDTH, K_STRIDE, BLOCK_ROWS)
