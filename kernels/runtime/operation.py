"""What makes a function a public operation: cheap eager calls, and an operator for torch.compile.

An operator costs the host several times what a launch does, so plain eager calls go around it.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from . import internals
from .debugging import IS_DEBUGGING, checking_indices
from .derivatives import Effects, forbid_gradients, needs_gradient, refuse_tangents, refusing_alias
from .replay.entry import replayed

Function = TypeVar("Function", bound=Callable[..., Any])

_SCHEMA_TYPES: dict[Any, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    int: "SymInt",
    int | None: "SymInt?",
    float: "float",
    float | None: "float?",
    bool: "bool",
}

# An operator's last argument. Raising it keeps PyTorch's caches from serving code that was compiled
# for an earlier kernelgate: they know an operator only by its name and arguments.
_REVISION = 1
_autograd_kernels = torch.library.Library("kernelgate", "IMPL")
_have_gradients: set[Any] = set()


def operation(
    *,
    writes: Sequence[str] = (),
    returns: Sequence[str] = (),
    like: Callable[..., Sequence[Tensor | None]] | None = None,
    by_hand: bool = False,
    check_indices: Callable[..., None] | None = None,
) -> Callable[[Function], Function]:
    """See `replayed` for what the function may do.

    Args:
        writes: The arguments that it writes to.
        returns: For each result, the argument that it is if that is given, or "" if always new.
        like: Given the arguments by name, makes empty tensors laid out as new results would be. It
            must work on symbolic sizes. The function's checks run when the compiled code does.
        by_hand: See `Effects`.
        check_indices: Given the arguments by name, refuses bad values on the device, if debugging.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        names = list(signature.parameters)
        types = {name: _SCHEMA_TYPES[signature.parameters[name].annotation] for name in names}
        places = tuple(names.index(name) if name else None for name in returns)

        # Inductor fails on an operator with one result whose every written argument is None.
        count = 2 if len(returns) == 1 and returns[0] else len(returns)

        def only_new(results: Sequence[Any], values: Sequence[Any]) -> Any:
            """An operator may not return an argument or `None`, so an empty tensor stands in."""
            new = [values[0].new_empty(0) for _ in range(count)]
            for number, result in enumerate(results):
                if result is not None and not _is_given(places[number], values):
                    new[number] = result
            return _packed(new)

        def run(*values: Any) -> Any:
            return only_new(_unpacked(direct(**dict(zip(names, values, strict=False)))), values)

        def fake(*values: Any) -> Any:
            arguments = dict(zip(names, values, strict=False))
            offsets = [
                arguments[one].storage_offset() for one in writes if arguments[one] is not None
            ]
            if any(isinstance(offset, torch.SymInt) or offset for offset in offsets):
                internals.mend_inductors_view_offsets()
            return only_new(like(**arguments) if like else [], values)

        def traced(*values: Any) -> Any:
            results = list(_unpacked(operator(*values, _REVISION)))[: len(places)]
            for number, place in enumerate(places):
                if place is not None and _is_given(place, values):
                    results[number] = values[place]
                    if sources := [value for value in values if needs_gradient(value)]:
                        others = [source for source in sources if source is not values[place]]
                        results[number] = refusing_alias(effects.name, values[place], others)
            return _packed(results)

        schema = _schema(types, writes, returns, count)
        name = f"kernelgate::{_operator_name(function)}"
        torch.library.custom_op(name, run, mutates_args=writes, schema=schema).register_fake(fake)
        operator = _operator_of(function)
        effects = Effects(_operator_name(function), writes, by_hand)
        _guard_derivatives(operator, effects, names)
        tensors = [name for name in names if types[name].startswith("Tensor")]
        body = (
            checking_indices(function, check_indices)
            if IS_DEBUGGING and check_indices
            else function
        )
        entry = functools.partial(replayed, body, signature, tensors=tensors, effects=effects)
        direct = entry()  # the operator may run while PyTorch says that it is compiling
        return cast(Function, entry(traced=traced))

    return decorate


def _guard_derivatives(operator: Any, effects: Effects, names: Sequence[str]) -> None:
    """Guard the operator itself, so that it holds in compiled and exported code too."""

    def guarded(original: Any, keys: Any, *values: Any) -> Any:
        arguments = dict(zip(names, values, strict=False))
        if internals.may_have_tangents():
            refuse_tangents(effects.name, arguments)
        if operator in _have_gradients or not needs_gradient(*values):
            return original.call_boxed(keys, *values)
        with torch.no_grad():
            result = original.call_boxed(keys, *values)
        return forbid_gradients(effects, arguments, result)

    for key in ("AutogradCUDA", "AutogradCPU"):
        kernel = functools.partial(guarded, torch.library.get_kernel(operator, key))
        _autograd_kernels.impl(operator, kernel, key, with_keyset=True)


def differentiable(
    forward: Function,
    save: Callable[[Any, tuple[Any, ...], Any], None],
    backward: Callable[..., Any],
) -> Function:
    """An `operation` that writes to no argument, with a gradient. Call it with all, in order.

    `save` and `backward` are those of `torch.library.register_autograd`. A second derivative is
    an error wherever `backward` calls an `operation`.
    """
    operator = _operator_of(forward)
    _have_gradients.add(operator)
    torch.library.register_autograd(
        operator,
        lambda ctx, *gradients: (*backward(ctx, *gradients), None)[: len(ctx.needs_input_grad)],
        setup_context=lambda ctx, inputs, output: save(ctx, inputs[:-1], output),
    )

    def forward_and_save(ctx: Any, *values: Any) -> Any:
        output = forward(*values)
        save(ctx, values, output)
        return output

    methods = {"forward": staticmethod(forward_and_save), "backward": staticmethod(backward)}
    eager: Any = type(_operator_name(forward), (torch.autograd.Function,), methods)

    def call(*values: Any) -> Any:
        return forward(*values) if torch.compiler.is_compiling() else eager.apply(*values)

    return cast(Function, call)


def _schema(
    types: dict[str, str], writes: Sequence[str], returns: Sequence[str], count: int
) -> str:
    """All in order. The function's defaults are left out, as PyTorch would drop those values."""
    parameters = []
    for name, kind in types.items():
        if name in writes:
            optional = "?" if name in returns or kind.endswith("?") else ""
            kind = f"Tensor(a{writes.index(name)}!){optional}"
        parameters.append(f"{kind} {name}")
    results = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
    return f"({', '.join(parameters)}, int revision=0) -> {results}"


def _operator_name(function: Callable[..., Any]) -> str:
    return function.__name__.lstrip("_")


def _operator_of(function: Callable[..., Any]) -> Any:
    return getattr(torch.ops.kernelgate, _operator_name(function)).default


def _is_given(place: int | None, values: Sequence[Any]) -> bool:
    return place is not None and values[place] is not None


def _unpacked(result: Any) -> Sequence[Any]:
    return () if result is None else (result,) if isinstance(result, Tensor) else result


def _packed(results: Sequence[Any]) -> Any:
    return None if not results else results[0] if len(results) == 1 else tuple(results)
