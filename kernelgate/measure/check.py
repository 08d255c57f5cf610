"""Is a case's result right? Tests and benchmarks ask in the same way."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate.measure.case import Case
from kernelgate.measure.precision import (
    bytes_of,
    describe_error,
    describe_figure,
    digest_of,
    measure_precision,
    measure_quantisation,
    p99_difference,
)
from kernelgate.measure.tensors import TensorFactory
from kernelgate.records.schema import Precision, QuantisationError


@dataclass(frozen=True)
class Check:
    input_digest: str
    outputs: dict[str, Precision]
    quantisation_errors: dict[str, QuantisationError]
    problems: list[str]  # empty if the result is right


def check_case(case: Case, device: torch.device) -> Check:
    factory = TensorFactory(device)
    arguments = case.arguments(factory)
    inputs = _describe_inputs(arguments, factory)
    unchanged = {
        name: bytes_of(arguments[name]) for name in inputs if isinstance(arguments[name], Tensor)
    }
    # The references get copies made beforehand, so all three see the same values in any case.
    rounding = _copy(arguments, widen=False)
    exact = _copy(arguments, widen=True)
    unquantised = _unquantised(case, arguments)

    actual = name_outputs(case, case.kernel(**arguments), arguments)
    reference = name_outputs(case, case.reference(**rounding), rounding)
    truth = name_outputs(case, case.reference(**exact), exact)

    problems, outputs, quantisation_errors = [], {}, {}
    for name, tolerance in case.outputs.items():
        ours, theirs = actual[name], reference[name]
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            problems.append(
                f"{name}: expected {theirs.dtype} {tuple(theirs.shape)}, "
                f"got {ours.dtype} {tuple(ours.shape)}"
            )
            continue
        if truth[name].is_floating_point() and truth[name].dtype != torch.float64:
            raise TypeError(f"{name}: given float64, the reference gave {truth[name].dtype}")
        if theirs.numel() and theirs.isnan().all():
            raise ValueError(f"{name}: the reference left it all NaN, so nothing would be checked")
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

    for name, content in unchanged.items():
        is_output = any(arguments[name] is output for output in actual.values())
        if not is_output and not bytes_of(arguments[name]).equal(content):
            problems.append(f"{name}: this input was changed")
    if not factory._guards_intact():
        problems.append("memory beside a tensor was overwritten")
    input_digest = hashlib.sha256(repr(sorted(inputs.items())).encode()).hexdigest()[:16]
    return Check(input_digest, outputs, quantisation_errors, problems)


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
        elif isinstance(value, bool | int | float | str | torch.dtype | None):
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


def _copy(arguments: Mapping[str, Any], *, widen: bool) -> dict[str, Any]:
    def copy(tensor: Tensor) -> Tensor:
        dtype = torch.float64 if widen and tensor.is_floating_point() else tensor.dtype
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
