"""What makes a function a public operation: cheap eager calls, and an operator for torch.compile.

An operator costs the host several times what a launch does, so plain eager calls go around it.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .entry import replayed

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


def operation(
    *,
    writes: Sequence[str] = (),
    returns: Sequence[str] = (),
    like: Callable[..., Sequence[Tensor | None]] | None = None,
) -> Callable[[Function], Function]:
    """See `replayed` for what the function may do.

    Args:
        writes: The arguments that it writes to.
        returns: For each result, the argument that it is if that is given, or "" if always new.
        like: Given the arguments by name, makes empty tensors laid out as new results would be. It
            must work on symbolic sizes. The function's checks run when the compiled code does.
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
            return only_new(_unpacked(direct(**dict(zip(names, values, strict=True)))), values)

        def fake(*values: Any) -> Any:
            return only_new(like(**dict(zip(names, values, strict=True))) if like else [], values)

        def traced(*values: Any) -> Any:
            with torch.no_grad():  # as in an eager call, which records no graph
                results = _unpacked(operator(*values))
            return _packed(
                [
                    values[place] if place is not None and _is_given(place, values) else result
                    for place, result in zip(places, results, strict=False)
                ]
            )

        schema = _schema(types, writes, returns, count)
        name = f"kernelgate::{_operator_name(function)}"
        torch.library.custom_op(name, run, mutates_args=writes, schema=schema).register_fake(fake)
        operator = _operator_of(function)
        tensors = [name for name in names if types[name].startswith("Tensor")]
        entry = functools.partial(replayed, function, signature, tensors=tensors, writes=writes)
        direct = entry()  # the operator may run while PyTorch says that it is compiling
        return cast(Function, entry(traced=traced))

    return decorate


def needs_gradient(*values: object) -> bool:
    if torch.is_grad_enabled():
        for value in values:
            if isinstance(value, Tensor) and value.requires_grad:
                return True
    return False


def differentiable(
    forward: Function,
    save: Callable[[Any, tuple[Any, ...], Any], None],
    backward: Callable[..., Any],
    *,
    twice: bool = False,
) -> Function:
    """An `operation` that writes to no argument, with a gradient. Call it with all, in order.

    `save` and `backward` are those of `torch.library.register_autograd`. Unless `backward` can
    itself be differentiated (`twice`), an attempt raises an error.
    """
    backward = backward if twice else once_differentiable(backward)
    operator = _operator_of(forward)
    torch.library.register_autograd(operator, backward, setup_context=save)

    def forward_and_save(ctx: Any, *values: Any) -> Any:
        output = forward(*values)
        save(ctx, values, output)
        return output

    methods = {"forward": staticmethod(forward_and_save), "backward": staticmethod(backward)}
    eager: Any = type(_operator_name(forward), (torch.autograd.Function,), methods)

    def call(*values: Any) -> Any:
        return operator(*values) if torch.compiler.is_compiling() else eager.apply(*values)

    return cast(Function, call)


def _schema(
    types: dict[str, str], writes: Sequence[str], returns: Sequence[str], count: int
) -> str:
    """All in order and without defaults, which PyTorch would drop from a call."""
    parameters = []
    for name, kind in types.items():
        if name in writes:
            optional = "?" if name in returns or kind.endswith("?") else ""
            kind = f"Tensor(a{writes.index(name)}!){optional}"
        parameters.append(f"{kind} {name}")
    results = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
    return f"({', '.join(parameters)}) -> {results}"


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
