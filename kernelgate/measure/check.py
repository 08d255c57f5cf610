"""Is a case's result right? Tests and benchmarks ask in the same way."""

import hashlib
import numbers
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate.measure.case import Case
from kernelgate.measure.elements import bytes_of, numbers_of, unwritten
from kernelgate.measure.precision import (
    describe_error,
    describe_figure,
    digest_of,
    measure_precision,
    measure_quantisation,
    p99_difference,
)
from kernelgate.measure.tensors import TensorFactory
from kernelgate.records.schema import Precision, QuantisationError

_LEAST_SHARE_OF_VALUES = 0.1  # among the elements that a reference writes


@dataclass(frozen=True)
class Check:
    input_digest: str
    outputs: dict[str, Precision]
    quantisation_errors: dict[str, QuantisationError]
    problems: list[str]  # empty if the result is right


def check_case(case: Case, device: torch.device) -> Check:
    """The first call. `later_calls.py` checks the others."""
    factory = TensorFactory(device)
    arguments = case.arguments(factory)
    inputs = _describe_inputs(arguments, factory)
    originals = {
        name: bytes_of(arguments[name]) for name in inputs if isinstance(arguments[name], Tensor)
    }
    # The references get copies made beforehand, so all three see the same values in any case.
    rounding = copy_arguments(arguments)
    exact = copy_arguments(arguments, widen=True)
    unquantised = _unquantised(case, arguments)

    actual = name_outputs(case, case.kernel(**arguments), arguments)
    reference = name_outputs(case, case.reference(**rounding), rounding)
    truth = name_outputs(case, case.reference(**exact), exact)

    problems, outputs, quantisation_errors = [], {}, {}
    for name, tolerance in case.outputs.items():
        ours, theirs = actual[name], reference[name]
        if mismatch := describe_mismatch(name, ours, theirs):
            problems.append(mismatch)
            continue
        _refuse_empty_check(name, theirs, truth[name], _left_blank(theirs, rounding, originals))
        outputs[name] = measure_precision(ours, theirs, truth[name], tolerance)
        if name in unquantised:
            if unquantised[name].shape != ours.shape:
                raise ValueError(
                    f"{name}: expected the shape of {case.quantised_from[name]}, which it "
                    f"quantises, {tuple(unquantised[name].shape)}, got {tuple(ours.shape)}"
                )
            quantisation_errors[name] = measure_quantisation(ours, theirs, unquantised[name])
        if outputs[name].outside_tolerance:
            problems.append(describe_error(name, outputs[name]))
        elif tolerance.p99 is not None and (p99 := p99_difference(ours, theirs)) > tolerance.p99:
            problems.append(
                f"{name}: the p99 error against the reference is {p99:g}, above {tolerance.p99:g}"
            )
        elif tolerance.error_ratio is not None:
            problems += _error_ratio_problems(name, outputs[name], tolerance.error_ratio)

    for name, original in originals.items():
        is_output = any(arguments[name] is output for output in actual.values())
        if bytes_of(arguments[name]).equal(original):
            continue
        if not is_output:
            problems.append(f"{name}: this input was changed")
        elif bytes_of(rounding[name]).equal(original):
            problems.append(
                f"{name}: this input was changed, and the reference leaves it alone. If that is "
                "meant, make the reference write to it too"
            )
    for name, output in reference.items():
        problems += [
            f"{given}: the reference writes {name} here, and the kernel does not"
            for given in arguments.keys() - inputs.keys()
            if rounding[given] is output
            and not bytes_of(arguments[given]).equal(bytes_of(actual[name]))
        ]
    if not factory._guards_intact():
        problems.append("memory beside a tensor was overwritten")
    input_digest = hashlib.sha256(repr(sorted(inputs.items())).encode()).hexdigest()[:16]
    return Check(input_digest, outputs, quantisation_errors, problems)


def describe_mismatch(name: str, ours: Tensor, theirs: Tensor) -> str:
    if (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype):
        return ""
    return (
        f"{name}: expected {theirs.dtype} {tuple(theirs.shape)}, "
        f"got {ours.dtype} {tuple(ours.shape)}"
    )


