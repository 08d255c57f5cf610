"""QK norm, backward."""

import torch
from torch import Tensor

from ..common.checks import (
    MAX_HEADS,
    check_count,
    check_float_dtype,
    check_no_overlap,
    check_tensor,
    is_same_view,
)
from ..common.integers import ceil_div, next_power_of_2
from ..runtime.hardware import card_for
from ..runtime.launch import launch
from ..runtime.operation import operation
from .backward_kernel import _qk_norm_backward_finish, _qk_norm_backward_sweep
from .checks import MAX_HEAD_DIM, check_norm_inputs
from .packed import stride_arguments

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
_SCRATCH_ALIGNMENT = 16


def get_qknorm_backward_scratch_size(Nq: int, Nkv: int, HeadDim: int, dtype: torch.dtype) -> int:
    """The bytes of `scratch` that `qk_norm_backward` needs, for any batch, length and card."""
    check_count("Nq", Nq, most=MAX_HEADS)
    check_count("Nkv", Nkv, most=MAX_HEADS)
    check_float_dtype("dtype", dtype)
    return _partials_bytes(check_count("HeadDim", HeadDim, most=MAX_HEAD_DIM)) + _SCRATCH_ALIGNMENT


@operation(writes=["dinp", "dq_wgt", "dk_wgt", "scratch", "abs_max"])
def qk_norm_backward(
    dinp: Tensor,
    dq_wgt: Tensor,
    dk_wgt: Tensor,
    scratch: Tensor,
    dout: Tensor,
    inp: Tensor,
    q_wgt: Tensor,
    k_wgt: Tensor,
    r_rms: Tensor,
    abs_max: Tensor | None,
    Nq: int,
    Nkv: int,
) -> None:
    """The gradients of `qk_norm_forward`, whose arguments keep their names here.

    Args:
        dinp: Overwritten with the gradient of `inp`; V heads get `dout`. It may be `dout`.
        dq_wgt: The gradient of `q_wgt` is **added** to it. Same shape and dtype as `q_wgt`.
        dk_wgt: The same for `k_wgt`.
        scratch: Contiguous uint8, of at least `get_qknorm_backward_scratch_size` bytes. It may
            hold anything.
        dout: The gradient of `out`.
        r_rms: As the forward pass left it.
        abs_max: `None`, or one fp32 value, which is raised to the largest magnitude in `dinp`.
    """
    shape = check_norm_inputs(inp, q_wgt, k_wgt, r_rms, Nq, Nkv)
    device = inp.device
    check_tensor("dinp", dinp, inp.shape, inp.dtype, device)
    check_tensor("dout", dout, inp.shape, inp.dtype, device)
    check_tensor("dq_wgt", dq_wgt, q_wgt.shape, inp.dtype, device)
    check_tensor("dk_wgt", dk_wgt, k_wgt.shape, inp.dtype, device)
    partials = _partials_in(scratch, shape.head_dim, device)
    outputs = {"dinp": dinp, "dq_wgt": dq_wgt, "dk_wgt": dk_wgt, "scratch": partials}
    if abs_max is not None:
        check_tensor("abs_max", abs_max, None, torch.float32, device)
        if abs_max.numel() != 1:
            raise ValueError(f"abs_max: expected one value, got shape {tuple(abs_max.shape)}")
        outputs["abs_max"] = abs_max
    card = card_for("inp", inp)
    in_place = is_same_view(dinp, dout)
    inputs = {"inp": inp, "q_wgt": q_wgt, "k_wgt": k_wgt, "r_rms": r_rms}
    check_no_overlap(outputs, inputs if in_place else inputs | {"dout": dout})
    if shape.tokens == 0:
        return

    shared = {
        "dinp": dinp,
        "dout": dout,
        "partials": partials,
        "abs_max": abs_max,
        "tokens": shape.tokens,
        "DEPENDENT_LAUNCH": card.dependent_launch,
        **shape.constants(),
    }
    v_rows = 0 if in_place and abs_max is None else shape.tokens * shape.kv_heads
    sweep_rows = max(shape.tile_rows(_SWEEP_TILE_BYTES), _LEAST_DOT_DEPTH)
    sweep_programs = min(
        max(card.multiprocessors, ceil_div(shape.qk_heads, sweep_rows)),  # at least one token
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
        **({"launch_pdl": True} if card.dependent_launch else {}),  # AMD has no such option
    )


def _lead(v_steps: int) -> int:
    """How many steps before its end the sweep lets the finish start, given V's size in steps.

    The V copy should end just after the sweep. On an H100 this is within 2% of the best lead for
    each of 14 shapes, where a lead of 1 costs up to 11%.
    """
    return min(3 + v_steps, 10)


def _partials_bytes(head_dim: int) -> int:
    return _MAX_SWEEP_PROGRAMS * 2 * next_power_of_2(head_dim) * torch.float32.itemsize


def _partials_in(scratch: Tensor, head_dim: int, device: torch.device) -> Tensor:
    """Check the scratch, and view its first aligned bytes as the fp32 partial sums."""
    check_tensor("scratch", scratch, None, torch.uint8, device)
    size = _partials_bytes(head_dim)
    if scratch.numel() < size + _SCRATCH_ALIGNMENT or not scratch.is_contiguous():
        raise ValueError(
            f"scratch: expected at least {size + _SCRATCH_ALIGNMENT} contiguous bytes, got shape "
            f"{tuple(scratch.shape)} with strides {scratch.stride()}"
        )
    start = -scratch.data_ptr() % _SCRATCH_ALIGNMENT
    return scratch.view(-1)[start : start + size].view(torch.float32)
