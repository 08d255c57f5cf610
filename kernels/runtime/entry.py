"""The way in for every eager call: find a replay that fits the arguments, or plan one."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import torch
import triton
from torch import Tensor

from . import launch as _launch
from .plan import planning
from .replay import MISS, replay_of

# Of one function. A server sees some hundred batch sizes, and a few layouts of each.
_MOST_KEYS = 2048
_MOST_REPLAYS_PER_KEY = 16

_PYTHON = torch._C.DispatchKey.Python

_tables: list[dict[Any, tuple[Callable[..., Any], ...]]] = []

# It has the function's own parameters, because packing arguments costs a microsecond. It also gives
# torch.compile a code object for each function, which has its own limit on recompiling.
_ENTRY = """
def make(_is_compiling, _count_modes, _traced, _knobs, _table, _miss, _plan):
    def {name}({parameters}):
        if _is_compiling() or _count_modes():
            return _traced({names})
        try:
            _key = ({first}.numel(), {scalars})
            _replays = _table.get(_key, ())
            if _knobs.launch_enter_hook.calls or _knobs.launch_exit_hook.calls or _knobs.debug:
                _key, _replays = None, ()
        except (AttributeError, TypeError):
            _key, _replays = None, ()
        for _replay in _replays:
            _result = _replay({names})
            if _result is not _miss:
                return _result
        return _plan(_key, {names})
    return {name}
"""


def replayed(
    function: Callable[..., Any],
    signature: inspect.Signature,
    *,
    tensors: Collection[str],
    writes: Collection[str],
    traced: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """`function`, at a small cost to the host once a call like it has been seen.

    It must launch through `launch`, allocate through `allocate`, and do nothing else to tensors
    but take views. Its first argument is a tensor. Where PyTorch has to see the call, as in
    `torch.compile`, in a dispatch mode or with fake tensors, `traced` gets all arguments in order.

    A call goes through Triton's own dispatch if one of its launch hooks or its debug mode is on, so
    profilers see every launch. So does one whose arguments give no key, for the checks to refuse.
    """
    names = list(signature.parameters)
    table: dict[Any, tuple[Callable[..., Any], ...]] = {}
    _tables.append(table)

    def plan(key: Any, *values: Any) -> Any:
        arguments = dict(zip(names, values, strict=True))
        if traced and any(map(_dispatches_in_python, values)):
            return traced(*values)
        if key is None or not _launch.can_replay(values[0]):
            return function(**arguments)
        replay = _planned(function, arguments, writes)
        if len(table) >= _MOST_KEYS:
            table.clear()
        table[key] = (replay, *table.get(key, ()))[:_MOST_REPLAYS_PER_KEY]
        result = replay(*values)
        # A guard that refuses even the tensors that it was made from costs only time.
        return function(**arguments) if result is MISS else result

    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    source = _ENTRY.format(
        name=function.__name__,
        parameters=str(inspect.Signature(bare))[1:-1],
        names=", ".join(names),
        first=names[0],
        scalars=", ".join(name for name in names if name not in tensors),
    )
    scope: dict[str, Any] = {}
    exec(compile(source, f"<launcher of {function.__name__}>", "exec"), scope)
    runtime = triton.knobs.runtime
    tracing = torch.compiler.is_compiling, torch._C._len_torch_dispatch_stack
    never = bool, bool
    entry = scope["make"](*(tracing if traced else never), traced, runtime, table, MISS, plan)
    return functools.update_wrapper(entry, function)


def _dispatches_in_python(value: object) -> bool:
    return isinstance(value, Tensor) and torch._C._dispatch_keys(value).has(_PYTHON)


def _planned(
    function: Callable[..., Any], arguments: dict[str, Tensor | Any], writes: Collection[str]
) -> Callable[..., Any]:
    """In a function of its own, so that the plan's tensors are freed before the replay's exist."""
    with planning() as plan:
        result = function(**arguments)
    return replay_of(plan, arguments, writes, result)


def forget_replays() -> None:
    """For code that changes a launch rule in a running process."""
    for table in _tables:
        table.clear()
