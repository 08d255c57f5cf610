"""Running a plain test once: the error of each comparison that it makes, and its kernels' time."""

import functools
import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from msgspec import structs

from kernelgate.errors import NeedsFreshProcess
from kernelgate.measure import environment, internals
from kernelgate.measure.adapters.project_tests import ProjectTests
from kernelgate.measure.adapters.relaunching import Recording
from kernelgate.measure.findings import attempt
from kernelgate.measure.identity.autotuning import noting_configurations
from kernelgate.measure.identity.definitions import source_files_of
from kernelgate.measure.identity.own_source import walk_from
from kernelgate.measure.identity.packages import packages_of
from kernelgate.measure.identity.source_files import source_digest
from kernelgate.measure.timing.steps import time_into
from kernelgate.measure.timing.tuners import Tuners
from kernelgate.ownership import is_framework
from kernelgate.records.messages import Entry, Measurement
from kernelgate.records.methods import TRACED, UNTIMED
from kernelgate.records.requests import Request, TrialStep


class PlainTrials:
    """Keeps the latest test's launches, so that timing it again does not run it again."""

    def __init__(self, tests: ProjectTests, tuners: Tuners, device: torch.device) -> None:
        self._tests, self._tuners, self._device = tests, tuners, device
        self._latest, self._recording = "", Recording(device)
        self._passed: set[str] = set()

    def measure(self, entry: Entry, request: Request) -> Measurement:
        if request.checks or self._latest != entry.id:
            checked = self._run(entry)
            if checked.result.outcome == "ok":
                self._passed.add(entry.id)
            elif entry.id in self._passed:
                raise NeedsFreshProcess("a test may be able to run only once in a process")
            is_timed = checked.result.outcome == "ok" and checked.result.method != UNTIMED
            self._latest = entry.id if is_timed else ""
            if not (is_timed and request.times):
                return checked
            entry = replace(entry, known=checked.result)
        test = self._tests.session_of(entry.id).items[entry.id].function
        # The memory and the host's time of a launch alone say nothing of its caller's.
        timing = replace(request, steps=tuple(x for x in request.steps if x is not TrialStep.COSTS))
        case = self._recording.as_case(test)
        return attempt(entry, lambda found: time_into(found, case, self._device, timing, TRACED))

    def _run(self, entry: Entry) -> Measurement:
        session, configurations = self._tests.session_of(entry.id), dict[str, str]()
        self._recording = recording = Recording(self._device)
        if not environment.describe_device(self._device).is_gpu:
            recording.give_up("there is no GPU")
        with (
            self._watching_launches(recording) as kernels,
            noting_configurations(configurations),
            self._tests.comparisons_of(entry.id).recorded() as outputs,
        ):
            ending = session.run(entry.id)
        failure = ending.failure(entry)
        if failure and failure.is_skipped:
            return failure
        if not kernels:
            early = f"before any launch of a Triton kernel, {ending.message}" if failure else ""
            return entry.skipped(early or "it launches no Triton kernel")
        if failure:
            print(ending.printed, end="", file=sys.stderr)
        if not recording:
            recording.give_up("its kernels only compile, or run in a graph")
        test = session.items[entry.id].function
        # The kernels too, since a test may choose one by a parameter, or through a registry.
        reached = walk_from(functools.partial(test, *kernels))
        layouts = [(one.dtype, one.elements) for one in outputs.values()]
        result = structs.replace(
            failure.result if failure else entry.result_so_far(),
            method=UNTIMED if recording.obstacle else TRACED,
            why_untimed=recording.obstacle,
            relaunches=len(recording),
            outputs=outputs,
            unchecked=not outputs,
            input_digest=hashlib.sha256(repr(layouts).encode()).hexdigest()[:16],
            configurations=configurations,
            source_digest=source_digest(test),
            own_source_digest=reached.digest,
            source_files=source_files_of(reached),
            packages=packages_of(reached.files),
        )
        return Measurement(result)

    @contextmanager
    def _watching_launches(self, recording: Recording) -> Iterator[dict[Any, None]]:
        """Note the function of each kernel whose launch is tried, since it may fail to compile."""
        kernels: dict[Any, None] = {}

        def watch(run: Any, kernel: Any, /, *values: Any, **options: Any) -> Any:
            if is_framework(kernel.fn.__module__):  # PyTorch's own, as in a reference
                return run(kernel, *values, **options)
            kernels[kernel.fn] = None
            is_no_work = options.get("warmup") or environment.is_capturing(self._device)
            if is_no_work or self._tuners.is_choosing or recording.obstacle:
                return run(kernel, *values, **options)
            return recording.launch(run, kernel, *values, **options)

        def watch_the_clock(read: Any, *events: Any) -> Any:
            if not self._tuners.is_choosing:
                recording.give_up("it times the GPU, and so may launch more or less often")
            return read(*events)

        with (
            internals.wrapping_launches(watch),
            internals.wrapping_interpreted_launches(watch),
            internals.wrapping_the_device_clock(watch_the_clock),
            internals.with_a_launch_hook(),
        ):
            yield kernels
