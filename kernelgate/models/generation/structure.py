"""Recognising a module by what it computes.

transformers copies its layers from family to family under new names. So a module is like a known
one if its `forward` has the same instructions, and so has all that this calls. That is a proof,
which one step's logits are not: a clip or a soft cap may act only later.
"""

import dis
import functools
import inspect
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from kernelgate.models.families import FAMILIES, Family
from kernelgate.models.generation.refusals import is_trusted


def family_like(module: nn.Module, *roles: str) -> Family | None:
    """Give the family that has such a module, as the class whose name ends in one of `roles`."""
    if "forward" in vars(module):
        return None
    own = _described(type(module))
    # Its own family comes first, so that a known model imports no other.
    homes = {kind.__module__ for kind in type(module).__mro__}
    for family in sorted(FAMILIES, key=lambda one: one.modeling_name not in homes):
        known = (getattr(family.modeling, family.prefix + role, None) for role in roles)
        if family.decodes and any(kind and _is_trusted_as(kind, own) for kind in known):
            return family
    return None


def _is_trusted_as(kind: type, description: object) -> bool:
    return _described(kind) == description and all(map(is_trusted, _functions_of(kind)))


def _described(kind: type) -> object:
    return [
        _instructions(one.__code__) if isinstance(one, FunctionType) else one
        for one in _functions_of(kind)
    ]


def _functions_of(kind: type) -> list[Any]:
    """Its `forward` with its wrappers, and the functions and methods that those name."""
    # `patch` puts subclasses in, which compute the same.
    kind = next(one for one in kind.__mro__ if not one.__module__.startswith("kernelgate."))
    found = [kind.forward]  # type: ignore[attr-defined]
    for function in found:
        called: Iterable[Any] = ()
        if hasattr(function, "__wrapped__"):
            called = [function.__wrapped__]
        elif isinstance(function, FunctionType) and not _is_shared(function):
            names = function.__code__.co_names
            methods = (inspect.getattr_static(kind, name, None) for name in names)
            enclosed = inspect.getclosurevars(function).nonlocals.values()
            called = [*map(function.__globals__.get, names), *methods, *enclosed]
        for one in map(_behind, called):
            if callable(one) and not isinstance(one, type) and one not in found:
                found.append(one)
    return [one for one in found if not _is_of_torch(one)]


def _behind(called: Any) -> Any:
    """`patch` stands in for a rotation, and Hugging Face's `kernels` makes a module of it."""
    called = getattr(called, "original", called)
    return type(called).forward if isinstance(called, nn.Module) else called


def _is_shared(function: FunctionType) -> bool:
    """A library's helper is the same for all who call it."""
    home = function.__globals__.get("__name__", "")
    return home.startswith("transformers.") and not home.startswith("transformers.models.")


def _is_of_torch(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] in ("torch", "typing")


@functools.cache
def _instructions(code: CodeType) -> object:
    return [
        (one.opname, _instructions(one.argval) if isinstance(one.argval, CodeType) else one.argval)
        for one in dis.get_instructions(code)
    ]
