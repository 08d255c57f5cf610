"""How the two backward kernels are tiled and launched."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..common.integers import ceil_div, next_power_of_2
from ..runtime.hardware import Hardware
from ..runtime.launch import launch
from .backward_kernel import _qk_norm_backward_finish, _qk_norm_backward_sweep
from .packed import PackedShape, stride_arguments

# One program per multiprocessor. On an H100 in bf16, 16 KB tiles in 3 stages cost 1 to 3%, 3 or 6
# stages of these tiles 2 to 5%, and 16 warps up to 15%.
_SWEEP_TILE_BYTES = 8192
_SWEEP_WARPS = 8
_SWEEP_STAGES = 4
_MAX_SWEEP_PROGRAMS = 256  # sizes the scratch

# One 16-byte load per thread, as in the forward pass.
_FINISH_TILE_BYTES = 4096
_FINISH_WARPS = 8
_FINISH_CHANNELS = 8  # for each adding program: one 32-byte sector of every partial sum

_LEAST_DOT_DEPTH = 16


class Gradients(NamedTuple):
    dinp: Tensor
    dq_wgt: Tensor
    dk_wgt: Tensor
    abs_max: Tensor | None


def launch_backward(
    shape: PackedShape,
    hardware: Hardware,
    gradients: Gradients,
    partials: Tensor,
    dout: Tensor,
    *,
    inp: Tensor,
    q_wgt: Tensor,
    k_wgt: Tensor,
    r_rms: Tensor,
    in_place: bool,
) -> None:
    if shape.tokens == 0:
        return

    dinp, dq_wgt, dk_wgt, abs_max = gradients
    device = inp.device
    shared = {
        "dinp": dinp,
        "dout": dout,
        "partials": partials,
        "abs_max": abs_max,
        "tokens": shape.tokens,
        "DEPENDENT_LAUNCH": hardware.dependent_launch,
        **shape.constants(),
    }
    v_rows = 0 if in_place and abs_max is None else shape.tokens * shape.kv_heads
    sweep_rows = max(shape.tile_rows(_SWEEP_TILE_BYTES), _LEAST_DOT_DEPTH)
    sweep_programs = min(
        max(hardware.multiprocessors, ceil_div(shape.qk_heads, sweep_rows)),  # at least one token
        ceil_div(shape.tokens * shape.qk_heads, sweep_rows),
        _MAX_SWEEP_PROGRAMS,
    )
    launch(
        _qk_norm_backward_sweep,
        sweep_programs,
        device,
        **shared,
        inp=inp,
        r_rms=r_rms,
        q_wgt=q_wgt,
        k_wgt=k_wgt,
        lead=_lead(v_rows // (sweep_programs * sweep_rows)),
        **stride_arguments({"dinp": dinp, "dout": dout, "inp": inp}, r_rms),
        BLOCK_ROWS=sweep_rows,
        STAGES=_SWEEP_STAGES,
        num_warps=_SWEEP_WARPS,
    )

    block_d = next_power_of_2(shape.head_dim)
    channels = min(_FINISH_CHANNELS, block_d)
    finish_rows = shape.tile_rows(_FINISH_TILE_BYTES)
    launch(
        _qk_norm_backward_finish,
        2 * block_d // channels + ceil_div(v_rows, finish_rows),
        device,
        **shared,
        dq_wgt=dq_wgt,
        dk_wgt=dk_wgt,
        sweep_programs=sweep_programs,
        **stride_arguments({"dinp": dinp, "dout": dout}),
        BLOCK_ROWS=finish_rows,
        BLOCK_PARTIALS=_MAX_SWEEP_PROGRAMS,
        CHANNELS=channels,
        num_warps=_FINISH_WARPS,
        **({"launch_pdl": True} if hardware.dependent_launch else {}),  # AMD has no such option
    )


def _lead(v_steps: int) -> int:
    """How many steps before its end the sweep lets the finish start, given V's size in steps.

    The V copy should end just after the sweep. On an H100 this is within 2% of the best lead for
    each of 14 shapes, where a lead of 1 costs up to 11%.
    """
    return min(3 + v_steps, 10)


def partials_bytes(head_dim: int) -> int:
    return _MAX_SWEEP_PROGRAMS * 2 * next_power_of_2(head_dim) * torch.float32.itemsize
