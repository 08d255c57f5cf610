"""NVFP4 fake quantisation as one tuned, differentiable call."""

from typing import cast

from torch import Tensor

from ..common.checks import check_no_overlap
from ..runtime.derivatives import needs_gradient
from ..runtime.hardware import Hardware, hardware_for
from ..runtime.operation import differentiable, operation
from ..runtime.replay.plan import allocate_like
from .checks import check_global_scale, check_input, check_outputs, check_tiling
from .launch import quantize


def fake_quantize_nvfp4(
    x: Tensor,
    *,
    block: int = 128,
    use_global_sf: bool = True,
    out: Tensor | None = None,
    global_scale: Tensor | None = None,
) -> Tensor:
    """Round to NVFP4 and back. The gradient is the identity.

    Args:
        x: (Z, H, N, D) in bf16, fp16 or fp32, with D a multiple of 16 and any strides.
        block: How many tokens of one head share a global scale.
        use_global_sf: If false, the global scale is 1 and `block` has no effect.
        out: Where to write, which may be `x`. Refused if a gradient is needed.
        global_scale: One fp32 value on the device, which is the global scale of the whole tensor.
            `block` then has no effect, and no token's result depends on another token.

    Returns:
        `out`, or a new tensor laid out like `x`.

    Example:
        rounded = fake_quantize_nvfp4(torch.randn(1, 2, 150, 64).bfloat16().cuda())
    """
    if needs_gradient(global_scale):
        global_scale = cast(Tensor, global_scale).detach()
    if out is None:
        call = _with_gradient if needs_gradient(x) else _fake_quantize_nvfp4
        return call(x, block, use_global_sf, global_scale)
    if needs_gradient(x, out):
        raise ValueError(
            "out: expected None where x or out requires grad, got a tensor. Leave it out, or call "
            "under torch.no_grad()."
        )
    _fake_quantize_nvfp4_out(x, block, use_global_sf, global_scale, out)
    return out


@operation(returns=[""], like=lambda x, **_: [allocate_like(x)])
def _fake_quantize_nvfp4(
    x: Tensor, block: int, use_global_sf: bool, global_scale: Tensor | None
) -> Tensor:
    hardware, block = _check(x, block, use_global_sf, global_scale)
    return quantize(x, allocate_like(x), hardware, block, use_global_sf, global_scale)


@operation(writes=["out"])
def _fake_quantize_nvfp4_out(
    x: Tensor, block: int, use_global_sf: bool, global_scale: Tensor | None, out: Tensor
) -> None:
    hardware, block = _check(x, block, use_global_sf, global_scale)
    check_outputs({"x": x}, {"out": out})
    check_no_overlap({"out": out}, {"global_scale": global_scale})
    quantize(x, out, hardware, block, use_global_sf, global_scale)


_with_gradient = differentiable(
    _fake_quantize_nvfp4,
    save=lambda ctx, inputs, output: None,
    backward=lambda ctx, gradient: (gradient, None, None, None),
)


def _check(
    x: Tensor, block: int, use_global_sf: bool, global_scale: Tensor | None
) -> tuple[Hardware, int]:
    check_input("x", x)
    if global_scale is not None:
        check_global_scale(global_scale, x, use_global_sf)
    return hardware_for("x", x), check_tiling("block", block, x.shape[3], use_global_sf)
