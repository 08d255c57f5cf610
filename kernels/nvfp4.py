"""NVFP4 fake quantisation as one tuned, differentiable call."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._launch import Card, card_for, ceil_div, launch
from ._nvfp4_checks import check_input, check_outputs, check_tiling
from ._nvfp4_tile import launch_options, load_tile, locate_tile, programs_at_once, store_quantized
from ._operation import differentiable, needs_gradient, operation
from ._plan import allocate_like
from ._rows import LENGTH_NAMES, batch_and_row, length_arguments

_UNSCALED_TILE_VALUES = 2048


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
    if not torch.compiler.is_compiling():
        # So that autograd refuses to use a tensor that it saved, and that is overwritten here.
        torch.autograd.graph.increment_version(out)
    return out


@operation(returns=[""], like=lambda x, **_: [allocate_like(x)])
def _fake_quantize_nvfp4(x: Tensor, block: int, use_global_sf: bool) -> Tensor:
    card, block = _check(x, block, use_global_sf)
    return _quantize(x, allocate_like(x), card, block, use_global_sf)


@operation(writes=["out"])
def _fake_quantize_nvfp4_out(x: Tensor, block: int, use_global_sf: bool, out: Tensor) -> None:
    card, block = _check(x, block, use_global_sf)
    check_outputs({"x": x}, {"out": out})
    _quantize(x, out, card, block, use_global_sf)


_with_gradient = differentiable(
    _fake_quantize_nvfp4,
    save=lambda ctx, inputs, output: None,
    backward=lambda ctx, gradient: (gradient, None, None),
    twice=True,
)


def _check(x: Tensor, block: int, use_global_sf: bool) -> tuple[Card, int]:
    check_input("x", x)
    return card_for("x", x), check_tiling("block", block, x.shape[3], use_global_sf)


def _quantize(x: Tensor, out: Tensor, card: Card, block: int, use_global_sf: bool) -> Tensor:
    if x.numel() == 0:
        return out
    batch, heads, length, head_dim = x.shape
    if not use_global_sf:
        # No scale spans tokens, so tiles can be small enough to spread over the whole card.
        block = _UNSCALED_TILE_VALUES // head_dim
    tiles = ceil_div(length, block)
    launch(
        _nvfp4_kernel,
        batch * heads * tiles,
        x.device,
        x=x,
        out=out,
        strides=x.stride(),
        out_strides=out.stride(),
        tokens=length,
        **length_arguments(tiles),
        HEADS=heads,
        BLOCK=block,
        HEAD_DIM=head_dim,
        USE_GLOBAL_SF=use_global_sf,
        **launch_options(card, block, head_dim),
    )
    return out


@triton.jit(do_not_specialize=["tokens", *LENGTH_NAMES])
def _nvfp4_kernel(
    x,
    out,
    strides,
    out_strides,
    tokens,
    length,  # of a sequence, in tiles
    reciprocal,
    shift,
    HEADS: tl.constexpr,
    BLOCK: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    USE_GLOBAL_SF: tl.constexpr,
):
    program = tl.program_id(0)
    batch, head, first = _place_of_tile(program, length, reciprocal, shift, HEADS, BLOCK)
    source = locate_tile(x, strides, batch, head, first)
    target = locate_tile(out, out_strides, batch, head, first)
    remaining = tokens - first
    pieces = load_tile(source, remaining, BLOCK, HEAD_DIM)

    program += programs_at_once(BLOCK, HEAD_DIM)
    batch, head, first = _place_of_tile(program, length, reciprocal, shift, HEADS, BLOCK)
    upcoming = locate_tile(x, strides, batch, head, first)
    upcoming_tokens = tl.where(program < tl.num_programs(0), tokens - first, 0)
    store_quantized(
        target, pieces, remaining, upcoming, upcoming_tokens, BLOCK, HEAD_DIM, USE_GLOBAL_SF
    )


@triton.jit
def _place_of_tile(program, length, reciprocal, shift, HEADS: tl.constexpr, BLOCK: tl.constexpr):
    """Its batch row, head and first token."""
    sequence, tile = batch_and_row(program, length, reciprocal, shift)
    return sequence // HEADS, sequence % HEADS, tile * BLOCK
