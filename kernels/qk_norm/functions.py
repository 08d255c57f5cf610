"""QK norm's public functions, with llmq's signatures."""

import torch
from torch import Tensor

from ..common.checks import (
    MAX_HEADS,
    check_count,
    check_eps,
    check_float_dtype,
    check_no_overlap,
    check_tensor,
    is_same_view,
)
from ..runtime.hardware import hardware_for
from ..runtime.operation import operation
from .backward_launch import Gradients, launch_backward, partials_bytes
from .checks import MAX_PACKED_HEAD_DIM, SCRATCH_ALIGNMENT, check_norm_inputs, partials_in
from .forward_launch import launch_forward


def get_qknorm_backward_scratch_size(Nq: int, Nkv: int, HeadDim: int, dtype: torch.dtype) -> int:
    """The bytes of `scratch` that `qk_norm_backward` needs, for any batch, length and card.

    Example:
        size = get_qknorm_backward_scratch_size(8, 2, 64, torch.bfloat16)
        scratch = torch.empty(size, dtype=torch.uint8).cuda()
    """
    check_count("Nq", Nq, most=MAX_HEADS)
    check_count("Nkv", Nkv, most=MAX_HEADS)
    check_float_dtype("dtype", dtype)
    return (
        partials_bytes(check_count("HeadDim", HeadDim, most=MAX_PACKED_HEAD_DIM))
        + SCRATCH_ALIGNMENT
    )


@operation(writes=["dinp", "dq_wgt", "dk_wgt", "scratch", "abs_max"], by_hand=True)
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

    Example:
        inp, out, dout, dinp = torch.randn(4, 1, 16, 12 * 64).bfloat16().cuda()
        weight, r_rms = inp.new_ones(64), torch.empty(1, 16, 12).cuda()
        qk_norm_forward(out, r_rms, inp, weight, weight, 1e-6, Nq=8, Nkv=2)
        size = get_qknorm_backward_scratch_size(8, 2, 64, inp.dtype)
        scratch, (dq, dk) = inp.new_empty(size, dtype=torch.uint8), inp.new_zeros(2, 64)
        qk_norm_backward(dinp, dq, dk, scratch, dout, inp, weight, weight, r_rms, None, 8, 2)
    """
    shape = check_norm_inputs(inp, q_wgt, k_wgt, r_rms, Nq, Nkv)
    device = inp.device
    check_tensor("dinp", dinp, inp.shape, inp.dtype, device)
    check_tensor("dout", dout, inp.shape, inp.dtype, device)
    check_tensor("dq_wgt", dq_wgt, q_wgt.shape, inp.dtype, device)
    check_tensor("dk_wgt", dk_wgt, k_wgt.shape, inp.dtype, device)
    partials = partials_in(scratch, shape.head_dim, device)
    outputs = {"dinp": dinp, "dq_wgt": dq_wgt, "dk_wgt": dk_wgt, "scratch": partials}
    if abs_max is not None:
        check_tensor("abs_max", abs_max, None, torch.float32, device)
        if abs_max.numel() != 1:
            raise ValueError(f"abs_max: expected one value, got shape {tuple(abs_max.shape)}")
        outputs["abs_max"] = abs_max
    hardware = hardware_for("inp", inp)
    in_place = is_same_view(dinp, dout)
    inputs = {"inp": inp, "q_wgt": q_wgt, "k_wgt": k_wgt, "r_rms": r_rms}
    check_no_overlap(outputs, inputs if in_place else inputs | {"dout": dout})
    gradients = Gradients(dinp, dq_wgt, dk_wgt, abs_max)
    launch_backward(shape, hardware, gradients, partials, dout, **inputs, in_place=in_place)


@operation(writes=["out", "r_rms"], by_hand=True)
def qk_norm_forward(
    out: Tensor,
    r_rms: Tensor,
    inp: Tensor,
    q_wgt: Tensor,
    k_wgt: Tensor,
    eps: float,
    Nq: int,
    Nkv: int,
) -> None:
    """RMS-normalise and weight each Q and K head of a packed QKV tensor, and copy its V heads.

    Args:
        out: Receives the result. It has the shape and dtype of `inp`, and may be `inp`.
        r_rms: fp32 (B, T, Nq + 2·Nkv). Receives each Q and K head's reciprocal root, which the
            backward pass needs. Its V entries are not written.
        inp: (B, T, (Nq + 2·Nkv)·D) in bf16, fp16 or fp32, with D up to 256.
        q_wgt: (D,), in the dtype of `inp`.
        k_wgt: (D,), in the dtype of `inp`.
        eps: Added to the mean square.
        Nq: The number of Q heads.
        Nkv: The number of K heads, and of V heads.

    Example:
        inp, out = torch.randn(2, 1, 16, 12 * 64).bfloat16().cuda()
        weight, r_rms = inp.new_ones(64), torch.empty(1, 16, 12).cuda()
        qk_norm_forward(out, r_rms, inp, weight, weight, 1e-6, Nq=8, Nkv=2)
    """
    shape = check_norm_inputs(inp, q_wgt, k_wgt, r_rms, Nq, Nkv)
    check_tensor("out", out, inp.shape, inp.dtype, inp.device)
    eps = check_eps("eps", eps)
    hardware = hardware_for("inp", inp)
    in_place = is_same_view(out, inp)
    check_no_overlap(
        {"out": out, "r_rms": r_rms},
        {"q_wgt": q_wgt, "k_wgt": k_wgt} | ({} if in_place else {"inp": inp}),
    )
    launch_forward(shape, hardware, out, r_rms, inp, q_wgt, k_wgt, eps, in_place=in_place)
