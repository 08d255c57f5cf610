"""NVFP4 fake quantisation as one tuned, differentiable call."""

from torch import Tensor

from ..runtime.derivatives import needs_gradient
from ..runtime.hardware import Hardware, hardware_for
from ..runtime.operation import differentiable, operation
from ..runtime.plan import allocate_like
from .checks import check_input, check_outputs, check_tiling
from .launch import quantize


def fake_quantize_nvfp4(
    x: Tensor, *, block: int = 128, use_global_sf: bool = True, out: Tensor | None = None
) -> Tensor:
    """Round to NVFP4 and back. The gradient is the identity.

    Args:
        x: (Z, H, N, D) in bf16, fp16 or fp32, with D a multiple of 16 and any strides.
        block: How many tokens of one head share a global scale.
        use_global_sf: If false, the global scale is 1 and `block` has no effect.
        out: Where to write, which may be `x`. Refused if a gradient is needed.

    Returns:
        `out`, or a new tensor laid out like `x`.
    """
    if out is None:
        call = _with_gradient if needs_gradient(x) else _fake_quantize_nvfp4
        return call(x, block, use_global_sf)
    if needs_gradient(x, out):
        raise ValueError(
            "out: expected None where x or out requires grad, got a tensor. Leave it out, or call "
            "under torch.no_grad()."
        )
    _fake_quantize_nvfp4_out(x, block, use_global_sf, out)
    return out


@operation(returns=[""], like=lambda x, **_: [allocate_like(x)])
def _fake_quantize_nvfp4(x: Tensor, block: int, use_global_sf: bool) -> Tensor:
    hardware, block = _check(x, block, use_global_sf)
    return quantize(x, allocate_like(x), hardware, block, use_global_sf)


@operation(writes=["out"])
def _fake_quantize_nvfp4_out(x: Tensor, block: int, use_global_sf: bool, out: Tensor) -> None:
    hardware, block = _check(x, block, use_global_sf)
    check_outputs({"x": x}, {"out": out})
    quantize(x, out, hardware, block, use_global_sf)


_with_gradient = differentiable(
    _fake_quantize_nvfp4,
    save=lambda ctx, inputs, output: None,
    backward=lambda ctx, gradient: (gradient, None, None),
)


def _check(x: Tensor, block: int, use_global_sf: bool) -> tuple[Hardware, int]:
    check_input("x", x)
    return hardware_for("x", x), check_tiling("block", block, x.shape[3], use_global_sf)