def _refuse_empty_check(name: str, reference: Tensor, truth: Tensor, is_blank: Tensor) -> None:
    """A mistake in the case, which would let any kernel pass."""
    if truth.dtype != _widest(truth.dtype):
        raise TypeError(f"{name}: given float64, the reference gave {truth.dtype}")
    theirs, exact = numbers_of(reference), numbers_of(truth)
    if not (theirs.numel() and (reference.is_floating_point() or reference.is_complex())):
        return
    if reference.dtype == torch.bfloat16 and reference.is_cpu:
        # There a computed NaN has a blank's bits. Only a blank has the same in float64 too.
        is_blank = is_blank & (theirs.view(torch.int64) == exact.view(torch.int64))
    is_written = ~is_blank
    # Infinity in both is a value, such as a mask. In one alone it is an overflow.
    is_value = (theirs.isfinite() & exact.isfinite()) | (theirs == exact)
    values, written = int((is_value & is_written).sum()), int(is_written.sum())
    if values <= _LEAST_SHARE_OF_VALUES * written:
        raise ValueError(
            f"{name}: the reference gave NaN or overflowed in all but {values} of "
            f"{written or theirs.numel()} elements, so next to nothing would be checked"
        )


def _left_blank(
    output: Tensor, arguments: Mapping[str, Any], inputs: Mapping[str, Tensor]
) -> Tensor:
    """Which of a reference's numbers are NaN from before it ran. `inputs` has their first bytes."""
    for name, given in arguments.items():
        if given is output and name in inputs:
            return numbers_of(inputs[name].view(output.dtype)).isnan() & numbers_of(output).isnan()
    # A computed NaN can have the same bits, so only what began as a given output counts.
    began_blank = any(
        given.shape == output.shape
        or given.untyped_storage().data_ptr() == output.untyped_storage().data_ptr()
        for name, given in arguments.items()
        if isinstance(given, Tensor) and name not in inputs
    )
    return unwritten(output) & began_blank


def _widest(dtype: torch.dtype) -> torch.dtype:
    return (
        torch.complex128
        if dtype.is_complex
        else torch.float64
        if dtype.is_floating_point
        else dtype
    )


def _error_ratio_problems(name: str, precision: Precision, ratio: float) -> list[str]:
    ours, theirs = precision.rel_l2, precision.eager_rel_l2
    if ours is not None and theirs is not None and ours <= ratio * theirs:
        return []
    return [
        f"{name}: expected a relative L2 error against float64 of at most {ratio:g} times the "
        f"reference's {describe_figure(theirs)}, got {describe_figure(ours)}"
    ]


def _unquantised(case: Case, arguments: Mapping[str, Any]) -> dict[str, Tensor]:
    """By output. They are copies, because a kernel may quantise in place."""
    for source in case.quantised_from.values():
        if not isinstance(arguments.get(source), Tensor):
            raise TypeError(f"quantised_from: expected a tensor argument's name, got {source!r}")
    return {name: arguments[source].clone() for name, source in case.quantised_from.items()}


def _describe_inputs(arguments: Mapping[str, Any], factory: TensorFactory) -> dict[str, str]:
    """Outputs and workspaces are left out: a tuned kernel may need another size of workspace."""
    described, tensors = {}, {}
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            if factory._is_input(value):
                tensors[name] = value
        elif isinstance(value, numbers.Real | str | torch.dtype | None):
            described[name] = repr(value)
        else:
            raise TypeError(
                f"{name}: expected a tensor, number, string, dtype or None as an argument, "
                f"got {type(value).__name__}"
            )
    with ThreadPoolExecutor() as pool:  # hashing takes most of a large case's check
        digests = dict(zip(tensors, pool.map(digest_of, tensors.values()), strict=True))
    return described | {
        name: f"{value.dtype} {tuple(value.shape)} {digests[name]}"
        for name, value in tensors.items()
    }


def copy_arguments(arguments: Mapping[str, Any], *, widen: bool = False) -> dict[str, Any]:
    def copy(tensor: Tensor) -> Tensor:
        dtype = _widest(tensor.dtype) if widen else tensor.dtype
        return tensor.detach().to(dtype, copy=True).requires_grad_(tensor.requires_grad)

    # By identity, so that an argument which is another argument stays so.
    copies = {id(value): copy(value) for value in arguments.values() if isinstance(value, Tensor)}
    return {name: copies.get(id(value), value) for name, value in arguments.items()}


def name_outputs(case: Case, result: Any, arguments: Mapping[str, Any]) -> dict[str, Tensor]:
    """By name, from what a call returned and what it was given."""
    returned = [] if result is None else [result] if isinstance(result, Tensor) else list(result)
    names = list(case.outputs)
    if len(returned) > len(names):
        raise ValueError(f"{len(returned)} values were returned, but outputs names only {names}")
    outputs = dict(zip(names, returned, strict=False))
    outputs |= {name: arguments.get(name) for name in names[len(returned) :]}
    for name, output in outputs.items():
        if not isinstance(output, Tensor):
            raise TypeError(f"{name}: this output is neither a returned tensor nor an argument")
    return outputs
