"""A model's twin, which shares every weight, but whose configs choose another attention.

Threads share the model's own configs, so those must not change even for a moment.
"""

import functools
import operator
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from kernelgate.models import internals


def twin_of(model: nn.Module, attention: str) -> Any:
    twins = _Twins(model, attention)
    for module in model.modules():
        # A `generate` that was bound to the model, for one, would keep that alive.
        attributes = {
            name: twins.of(value)
            for name, value in vars(module).items()
            if name == "forward" or not (module is model and _is_a_method(type(model), name))
        }
        attributes["_modules"] = {name: twins.of(one) for name, one in module._modules.items()}
        vars(twins.of(module)).update(attributes)
    return twins.of(model)


def _is_a_method(kind: type, name: str) -> bool:
    return callable(getattr(kind, name, None))


class _Twins:
    def __init__(self, model: nn.Module, attention: str) -> None:
        self._attention = attention
        self._made: dict[int, Any] = {id(x): object.__new__(type(x)) for x in model.modules()}

    def of(self, value: Any) -> Any:
        """The value itself, unless it leads to one of the model's modules or configs."""
        from transformers import PreTrainedConfig

        if id(value) in self._made:
            return self._made[id(value)]
        if isinstance(value, PreTrainedConfig):
            made = self._made[id(value)] = internals.with_attention(value, self._attention)
            vars(made).update({name: self.of(part) for name, part in vars(made).items()})
        elif callable(value) and not isinstance(value, type | nn.Module):
            self._made[id(value)] = value  # it may lead to itself
            self._made[id(value)] = self._of_wrapper(value)
        return self._made.get(id(value), value)

    def _of_wrapper(self, wrapper: Any) -> Any:
        """Trainers wrap `forward`, in ways that still hold the model that they were given."""
        if isinstance(wrapper, MethodType):
            function, owner = self.of(wrapper.__func__), self.of(wrapper.__self__)
            is_same = function is wrapper.__func__ and owner is wrapper.__self__
            return wrapper if is_same else MethodType(function, owner)
        if isinstance(wrapper, functools.partial):
            own = wrapper.func, *wrapper.args
            given = list(map(self.of, own))
            is_same = all(map(operator.is_, given, own))
            return (
                wrapper if is_same else functools.partial(given[0], *given[1:], **wrapper.keywords)
            )
        if isinstance(wrapper, FunctionType):
            cells = tuple(map(self._of_cell, wrapper.__closure__ or ()))
            if all(map(operator.is_, cells, wrapper.__closure__ or ())):
                return wrapper
            made = FunctionType(
                wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, cells
            )
            made.__kwdefaults__ = wrapper.__kwdefaults__
            return made
        parts = getattr(wrapper, "__dict__", {})
        changed = {name: x for name, part in parts.items() if (x := self.of(part)) is not part}
        if changed:
            wrapper = object.__new__(type(wrapper))
            vars(wrapper).update(parts | changed)
        return wrapper

    def _of_cell(self, cell: CellType) -> CellType:
        with suppress(ValueError):  # it is empty
            if (made := self.of(cell.cell_contents)) is not cell.cell_contents:
                return CellType(made)
        return cell
