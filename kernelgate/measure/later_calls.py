"""Is a kernel still right after its first call, and in the calls that are timed?

Each later call gets new values in memory that an earlier call used. So a workspace that is not
cleared fails, and so does a result that is remembered.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kernelgate.measure.case import Case
from kernelgate.measure.check import copy_arguments, describe_mismatch, name_outputs
from kernelgate.measure.elements import bytes_of, count_outside, numbers_of
from kernelgate.measure.tensors import TensorFactory, other_factory
from kernelgate.measure.timing import Arguments
from kernelgate.records.schema import Precision

# The tolerance was chosen for the first inputs, and a right kernel may just miss it on others. A
# stale result misses it by far more.
_ROOM = 4.0

_Outputs = Mapping[str, Tensor]


def check_later_calls(
    case: Case, device: torch.device, first: Mapping[str, Precision]
) -> list[str]:
    """The problems of the first call that has any. `first` holds the very first call's figures."""
    factory = TensorFactory(device)
    arguments = case.arguments(factory)
    for title, values in (
        ("in its second call", None),
        ("called again with other values in the same tensors", other_factory(device, guarded=True)),
    ):
        if values:
            arguments = _refilled(arguments, case.arguments(values))
        _clear_gradients(arguments)
        expected = _expected(case, arguments, calls=1)
        actual = name_outputs(case, case.kernel(**arguments), arguments)
        problems = _problems(case, actual, expected, first, calls=1)
        if not factory._guards_intact():
            problems.append("memory beside a tensor was overwritten")
        if problems:
            return [f"{title}, {problem}" for problem in problems]
    return []


def check_timed_calls(
    case: Case,
    device: torch.device,
    first: Mapping[str, Precision],
    replay: Callable[[], object],
    sets: Sequence[Arguments],
    results: Sequence[Any],
) -> list[str]:
    """Replay the timed graph on other values. `results` are its calls', which cycle the sets."""
    values = case.arguments(other_factory(device, guarded=False))
    if not _fits(sets[0], values):
        values = case.arguments(TensorFactory(device, guarded=False))  # a graph keeps its scalars
    calls = len(results) // len(sets)  # on each set, which counts if the kernel works in place
    expected = _expected(case, values, calls)
    if not all(_refilled(arguments, values) is arguments for arguments in sets):
        raise ValueError("`arguments` gave other shapes or scalars from one call to the next")
    for arguments in sets:
        _clear_gradients(arguments)
    replay()
    passed: _Outputs = {}
    for arguments, result in zip(sets, results[-len(sets) :], strict=True):
        actual = name_outputs(case, result, arguments)
        if passed and all(bytes_of(x).equal(bytes_of(passed[name])) for name, x in actual.items()):
            continue
        if problems := _problems(case, actual, expected, first, calls):
            return [f"in the calls that were timed, {problem}" for problem in problems]
        passed = actual
    return []


def _expected(case: Case, arguments: Arguments, calls: int) -> _Outputs:
    copies = copy_arguments(arguments)
    for _ in range(calls):
        result = case.reference(**copies)
    return name_outputs(case, result, copies)


def _problems(
    case: Case, actual: _Outputs, expected: _Outputs, first: Mapping[str, Precision], calls: int
) -> list[str]:
    problems = []
    for name, tolerance in case.outputs.items():
        if mismatch := describe_mismatch(name, actual[name], expected[name]):
            problems.append(mismatch)
            continue
        # With no atol, a value that happens to be near zero could never pass.
        usual = (first[name].max_abs or 0) if tolerance.rtol and name in first else 0
        rtol, atol = (_ROOM * calls * one for one in (tolerance.rtol, max(tolerance.atol, usual)))
        if count := count_outside(actual[name], expected[name], rtol, atol):
            problems.append(
                f"{name}: {count} of {numbers_of(actual[name]).numel()} elements are far outside "
                "tolerance, though the first call was right"
            )
    return problems


def _refilled(arguments: Arguments, values: Arguments) -> Arguments:
    """`arguments` with those values, or if they do not fit, `values` itself."""
    if not _fits(arguments, values):
        return values
    for name, tensor in arguments.items():
        if isinstance(tensor, Tensor):
            # By storage, since the elements of an expanded view cannot be written one by one.
            ours, theirs = tensor.untyped_storage(), values[name].untyped_storage()
            if ours.data_ptr() != theirs.data_ptr():
                ours.copy_(theirs)
                torch.autograd.graph.increment_version(tensor)
    return arguments


def _clear_gradients(arguments: Arguments) -> None:
    """`backward()` adds to them, and the reference's copies have none. In place, for a graph."""
    for tensor in arguments.values():
        if isinstance(tensor, Tensor) and tensor.is_leaf and tensor.grad is not None:
            tensor.grad.zero_()


def _fits(arguments: Arguments, values: Arguments) -> bool:
    def layout(value: object) -> object:
        if not isinstance(value, Tensor):
            return repr(value)
        place = value.storage_offset(), value.untyped_storage().nbytes()
        return value.dtype, value.shape, value.stride(), place

    ours, theirs = ({name: layout(x) for name, x in one.items()} for one in (arguments, values))
    return ours == theirs
