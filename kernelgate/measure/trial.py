"""Measuring one case: check it, and time it if it is right."""

import math
import traceback
from typing import Any

import msgspec
import torch

from kernelgate.measure.case import Case
from kernelgate.measure.check import check_case
from kernelgate.measure.discovery import USER_CODE_FAILURES
from kernelgate.measure.environment import read_clocks
from kernelgate.measure.later_calls import check_later_calls, check_timed_calls
from kernelgate.measure.launches import trace_launches
from kernelgate.measure.own_source import own_source_digest
from kernelgate.measure.peers import compile_reference, copy_floor, fastest_back_end
from kernelgate.measure.sources import source_digest
from kernelgate.measure.tensors import TensorFactory, repeating_factories
from kernelgate.measure.timing import (
    Placements,
    allocate,
    device_times,
    host_costs,
    host_times,
    plan_rotation,
    summarise,
)
from kernelgate.records.messages import Depth, Entry, Measurement
from kernelgate.records.schema import COPY, CaseResult

_INTERPRETER_ROUNDS = 2  # the fewest that have quartiles; these times are never gated


class _Wrong(Exception):
    """With the problems that a check found."""


def measure(case: Case, entry: Entry, device: torch.device, depth: Depth) -> Measurement:
    fields: dict[str, Any] = {}  # what is known so far, which a crash keeps
    try:
        fields["source_digest"] = source_digest(case.kernel)
        if depth is not Depth.TIME_ALONE:
            _check(case, device, fields)
        samples = [] if depth is Depth.CHECK_ALONE else _time(case, device, depth, fields)
    except _Wrong as wrong:
        message = "; ".join(wrong.args)
        return Measurement(msgspec.structs.replace(entry.failed("wrong", message), **fields))
    except USER_CODE_FAILURES as error:
        traceback.print_exc()
        message = "".join(traceback.format_exception_only(error)).strip()
        return Measurement(msgspec.structs.replace(entry.failed("crashed", message), **fields))
    result = CaseResult(
        id=case.id, file=entry.file, outcome="ok", bytes_moved=case.bytes_moved, **fields
    )
    return Measurement(result, samples)


def _check(case: Case, device: torch.device, fields: dict[str, Any]) -> None:
    check = check_case(case, device)
    fields["input_digest"], fields["outputs"] = check.input_digest, check.outputs
    fields["quantisation_errors"] = check.quantisation_errors
    # After the calls, which may import more.
    fields["own_source_digest"] = own_source_digest(case.kernel)
    fields["reference_digest"] = own_source_digest(case.reference) or getattr(
        case.reference, "__name__", ""
    )
    if problems := check.problems or check_later_calls(case, device, check.outputs):
        raise _Wrong(*problems)


def _time(case: Case, device: torch.device, depth: Depth, fields: dict[str, Any]) -> list[float]:
    if device.type == "cuda":
        samples = _time_on_device(case, device, depth, fields)
    else:
        arguments = case.arguments(TensorFactory(device, guarded=False))
        samples = host_times(case.kernel, arguments, _INTERPRETER_ROUNDS)
    if not all(0 <= sample < math.inf for sample in samples):
        raise RuntimeError("the timer gave a time that is negative or not finite")
    fields["time"] = summarise(samples)
    return samples


def _time_on_device(
    case: Case, device: torch.device, depth: Depth, fields: dict[str, Any]
) -> list[float]:
    l2_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    rotation = fields["rotation"] = plan_rotation(case.bytes_moved, l2_bytes)
    torch.cuda.empty_cache()  # what checking and earlier cases left
    factories = repeating_factories(device)
    placements = allocate(lambda: case.arguments(next(factories)), rotation)
    if depth is Depth.TIME_ALONE:
        return device_times(case.kernel, placements, rotation.calls)

    def inspect(*graph: Any) -> None:
        fields["clocks"] = read_clocks(device)
        if problems := check_timed_calls(case, device, fields["outputs"], *graph):
            raise _Wrong(*problems)

    samples = device_times(case.kernel, placements, rotation.calls, inspect)
    fields["peers"] = {COPY: copy_floor(case.bytes_moved, rotation, device)}
    traced = trace_launches(case.kernel, placements[0], rotation.calls)
    fields["launches"], fields["work_digest"] = traced
    fields["host_us"], fields["add_host_us"] = host_costs(case.kernel, placements[0][0], device)
    if depth is Depth.WITH_PEERS:
        _time_peers(case, placements, rotation.calls, fields)
    torch.cuda.synchronize(device)  # so that a fault on the device is not laid at the next case
    return samples


def _time_peers(case: Case, placements: Placements, calls: int, fields: dict[str, Any]) -> None:
    eager = case.eager or case.reference
    compiled = compile_reference(eager, placements[0][0])
    peers, back_ends = fields["peers"], fields.setdefault("back_ends", {})
    for name, peer in {"eager": eager, "compile": compiled, **case.peers}.items():
        if callable(peer):
            peers[name] = summarise(device_times(peer, placements, calls))
        else:
            back_ends[name], peers[name] = fastest_back_end(name, peer, placements, calls)
