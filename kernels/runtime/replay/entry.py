"""The way in for every eager call: find a replay that fits the arguments, or plan one."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.graph import increment_version

from .. import hardware, internals
from ..debugging import IS_DEBUGGING
from ..derivatives import Effects, forbid_gradients, refuse_tangents
from .generated import maker_in
from .launches import MISS, replay_of
from .permission import give_up_replays, reconsider_replays, replays_allowed
from .plan import NotReplayable, planning

# Of one function. A server sees some hundred batch sizes, and a few layouts of each.
_MOST_KEYS = 2048
_MOST_REPLAYS_PER_KEY = 16

_tables: list[dict[Any, tuple[Callable[..., Any], ...]]] = []

# It has the function's own parameters, because packing arguments costs a microsecond. It also gives
# torch.compile a code object for each function, which has its own limit on recompiling.
_ENTRY = """
def make(_is_compiling, _count_modes, _has_tangents, _traced, _knobs, _table, _miss, _plan):
    def {name}({parameters}):
        if _is_compiling() or _count_modes():
            return _traced({names})
        try:
            _key = ({first}.numel(), {scalars})
            _replays = _table.get(_key, ())
            if (_knobs.launch_enter_hook.calls or _knobs.launch_exit_hook.calls or _knobs.debug
                    or _has_tangents()):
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
    effects: Effects,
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
        if traced and any(map(_dispatches_in_python, map(type, values))):
            return traced(*values)
        if (
            IS_DEBUGGING
            or not (hardware.suits_replays(values[0]) and replays_allowed())
            or key is None
        ):
            return dispatched(function, effects, arguments)
        replay = _planned(function, arguments, effects.writes)
        if isinstance(replay, str):
            # Planning has written nothing. If the arguments were at fault, this raises the error.
            result = dispatched(function, effects, arguments)
            give_up_replays(f"a replay could not be built ({replay})")
            return result
        if any(getattr(value, "requires_grad", False) for value in values):  # a guard compares it
            replay = _forbidding_gradients(replay, effects, names)
        if len(table) >= _MOST_KEYS:
            table.clear()
        table[key] = (replay, *table.get(key, ()))[:_MOST_REPLAYS_PER_KEY]
        result = replay(*values)
        # A guard that refuses even the tensors that it was made from costs only time.
        return dispatched(function, effects, arguments) if result is MISS else result

    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    source = _ENTRY.format(
        name=function.__name__,
        parameters=str(inspect.Signature(bare))[1:-1],
        names=", ".join(names),
        first=names[0],
        scalars=", ".join(name for name in names if name not in tensors),
    )
    tracing = (
        (torch.compiler.is_compiling, internals.count_dispatch_modes) if traced else (bool,) * 2
    )
    entry = maker_in(source)(
        *tracing, internals.may_have_tangents, traced, triton.knobs.runtime, table, MISS, plan
    )
    return functools.update_wrapper(entry, function)


def dispatched(function: Callable[..., Any], effects: Effects, arguments: dict[str, Any]) -> Any:
    """One call through the checks and Triton's own dispatch."""
    if internals.may_have_tangents():
        refuse_tangents(effects.name, arguments)
    result = function(**arguments)
    increment_version([arguments[name] for name in effects.writes if arguments[name] is not None])
    return forbid_gradients(effects, arguments, result)


def _forbidding_gradients(
    replay: Callable[..., Any], effects: Effects, names: list[str]
) -> Callable[..., Any]:
    def call(*values: Any) -> Any:
        result = replay(*values)
        if result is MISS or not torch.is_grad_enabled():
            return result
        return forbid_gradients(effects, dict(zip(names, values, strict=True)), result)

    return call


@functools.cache
def _dispatches_in_python(kind: type) -> bool:
    return issubclass(kind, Tensor) and kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


def _planned(
    function: Callable[..., Any], arguments: dict[str, Tensor | Any], writes: Collection[str]
) -> Callable[..., Any] | str:
    """A replay, or the error that prevented one. The plan's own tensors are freed on return."""
    try:
        with planning() as plan:
            result = function(**arguments)
        return replay_of(plan, arguments, writes, result)
    except NotReplayable as error:
        raise NotReplayable(f"{function.__name__} cannot be replayed: {error}") from error
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def forget_replays() -> None:
    """Drop all replays. Call this after changing a launch rule in a running process."""
    for table in _tables:
        table.clear()
    reconsider_replays()
