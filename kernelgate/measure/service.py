"""The cases and the device of one worker process, and what it can be asked to do with them."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from msgspec import structs

from kernelgate.file_kinds import holds_tests
from kernelgate.measure import environment
from kernelgate.measure.adapters.project_tests import ProjectTests
from kernelgate.measure.cache_filling import fill_caches
from kernelgate.measure.cases.bytes_moved import declared_bytes
from kernelgate.measure.cases.calls import declared_as
from kernelgate.measure.cases.case import Case
from kernelgate.measure.cases.discovery import load_suite
from kernelgate.measure.identity.definitions import definitions_of
from kernelgate.measure.identity.own_source import walk_from
from kernelgate.measure.identity.packages import packages_of
from kernelgate.measure.identity.source_files import source_digest
from kernelgate.measure.identity.stale_copies import refuse_stale_copies
from kernelgate.measure.internals import CompilationCounter, make_cache_keys_steady
from kernelgate.measure.offline.absent_card import standing_in_while_interpreting
from kernelgate.measure.process_count import room_for_processes
from kernelgate.measure.timing import turns
from kernelgate.measure.timing.tuners import Tuners
from kernelgate.pytest_items import takes_plain_tests
from kernelgate.records.messages import (
    Definition,
    Entry,
    Measurement,
    Peers,
    PeerTimes,
    Rig,
    ScriptEnd,
    TimedCall,
)
from kernelgate.records.methods import INTERPRETED, REPLAYED, TRACED
from kernelgate.records.requests import Request

if TYPE_CHECKING:
    from kernelgate.measure.adapters.plain_trial import PlainTrials
    from kernelgate.measure.adapters.scripts.running import RunningScript


class Service:
    def __init__(self) -> None:
        self._device = environment.choose_device()
        from triton import knobs

        # Inductor would move the cache at its first peer, and later cases would compile anew.
        os.environ.setdefault("TRITON_CACHE_DIR", knobs.cache.dir)
        is_empty = not any(Path(knobs.cache.dir).glob("*"))
        self._found_caches_empty = is_empty and self._device.type == "cuda"
        self._patches = ExitStack()
        if self._device.type == "cpu":
            self._patches.enter_context(
                standing_in_while_interpreting(is_available=takes_plain_tests())
            )
        make_cache_keys_steady()
        self._tuners = Tuners(self._device)
        self._patches.enter_context(self._tuners.installed())
        self.compilations = CompilationCounter()
        self._suites: dict[Path, dict[Path, list[Case]]] = {}
        self._files: dict[Path, list[Case]] = {}
        self._tests = ProjectTests(self._device)
        self._script: RunningScript | None = None

    def close(self) -> None:
        self._tests.close()

    def found_caches_empty(self) -> bool:
        return self._found_caches_empty

    def describe_rig(self) -> Rig:
        environment.refuse_unusable_card()
        device = environment.describe_device(self._device)
        return Rig(
            device=device,
            card_id=environment.card_id(self._device),
            versions=environment.software_versions(self._device),
            method=REPLAYED if device.is_gpu else INTERPRETED,
        )

    def list_cases(self, path: Path) -> list[Entry]:
        if holds_tests(path):
            entries = self._tests.entries_in(path)
            refuse_stale_copies(path)
            return entries
        if path not in self._suites:  # once, since importing again would compile again
            self._suites[path] = load_suite(path).files
            self._files |= self._suites[path]
        refuse_stale_copies(path)
        return [
            Entry(case.id, source, "", declared_bytes(case), tuple(case.groups), case.interpretable)
            for source, cases in self._suites[path].items()
            for case in cases
        ]

    def source_digests(self) -> dict[str, str]:
        """Give the digest of each case that has been listed, by id."""
        cases = [case for cases in self._files.values() for case in cases]
        functions = self._tests.functions() | {one.id: declared_as(one.kernel) for one in cases}
        return {name: source_digest(function) for name, function in functions.items()}

    def definitions_of(self, entry: Entry, in_packages: Collection[str]) -> list[Definition]:
        return [x for one in self._functions_of(entry) for x in definitions_of(one, in_packages)]

    def packages_named_by(self, entry: Entry) -> dict[str, str]:
        """Give the version of each package that its functions reach by name, without a call."""
        files = [file for one in self._functions_of(entry) for file in walk_from(one).files]
        return {name: package.version for name, package in packages_of(files).items()}

    def measure(self, entry: Entry, request: Request) -> Measurement:
        with self._tuners.following(entry.tunings) as chosen:
            measurement = self._measure(entry, request)
        if not request.times and measurement.result.outcome != "crashed":
            # Another process may be checking too, and a reference can take many gigabytes.
            torch.cuda.empty_cache()
        # A kernel may import more when it is called.
        refuse_stale_copies(self._script.file if self._script else entry.source)
        tunings = tuple(dict.fromkeys([*measurement.result.tunings, *chosen]))
        return replace(measurement, result=structs.replace(measurement.result, tunings=tunings))

    def _measure(self, entry: Entry, request: Request) -> Measurement:
        # Only now, since they define Triton kernels and the interpreter must be chosen before that.
        from kernelgate.measure.adapters.pytest_trial import measure_test
        from kernelgate.measure.trial import measure

        if request.times:
            environment.require_timing(self._device)
        if self._script:
            return self._script.measure(entry, request)
        if entry.id in self._tests and entry.is_plain_test:
            return self._plain_trials.measure(entry, request)
        if entry.id in self._tests:
            return measure_test(entry, self._tests.session_of(entry.id), self._device, request)
        if case := self._case_of(entry):
            return measure(case, entry, self._device, request)
        return Measurement(entry.failed("crashed", "its file no longer declares it"))

    def advance_script(self, file: Path, arguments: Sequence[str]) -> TimedCall | ScriptEnd:
        """Run the script up to its next timed call, which `measure` then takes."""
        from kernelgate.measure.adapters.scripts.running import RunningScript

        self._script = self._script or RunningScript(file, arguments, self._device)
        reached = self._script.advance()
        refuse_stale_copies(file)
        return reached

    def import_compiler(self) -> None:
        if self._device.type == "cuda":
            import_module("torch._inductor.compile_fx")
            torch.compiler.reset()  # which imports more

    def time_peers(self, entry: Entry, which: Peers, folder: Path | None) -> PeerTimes:
        from kernelgate.measure.timing.methods import Stopwatch
        from kernelgate.measure.timing.peers import time_peers
        from kernelgate.measure.timing.trace import require_untraced_process

        case, result = self._case_of(entry), entry.known
        if self._device.type != "cuda" or case is None or result is None:
            return PeerTimes()
        if entry.method != TRACED:
            require_untraced_process()
        if folder:
            turns.join(folder)
        stopwatch = Stopwatch.of(entry.method, result.bytes_moved, self._device)
        found = time_peers(case, stopwatch, self._device, which)
        torch.cuda.empty_cache()  # for the other processes
        if not found.notes:  # or else the process is ended, which uses the card too
            turns.leave()
        return found

    def room_for_helpers(self, case_bytes: int, with_references: bool) -> int:
        # A reference holds far more than a kernel does, above all in float64.
        return room_for_processes(self._device, 2 * case_bytes if with_references else case_bytes)

    def fill_caches(self, entry: Entry) -> None:
        if case := self._case_of(entry):
            fill_caches(case, self._device)
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)  # after a fault on the device, this ends a helper
            torch.cuda.empty_cache()

    @cached_property
    def _plain_trials(self) -> "PlainTrials":
        from kernelgate.measure.adapters.plain_trial import PlainTrials

        return PlainTrials(self._tests, self._tuners, self._device)

    def _functions_of(self, entry: Entry) -> list[Callable[..., object]]:
        """Give its kernel and its reference as they were declared, or else the test."""
        if self._script and self._script.question:
            return [self._script.question.function]
        case = self._case_of(entry)
        functions = (
            [case.kernel, case.reference] if case else [self._tests.functions().get(entry.id)]
        )
        return [declared_as(one) for one in functions if one is not None]

    def _case_of(self, entry: Entry) -> Case | None:
        return next((one for one in self._files.get(entry.source, ()) if one.id == entry.id), None)
