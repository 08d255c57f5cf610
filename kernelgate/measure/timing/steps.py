"""The steps of timing one case, which a request names."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from kernelgate.measure.cases.arguments import Arguments, make_arguments
from kernelgate.measure.cases.calls import bind, declared_as, restoring
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.tensors import TensorFactory
from kernelgate.measure.correctness.later_calls import check_timed_calls
from kernelgate.measure.environment import read_clocks
from kernelgate.measure.findings import Findings, Wrong
from kernelgate.measure.identity.launches import captured_work, traced_work
from kernelgate.measure.identity.naming import add_packages
from kernelgate.measure.identity.own_source import own_source_digest
from kernelgate.measure.timing.costs import host_cost, host_times, peak_bytes
from kernelgate.measure.timing.graph import Placements, summarise
from kernelgate.measure.timing.methods import Stopwatch, waits_for_device
from kernelgate.measure.timing.peers import copy_floor, matmul_tflop_per_s
from kernelgate.measure.timing.power_cap import is_capped_for_now, rest_while_capped
from kernelgate.measure.timing.shared_card import is_card_shared
from kernelgate.measure.timing.trace import require_untraced_process
from kernelgate.records.methods import ON_A_GPU, PACED, REPLAYED, TRACED, is_compute_bound
from kernelgate.records.requests import Request, TrialStep
from kernelgate.records.schema import COPY

_INTERPRETER_ROUNDS = 2  # the fewest that have quartiles; these times are never gated


def time_into(
    findings: Findings, case: Case, device: torch.device, request: Request, method: str
) -> None:
    """Time by `method` if that can be done. Without one, choose the method that suits the case."""
    trial = TimeTrial(findings, case, device, request, method)
    if device.type == "cuda":
        trial.run_steps()
    else:
        trial.keep(host_times(trial.kernel, trial.one_set(), _INTERPRETER_ROUNDS))


class TimeTrial:
    def __init__(
        self, findings: Findings, case: Case, device: torch.device, request: Request, method: str
    ) -> None:
        self.kernel = restoring(case.kernel, case.overwrites)
        self._findings, self._case, self._device, self._request = findings, case, device, request
        self._is_new = method not in ON_A_GPU
        self._method = REPLAYED if self._is_new else method
        self._placements: Placements = []

    def run_steps(self) -> None:
        actions: dict[TrialStep, Callable[[], None]] = {
            TrialStep.PROBE: self._probe,
            TrialStep.TIME: self._time,
            TrialStep.TIME_AND_CHECK: self._time,
            TrialStep.TIME_ELSEWHERE: self._time_elsewhere,
            TrialStep.COPY_FLOOR: self._time_a_copy,
            TrialStep.PACE: self._pace,
            TrialStep.LAUNCHES: self._describe_work,
            TrialStep.COSTS: self._measure_costs,
            TrialStep.PROFILE: self._call_for_profiler,
        }
        for step in self._request.steps:
            if step is not TrialStep.CHECK:
                actions[step]()
        torch.cuda.synchronize(self._device)  # so that a fault there is not laid at the next case

    def one_set(self) -> Arguments:
        return make_arguments(self._case, TensorFactory(self._device, guarded=False))

    def keep(self, samples: list[float]) -> None:
        if not all(0 <= sample < math.inf for sample in samples):
            raise RuntimeError("the timer gave a time that is negative or not finite")
        self._findings.samples = samples
        self._findings.add(time=summarise(samples))

    @property
    def _stopwatch(self) -> Stopwatch:
        bytes_moved = self._findings.result.bytes_moved
        return Stopwatch.of(self._method, bytes_moved, self._device, self._request.is_brief)

    def _probe(self) -> None:
        if self._method != TRACED and waits_for_device(self.kernel, self.one_set()):
            self._method = TRACED

    def _time(self) -> None:
        self._note_method()
        self._placements = []  # so that two are never held at once
        self._placements = self._stopwatch.place(self._case, self._device)
        for is_last_try in (False, True):  # the cap can set in after the work that caused it
            rest_while_capped(self._device)
            inspect = functools.partial(self._inspect, is_last_try)
            self.keep(self._stopwatch.samples(self.kernel, self._placements, inspect))
            if not is_capped_for_now(self._findings.result.clocks):
                break

    def _time_elsewhere(self) -> None:
        self._note_method()
        self.keep(self._stopwatch.samples_elsewhere(self.kernel, self._case, self._device))

    def _note_method(self) -> None:
        if self._method != TRACED:
            require_untraced_process()
        named = "" if self._method == REPLAYED else self._method
        self._findings.add(method=named, rotation=self._stopwatch.rotation)

    def _inspect(self, is_last_try: bool, *timed: Any) -> None:
        self._findings.add(clocks=read_clocks(self._device))
        # The check leaves other values in the tensors, so it waits for the timing that counts.
        is_timed_again = not is_last_try and is_capped_for_now(self._findings.result.clocks)
        if is_timed_again or TrialStep.TIME_AND_CHECK not in self._request.steps:
            return
        self._findings.add(shared_card=self._method != TRACED and is_card_shared(self._device))
        result = self._findings.result
        # Each call in a graph draws other random numbers, which no reference can follow.
        if self._case.reference is None or result.random:
            return
        if problems := check_timed_calls(self._case, self._device, result.outputs, *timed):
            raise Wrong(*problems)

    def _time_a_copy(self) -> None:
        if bytes_moved := self._findings.result.bytes_moved:
            self._findings.add(peers={COPY: copy_floor(bytes_moved, self._stopwatch, self._device)})

    def _pace(self) -> None:
        if self._findings.result.flops:
            self._findings.add(matmul_tflop_per_s=matmul_tflop_per_s(self._device))
        if not (self._is_new and self._method == REPLAYED):
            return
        if TrialStep.COPY_FLOOR not in self._request.steps:
            self._time_a_copy()
        if is_compute_bound(self._findings.result):
            self._method = PACED
            self._time()
            self._time_a_copy()

    def _describe_work(self) -> None:
        sets = self._placements[0]
        if self._method == TRACED:
            work = traced_work(self.kernel, sets[0])
        else:
            work = captured_work(self.kernel, sets, self._stopwatch.rotation.calls)
        self._findings.add(launches=work.launches, work_digest=work.digest)
        if not work.digest:
            own = own_source_digest(declared_as(self.kernel))
            source = own or self._findings.result.source_digest
            self._findings.add(native_digest=work.native_digest(source))
            add_packages(self._findings, work.libraries)

    def _measure_costs(self) -> None:
        self._findings.wait()  # another thread would slow the host
        arguments = self._placements[0][0]
        self._findings.add(peak_bytes=peak_bytes(self.kernel, arguments, self._device))
        if not (self._method == TRACED and waits_for_device(self.kernel, arguments)):
            host_us, add_host_us = host_cost(self.kernel, arguments, self._device)
            self._findings.add(host_us=host_us, add_host_us=add_host_us)

    def _call_for_profiler(self) -> None:
        arguments = self.one_set()
        bind(self.kernel, arguments)()  # which may compile and tune
        call = bind(self.kernel, arguments)
        with torch.cuda.profiler.profile():
            call()
            torch.cuda.synchronize(self._device)
