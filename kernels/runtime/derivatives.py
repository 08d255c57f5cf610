"""Making a derivative that no kernel computes an error, where it would be zero or missing.

The error comes when the derivative is asked for, so a call that only runs forward still works.
"""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from . import internals


class Effects(NamedTuple):
    """What autograd must know about a public function."""

    name: str
    writes: Collection[str]  # the arguments that it writes to
    # Its callers work out gradients by hand, and expect plain outputs from leaves.
    by_hand: bool = False


def needs_gradient(*values: object) -> bool:
    if torch.is_grad_enabled():
        for value in values:
            if isinstance(value, Tensor) and value.requires_grad:
                return True
    return False


def refuse_tangents(name: str, arguments: Mapping[str, Any]) -> None:
    for argument, value in arguments.items():
        if isinstance(value, Tensor) and unpack_dual(value).tangent is not None:
            raise NotImplementedError(
                f"{argument}: expected a tensor without a tangent, as {name} has no forward-mode "
                "derivative. kernelgate.refs has the same operation in PyTorch."
            )


def forbid_gradients(effects: Effects, arguments: Mapping[str, Any], result: Any) -> Any:
    """After a call, make a backward pass through what it wrote or returned raise an error."""
    if not torch.is_grad_enabled():
        return result
    given = [value for value in arguments.values() if isinstance(value, Tensor)]
    sources = [tensor for tensor in given if tensor.requires_grad]
    if not sources or (effects.by_hand and all(source.is_leaf for source in sources)):
        return result
    written = {name: arguments[name] for name in effects.writes if arguments[name] is not None}
    # A cache that an earlier call marked is no source, or each step would keep all before it alive.
    marked = [one for one in written.values() if _is_only_marked(internals.base_of(one))]
    sources = [source for source in sources if not _is_among(source, marked)]
    unmarked = {
        name: tensor
        for name, tensor in written.items()
        if tensor.is_floating_point() and sources and not _mark(effects.name, tensor, sources)
    }
    if unmarked:
        warnings.warn(
            f"{effects.name} has no gradient, and cannot make a backward pass through "
            f"{' or '.join(unmarked)} an error. Call it under torch.no_grad().",
            stacklevel=2,
        )

    def returned(value: Any) -> Any:
        if not (isinstance(value, Tensor) and value.numel() and sources):
            return value
        if _is_among(value, unmarked.values()):
            return refusing_alias(effects.name, value, sources)
        is_new = not _is_among(value, given)
        return _MarkInPlace.apply(effects.name, value, *sources) if is_new else value

    return tuple(map(returned, result)) if isinstance(result, tuple) else returned(result)


def refusing_alias(name: str, tensor: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """The same memory, as a tensor through which a backward pass raises an error."""
    alias: Tensor = _MarkAlias.apply(name, tensor, *sources)
    return alias


def _mark(name: str, tensor: Tensor, sources: Sequence[Tensor]) -> bool:
    """False where PyTorch would refuse an operation in place, or compiled code would copy."""
    base = internals.base_of(tensor)
    is_traced = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    if (
        (base.is_leaf and base.requires_grad)
        or (is_traced and not base.requires_grad)
        or base.is_inference()
        or not internals.takes_history(tensor)
    ):
        return False
    if _is_only_marked(base):
        base.detach_()
    _MarkInPlace.apply(name, base, *sources)
    return True


def _is_only_marked(tensor: Tensor) -> bool:
    return getattr(tensor.grad_fn, "is_all_history", False)


def _is_among(tensor: Tensor, others: Iterable[Tensor]) -> bool:
    return any(tensor is other for other in others)


def _remember(ctx: Any, name: str, sources: Sequence[Tensor]) -> None:
    ctx.function_name, ctx.sources = name, [(source.shape, source.dtype) for source in sources]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    zero = _refuse_unless_zero(gradient, ctx.function_name)
    return None, gradient, *(zero.to(dtype).expand(shape) for shape, dtype in ctx.sources)


class _MarkInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, tensor: Tensor, *sources: Tensor) -> Tensor:
        _remember(ctx, name, sources)
        ctx.is_all_history = not tensor.requires_grad
        ctx.mark_dirty(tensor)
        return tensor

    backward = staticmethod(_backward)


class _MarkAlias(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, tensor: Tensor, *sources: Tensor) -> Tensor:
        _remember(ctx, name, sources)
        return tensor.detach()

    backward = staticmethod(_backward)


# An operator, since torch.compile traces the backward pass even of code that never runs one.
@torch.library.custom_op("kernelgate::refuse_unless_zero", mutates_args=())
def _refuse_unless_zero(gradient: Tensor, name: str) -> Tensor:
    """An output that the loss does not use gets a gradient of zero, and zero is then right."""
    if gradient.any():
        raise NotImplementedError(
            f"{name} has no derivative, and a backward pass needs one. Detach its result, or use "
            "the same operation from kernelgate.refs. qk_norm_rope has a gradient, but you cannot "
            "differentiate twice through it."
        )
    return gradient.new_zeros(())


_refuse_unless_zero.register_fake(lambda gradient, name: gradient.new_empty(()))
