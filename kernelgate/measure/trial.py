"""Measuring one case: check it, and time it if it is right."""

import math
import sys
import traceback
from typing import Any

import msgspec
import torch

from kernelgate.measure.arguments import make_arguments
from kernelgate.measure.calls import declared_as, restoring
from kernelgate.measure.case import Case, Misdeclared
from kernelgate.measure.check import check_case
from kernelgate.measure.discovery import USER_CODE_FAILURES
from kernelgate.measure.environment import read_clocks
from kernelgate.measure.later_calls import check_later_calls, check_timed_calls
from kernelgate.measure.launches import trace_launches
from kernelgate.measure.own_source import own_source_digest
from kernelgate.measure.peers import copy_floor
from kernelgate.measure.sources import source_digest
from kernelgate.measure.tensors import TensorFactory
from kernelgate.measure.timing import (
    device_times,
    host_costs,
    host_times,
    peak_bytes,
    place_arguments,
    summarise,
)
from kernelgate.measure.tracebacks import short_traceback
from kernelgate.measure.traffic import bytes_moved_by
from kernelgate.measure.tuning import noting_configurations
from kernelgate.records.messages import Depth, Entry, Measurement
from kernelgate.records.schema import COPY, CaseResult, Outcome

_INTERPRETER_ROUNDS = 2  # the fewest that have quartiles; these times are never gated


class _Wrong(Exception):
    """With the problems that a check found."""


def measure(case: Case, entry: Entry, device: torch.device, depth: Depth) -> Measurement:
    # What is known so far, which a crash keeps.
    fields: dict[str, Any] = {"sweep": case.sweep, "parameters": dict(case.parameters)}
    fields["flops"] = case.flops or 0

    def failed(outcome: Outcome, message: str) -> Measurement:
        return Measurement(msgspec.structs.replace(entry.failed(outcome, message), **fields))

    try:
        fields["source_digest"] = source_digest(declared_as(case.kernel))
        if depth is not Depth.TIME_ALONE:
            _check(case, device, fields)
        fields["bytes_moved"] = bytes_moved_by(case, device)
        samples = [] if depth is Depth.CHECK_ALONE else _time(case, device, depth, fields)
    except _Wrong as wrong:
        return failed("wrong", "; ".join(wrong.args))
    except Misdeclared as mistake:
        return failed("misdeclared", str(mistake))
    except USER_CODE_FAILURES as error:
        print(short_traceback(error), end="", file=sys.stderr)
        return failed("crashed", "".join(traceback.format_exception_only(error)).strip())
    return Measurement(CaseResult(id=case.id, file=entry.file, outcome="ok", **fields), samples)


def _check(case: Case, device: torch.device, fields: dict[str, Any]) -> None:
    with noting_configurations(fields.setdefault("configurations", {})):
        check = check_case(case, device)
    fields["input_digest"], fields["outputs"] = check.input_digest, check.outputs
    fields["quantisation_errors"], fields["random"] = check.quantisation_errors, check.is_random
    # After the calls, which may import more.
    fields["own_source_digest"] = own_source_digest(declared_as(case.kernel))
    if case.reference is None:
        fields["unchecked"], problems = True, check.problems
    else:
        reference = declared_as(case.reference)
        fields["reference_digest"] = own_source_digest(reference) or getattr(
            reference, "__name__", ""
        )
        problems = check.problems or check_later_calls(case, device, check.outputs)
    if problems:
        raise _Wrong(*problems)


def _time(case: Case, device: torch.device, depth: Depth, fields: dict[str, Any]) -> list[float]:
    if device.type == "cuda":
        samples = _time_on_device(case, device, depth, fields)
    else:
        arguments = make_arguments(case, TensorFactory(device, guarded=False))
        kernel = restoring(case.kernel, case.overwrites)
        samples = host_times(kernel, arguments, _INTERPRETER_ROUNDS)
    if not all(0 <= sample < math.inf for sample in samples):
        raise RuntimeError("the timer gave a time that is negative or not finite")
    fields["time"] = summarise(samples)
    return samples


def _time_on_device(
    case: Case, device: torch.device, depth: Depth, fields: dict[str, Any]
) -> list[float]:
    kernel = restoring(case.kernel, case.overwrites)
    rotation, placements = place_arguments(case, fields["bytes_moved"], device)
    fields["rotation"] = rotation
    if depth is Depth.TIME_ALONE:
        return device_times(kernel, placements, rotation.calls)

    def inspect(*graph: Any) -> None:
        fields["clocks"] = read_clocks(device)
        # Each call in a graph draws other random numbers, which no reference can follow.
        if case.reference is None or fields["random"]:
            return
        if problems := check_timed_calls(case, device, fields["outputs"], *graph):
            raise _Wrong(*problems)

    samples = device_times(kernel, placements, rotation.calls, inspect)
    fields["peers"] = {COPY: copy_floor(fields["bytes_moved"], rotation, device)}
    traced = trace_launches(kernel, placements[0], rotation.calls)
    fields["launches"], fields["work_digest"] = traced
    fields["host_us"], fields["add_host_us"] = host_costs(kernel, placements[0][0], device)
    fields["peak_bytes"] = peak_bytes(kernel, placements[0][0], device)
    torch.cuda.synchronize(device)  # so that a fault on the device is not laid at the next case
    return samples
