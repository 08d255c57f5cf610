"""Naming a timed call by what it is and what it is given, and not by where it stands."""

import ast
import functools
import hashlib
import inspect
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

import torch

from kernelgate.measure.cases.sweeps import as_parameter, label_of
from kernelgate.measure.identity.own_source import nodes_of
from kernelgate.privacy import publishable
from kernelgate.records.messages import TimedCall
from kernelgate.records.schema import Parameter

MAX_NAME_CHARACTERS = 160
_MOST_PARTS = 8  # of a container
_MOST_DEPTH = 4


def name_of_call(function: Any) -> str:
    """Give `softmax(x)[4096x1024-bfloat16]` for `lambda: softmax(x)`."""
    return _named(_title_of(function), _labels_in(function, 0))


def name_of_statement(title: str, names: Iterable[str], variables: Mapping[str, Any]) -> str:
    return _named(title, (x for name in names for x in _labels(name, variables.get(name), 0)))


def call_in_a_report(report: Any, benchmark: Any, given: Mapping[str, Any]) -> TimedCall:
    """Name a point of one line of `perf_report`. `given` are its function's arguments."""
    plot, line = benchmark.plot_name or report.fn.__name__, _stored(given[benchmark.line_arg])
    benchmarks = report.benchmarks if isinstance(report.benchmarks, list | tuple) else []
    has_namesakes = sum(one.plot_name == benchmark.plot_name for one in benchmarks) > 1
    # The other arguments are part of the name only where they tell two plots apart.
    constant = () if has_namesakes else benchmark.args.keys()
    parameters = {
        name: _stored(value)
        for name, value in given.items()
        if name != benchmark.line_arg and name not in constant
    }
    point = [label_of(*one) for one in parameters.items()]
    own = label_of(benchmark.line_arg, line)
    return TimedCall(
        name=_cleaned(f"{plot}[{'-'.join([own, *point])}]"),
        plot=_cleaned(plot),
        line=_cleaned(own),
        parameters=parameters,
    )


def _stored(value: object) -> Parameter:
    with suppress(TypeError):  # it has no steady name
        found = as_parameter("", value)
        return _cleaned(found) if isinstance(found, str) else found
    return type(value).__name__


def _named(title: str, labels: Iterable[str]) -> str:
    given = "-".join(dict.fromkeys(labels))
    return _cleaned(f"{title}[{given}]" if given else title)


def _cleaned(name: str) -> str:
    name = publishable(re.sub(r"\s+", " ", name))
    if len(name) <= MAX_NAME_CHARACTERS:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{name[: MAX_NAME_CHARACTERS - len(digest) - 1]}~{digest}"


def _title_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return _title_of(function.func)
    match nodes_of(function) if isinstance(function, FunctionType) else []:
        case [ast.Lambda(body=body)]:
            return ast.unparse(body)
    return getattr(function, "__name__", type(function).__name__)


def _labels_in(function: Any, depth: int) -> Iterator[str]:
    """Describe the values that a function of no arguments works on."""
    named: Iterable[tuple[str, Any]] = ()
    if isinstance(function, functools.partial):
        named = [*(("", one) for one in function.args), *function.keywords.items()]
    elif inspect.ismethod(function) or inspect.isbuiltin(function):
        named = [("", function.__self__)]
    elif isinstance(function, FunctionType):
        parameters = inspect.signature(function, follow_wrapped=False).parameters.items()
        named = [(name, one.default) for name, one in parameters if one.default is not one.empty]
        with suppress(ValueError):  # one of its variables is assigned only later
            found = inspect.getclosurevars(function)
            named += sorted({**found.globals, **found.nonlocals}.items())
    for name, value in named:
        yield from _labels(name, value, depth)


def _labels(name: str, value: Any, depth: int) -> Iterator[str]:
    if depth == _MOST_DEPTH:
        return
    if isinstance(value, torch.Tensor):
        yield f"{'x'.join(map(str, value.shape)) or 'scalar'}-{_stored(value.dtype)}"
    elif isinstance(value, numbers.Real | str | torch.dtype):
        yield label_of(name, _stored(value))
    elif isinstance(value, torch.nn.Module):
        yield type(value).__name__
    elif isinstance(value, tuple | list | dict) and len(value) <= _MOST_PARTS:
        parts = value.items() if isinstance(value, dict) else ((name, one) for one in value)
        for key, one in parts:
            if isinstance(value, tuple) or not isinstance(one, float):  # it may be an earlier time
                yield from _labels(str(key), one, depth + 1)
    elif inspect.isroutine(value) or isinstance(value, functools.partial):
        if (title := _title_of(value)) != name:
            yield title
        # A library's function has its constants too, but they are not what the script chose.
        if isinstance(value, functools.partial) or _is_made_on_the_spot(value):
            yield from _labels_in(value, depth + 1)


def _is_made_on_the_spot(function: object) -> bool:
    """Whether it is a lambda or an inner function, and no decorator's wrapper."""
    return "<" in getattr(function, "__qualname__", "") and not hasattr(function, "__wrapped__")
