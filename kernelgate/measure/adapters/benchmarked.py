"""The call that a test gives to `benchmark`, as cases: one to time, and one to check."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import CellType, FunctionType
from typing import Any

import pytest
from torch import Tensor

from kernelgate.measure.cases.arguments import (
    Arguments,
    as_arguments,
    is_named_by,
    tensors_in,
    with_tensors,
)
from kernelgate.measure.cases.calls import Call, Function, Staged, bind
from kernelgate.measure.cases.case import Case, Misdeclared, Tolerance
from kernelgate.measure.cases.tensors import TensorFactory

_FIELDS = "reference", "outputs", "overwrites", "bytes_moved", "flops"
_EXAMPLE = "@pytest.mark.kernelgate(reference=function, rtol=1e-2, atol=1e-3)"


@dataclass
class Benchmarked:
    function: Function
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    setup: Callable[[], Any] | None
    teardown: Callable[..., Any] | None
    marker: pytest.Mark | None
    _is_set_up: bool = False

    def timed_case(self) -> Case:
        """It works on the test's own tensors, which a closure would not let us replace."""

        def prepare(function: Function, _: Arguments) -> Call:
            return bind(function, self._next_arguments())

        declared = self._declared()
        return replace(
            declared, kernel=Staged(self.function, prepare), reference=None, overwrites=()
        )

    def checked_case(self) -> Case | None:
        """It works on copies. `None` without a reference."""
        declared = self._declared()
        if declared.reference is None:
            return None
        kernel, given = self.function, self._next_arguments()
        if not given and isinstance(kernel, functools.partial):
            given, kernel = as_arguments(kernel.args, kernel.keywords), kernel.func
        elif not given:
            kernel, given = _opened(kernel, declared.reference)
        written = list(declared.outputs) if isinstance(declared.outputs, Mapping) else []

        def arguments(make: TensorFactory) -> Arguments:
            def copy_of(name: str, tensor: Tensor) -> Tensor:
                if name in written and not is_named_by(declared.overwrites, name):
                    return make.output(tensor.shape, tensor.dtype)
                return make._input_like(tensor)

            return with_tensors(given, copy_of)

        return replace(declared, arguments=arguments, kernel=kernel)

    def layout_digest(self) -> str:
        """Hash its tensors' shapes and dtypes. Without a reference, values need not repeat."""
        bound = self.function.args if isinstance(self.function, functools.partial) else ()
        tensors = tensors_in([self._next_arguments(), bound, _closure_of(self.function)])
        layouts = sorted((str(one.dtype), tuple(one.shape)) for one in tensors.values())
        return hashlib.sha256(repr(layouts).encode()).hexdigest()[:16]

    def tear_down(self) -> None:
        if self._is_set_up and self.teardown:
            self.teardown(*self.args, **self.kwargs)
        self._is_set_up = False

    def _next_arguments(self) -> Arguments:
        self.tear_down()
        if self.setup and (made := self.setup()):
            self.args, self.kwargs = made
        self._is_set_up = True
        return as_arguments(self.args, self.kwargs)

    def _declared(self) -> Case:
        fields = dict(self.marker.kwargs) if self.marker else {}
        limits = {name: fields.pop(name) for name in ("rtol", "atol") if name in fields}
        has_tolerance = len(limits) == 2 or (not limits and "outputs" in fields)
        is_complete = has_tolerance if "reference" in fields else not limits
        if (self.marker and self.marker.args) or fields.keys() - set(_FIELDS) or not is_complete:
            raise Misdeclared(f"write {_EXAMPLE}. It also takes: {', '.join(_FIELDS[1:])}")
        try:
            fields |= {"outputs": Tolerance(**limits)} if limits else {}
            # Wrapped, since a case refuses a class, and a test may well time the making of one.
            kernel = functools.partial(self.function)
            return Case(id="its marker", arguments=lambda make: (), kernel=kernel, **fields)
        except (TypeError, ValueError) as error:
            raise Misdeclared(str(error)) from None


def _closure_of(function: Function) -> dict[str, Any]:
    variables = {}
    if isinstance(function, FunctionType):
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # it is assigned only later
                variables[name] = cell.cell_contents
    return variables


def _opened(closure: Any, reference: Function) -> tuple[Function, Arguments]:
    """A function of those of the closure's variables that the reference names, and their values."""
    variables, names = _closure_of(closure), []
    with suppress(ValueError):  # PyTorch's own functions have no signature
        parameters = inspect.signature(reference).parameters.items()
        names = [name for name, one in parameters if name in variables or one.default is one.empty]
    if not names or not set(names) <= variables.keys():
        raise Misdeclared(
            "the benchmarked function takes no arguments, so name the reference's parameters after "
            f"the test's variables that it uses, {list(variables)}. Or pass the tensors, as in "
            "benchmark(kernel, x)"
        )

    def opened(**values: Any) -> Any:
        cells = zip(closure.__code__.co_freevars, closure.__closure__, strict=True)
        anew = tuple(CellType(values[name]) if name in values else cell for name, cell in cells)
        function = FunctionType(
            closure.__code__, closure.__globals__, None, closure.__defaults__, anew
        )
        function.__kwdefaults__ = closure.__kwdefaults__
        return function()

    opened.kernelgate_declared = closure  # type: ignore[attr-defined]
    return opened, {name: variables[name] for name in names}
