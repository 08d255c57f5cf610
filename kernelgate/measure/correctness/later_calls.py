"""Is a kernel still right after its first call, and in the calls that are timed?

Each later call gets new values in memory that an earlier call used. So a workspace that is not
cleared fails, and so does a result that is remembered.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.measure.cases.arguments import (
    Arguments,
    copy_arguments,
    leaves_of,
    make_arguments,
    tensors_in,
)
from kernelgate.measure.cases.calls import call_seeded, restoring
from kernelgate.measure.cases.case import Case, Misdeclared
from kernelgate.measure.cases.outputs import name_outputs, tolerance_of
from kernelgate.measure.cases.tensors import TensorFactory, other_factory
from kernelgate.measure.correctness.comparison import Comparison
from kernelgate.measure.correctness.digests import digest_of
from kernelgate.measure.correctness.elements import (
    count_numbers,
    count_outside,
    numbers_of,
    same_bits,
)
from kernelgate.measure.correctness.misses import worst_outside
from kernelgate.records.schema import Precision

# The tolerance was chosen for the first inputs, and a right kernel may just miss it on others. A
# stale result misses it by far more.
_ROOM = 4.0
# A sum of many values hardly depends on them, so a remembered one can be inside that room.
_MOST_SUMMARY_ELEMENTS = 4096
_CALLS_FOR_A_SPREAD = 16

_Outputs = Mapping[str, Tensor]


class LaterCalls(NamedTuple):
    problems: list[str]  # of the first call that has any
    varying: list[str]  # small outputs that had other bits in the second call, on the same inputs


def check_later_calls(
    case: Case, device: torch.device, first: Mapping[str, Precision]
) -> LaterCalls:
    """`first` holds the very first call's figures."""
    varying: list[str] = []
    factory = TensorFactory(device)
    arguments = make_arguments(case, factory)
    summaries: dict[str, tuple[Tensor, Tensor]] = {}
    for title, values in (
        ("in its second call", None),
        ("called again with other values in the same tensors", other_factory(device, guarded=True)),
    ):
        if values:
            arguments = _refilled(arguments, make_arguments(case, values))
        _clear_gradients(arguments)
        expected = expected_outputs(case, arguments, device, calls=1)
        result = call_seeded("kernel", case.kernel, arguments, device).result
        actual = name_outputs(case, result, arguments)
        problems = _problems(case, actual, expected, first, calls=1) or [
            f"{name}: it has the same bits as before, though the reference's changed"
            for name, earlier in summaries.items()
            if _is_remembered((actual[name], expected[name]), earlier, first[name])
        ]
        if not factory._guards_intact():
            problems.append("memory beside a tensor was overwritten")
        if problems:
            return LaterCalls([f"{title}, {problem}" for problem in problems], [])
        summaries = {
            name: (output.detach().clone(), expected[name].detach().clone())
            for name, output in actual.items()
            if output.is_floating_point() and output.numel() <= _MOST_SUMMARY_ELEMENTS
        }
        if not values:
            varying = [name for name in summaries if digest_of(actual[name]) != first[name].digest]
    return LaterCalls([], varying)


def spreads_of(case: Case, device: torch.device, names: Sequence[str]) -> dict[str, float]:
    """How far those outputs lie from their mean over calls on one input, in relative L2 norm."""
    calls: dict[str, list[Tensor]] = {name: [] for name in names}
    for _ in range(_CALLS_FOR_A_SPREAD if names else 0):
        arguments = make_arguments(case, TensorFactory(device, guarded=False))
        result = call_seeded("kernel", case.kernel, arguments, device).result
        actual = name_outputs(case, result, arguments)
        for name, values in calls.items():
            values.append(numbers_of(actual[name]).nan_to_num(0, 0, 0))
    variances = {name: torch.var_mean(torch.stack(values), 0) for name, values in calls.items()}
    return {
        name: float(f"{variance.sum().sqrt() / mean.norm():.3g}")
        for name, (variance, mean) in variances.items()
        if mean.any()
    }


def check_timed_calls(
    case: Case,
    device: torch.device,
    first: Mapping[str, Precision],
    replay: Callable[[], object],
    sets: Sequence[Arguments],
    results: Sequence[Any],
) -> list[str]:
    """Replay the timed graph on other values. `results` are its calls', which cycle the sets."""
    values = make_arguments(case, other_factory(device, guarded=False))
    if not _fits(sets[0], values):  # a graph keeps its scalars
        values = make_arguments(case, TensorFactory(device, guarded=False))
    calls = len(results) // len(sets)  # on each set, which counts if the kernel works in place
    expected = expected_outputs(case, values, device, calls)
    if not all(_refilled(arguments, values) is arguments for arguments in sets):
        raise Misdeclared("`arguments` must give the same shapes and scalars each time")
    for arguments in sets:
        _clear_gradients(arguments)
    replay()
    passed: _Outputs = {}
    for arguments, result in zip(sets, results[-len(sets) :], strict=True):
        actual = name_outputs(case, result, arguments)
        if passed and all(same_bits(x, passed[name]) for name, x in actual.items()):
            continue
        if problems := _problems(case, actual, expected, first, calls):
            return [f"in the calls that were timed, {problem}" for problem in problems]
        passed = actual
    return []


def expected_outputs(
    case: Case, arguments: Arguments, device: torch.device, calls: int
) -> _Outputs:
    assert case.reference is not None
    copies = copy_arguments(arguments)
    reference = restoring(case.reference, case.overwrites if calls > 1 else ())
    for _ in range(calls):
        result = call_seeded("reference", reference, copies, device).result
    return name_outputs(case, result, copies)


def _problems(
    case: Case, actual: _Outputs, expected: _Outputs, first: Mapping[str, Precision], calls: int
) -> list[str]:
    problems = []
    if actual.keys() != expected.keys():
        return [f"expected the outputs {list(expected)}, got {list(actual)}"]
    for name in expected:
        tolerance = tolerance_of(case, name)
        if mismatch := Comparison(case, name, actual[name], expected[name]).mismatch:
            problems.append(mismatch)
            continue
        # With no atol, a value that happens to be near zero could never pass.
        usual = (first[name].max_abs or 0) if tolerance.rtol and name in first else 0
        least_atol = max(first[name].applied_atol if name in first else tolerance.atol, usual)
        rtol, atol = (_ROOM * calls * one for one in (tolerance.rtol, least_atol))
        if count := count_outside(actual[name], expected[name], rtol, atol):
            problems.append(
                f"{name}: {count} of {count_numbers(actual[name])} elements are far outside "
                "tolerance, though the first call was right; "
                f"{worst_outside(actual[name], expected[name], rtol, atol)}"
            )
    return problems


def _is_remembered(
    now: tuple[Tensor, Tensor], earlier: tuple[Tensor, Tensor], first: Precision
) -> bool:
    """Each pair is the kernel's output and the reference's. Rounding can explain a small move."""
    rounding = torch.finfo(now[0].dtype).eps / 2
    rtol = _ROOM * max(rounding, first.rel_l2 or 0, first.eager_rel_l2 or 0)
    atol = max(first.applied_atol, _ROOM * (first.max_abs or 0))
    return same_bits(now[0], earlier[0]) and count_outside(now[1], earlier[1], rtol, atol) > 0


def _refilled(arguments: Arguments, values: Arguments) -> Arguments:
    """`arguments` with those values, or if they do not fit, `values` itself."""
    if not _fits(arguments, values):
        return values
    for tensor, source in zip(
        *(tensors_in(one).values() for one in (arguments, values)), strict=True
    ):
        # By storage, since the elements of an expanded view cannot be written one by one.
        ours, theirs = tensor.untyped_storage(), source.untyped_storage()
        if ours.data_ptr() != theirs.data_ptr():
            ours.copy_(theirs)
            torch.autograd.graph.increment_version(tensor)
    return arguments


def _clear_gradients(arguments: Arguments) -> None:
    """`backward()` adds to them, and the reference's copies have none. In place, for a graph."""
    for tensor in tensors_in(arguments).values():
        if tensor.is_leaf and tensor.grad is not None:
            tensor.grad.zero_()


def _fits(arguments: Arguments, values: Arguments) -> bool:
    def layout(value: object) -> object:
        if not isinstance(value, Tensor):
            return repr(value)
        place = value.storage_offset(), value.untyped_storage().nbytes()
        return value.dtype, value.shape, value.stride(), place

    ours, theirs = (
        [(name, layout(x)) for name, x in leaves_of(one)] for one in (arguments, values)
    )
    return ours == theirs
