"""A process that measures cases, and is replaced when one of them kills, hangs or poisons it."""

import functools
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec

from kernelgate.errors import CannotJudge, NeedsFreshProcess, NothingChosen
from kernelgate.project import stable_name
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
from kernelgate.records.requests import Request
from kernelgate.records.schema import ALL_PEERS, COMPILED, Commit
from kernelgate.records.scripts import arguments_of, file_of, id_in, script_of
from kernelgate.runner.commits.checkout import Checkout, checked_out
from kernelgate.runner.environments.environment import TODAYS, Wanted
from kernelgate.runner.worker.connection import Connection, Lost

_START_SECONDS = 600  # importing torch from a cold network disk takes minutes
_SHOWN_OUTPUT_BYTES, _SHOWN_SCRIPT_BYTES = 4000, 2**20
_MOST_FILLING_SECONDS = 120  # for a case, so that one that hangs is not waited for twice
# Helpers already take a core each, and Inductor would start as many processes again in each.
_HELPER_VARIABLES = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}


class Worker:
    """Measures the work tree or a checkout. It starts at once, so several can start together."""

    def __init__(
        self,
        case_seconds: float,
        checkout: Checkout | None = None,
        variables: Mapping[str, str] = {},
        launcher: Sequence[str] = (),  # a command to run the process under
    ) -> None:
        self.checkout = checkout
        self.output = ""  # what the last case printed
        self.seconds_compiling = 0.0  # of the requests in which something was compiled
        self.script_cases: dict[str, list[Entry]] = {}  # of the scripts that it has run to the end
        self._script = ""  # that its process runs, which then does nothing else
        self._reached: list[str] = []  # the ids of that script's calls so far
        self._case_seconds, self._variables = case_seconds, variables
        self._start = functools.partial(Connection, checkout, variables, launcher)
        self._rig: Rig | None = None
        self._listed: set[Path] = set()
        self._process: Connection | None = self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    @property
    def rig(self) -> Rig:
        if self._rig is None:
            self._rig = self._ask_or_refuse("describe_rig")
        return self._rig

    @property
    def is_running(self) -> bool:
        return self._process is not None

    @property
    def commit(self) -> Commit | None:
        return self.checkout.commit if self.checkout else None

    def list_cases(self, path: Path) -> list[Entry]:
        """`path` is the work tree's, even for a checkout."""
        checkout = self.checkout
        if checkout and not checkout.inside(path).exists():
            raise NothingChosen(f"{checkout.label} has no {stable_name(path)}")
        if obstacle := self._resume():
            raise CannotJudge(obstacle)
        theirs = checkout.inside(path) if checkout else path
        entries = self._ask_or_refuse("list_cases", theirs)
        self._listed.add(theirs)
        in_work_tree = checkout.outside if checkout else Path
        files = {x: stable_name(in_work_tree(x)) for x in {entry.source for entry in entries}}
        return [replace(entry, file=files[entry.source]) for entry in entries]

    def replace_process(self) -> None:
        """The new one starts at once. Call `reload` before asking it for anything."""
        self.stop()
        self._process = self._start()

    def reload(self) -> None:
        if obstacle := self._restart():
            raise CannotJudge(obstacle)

    def source_digests(self) -> dict[str, str]:
        """Give the digest of each case that has been listed, by id."""
        return dict(self._ask_or_refuse("source_digests"))

    def definitions_of(self, entry: Entry, in_packages: Collection[str]) -> list[Definition]:
        # The case's check may have crashed the process.
        if obstacle := self._turn_to(entry):
            raise CannotJudge(obstacle)
        return list(self._ask_or_refuse("definitions_of", entry, in_packages))

    def packages_named_by(self, entry: Entry) -> dict[str, str]:
        return dict(self._ask_or_refuse("packages_named_by", entry))

    def measure(self, entry: Entry, request: Request) -> Measurement:
        if entry.own_id:
            own = self.measure(replace(entry, id=entry.own_id, own_id=""), request)
            return replace(own, result=msgspec.structs.replace(own.result, id=entry.id))
        on_gpu, self.output = self.rig.device.is_gpu, ""
        if entry.measured and entry.measured.result.outcome != "ok":
            return entry.measured
        if obstacle := self._turn_to(entry):
            return Measurement(entry.failed("crashed", obstacle))
        try:
            measurement: Measurement = self._ask("measure", (entry, request), self._case_seconds)
        except NeedsFreshProcess:
            self.stop()
            return self.measure(entry, request)
        except Lost as lost:
            return Measurement(entry.failed("crashed", f"its process {lost}"))
        # After a fault on the device or in a capture, every later CUDA call may fail.
        has_crashed = measurement.result.outcome == "crashed" and not measurement.is_skipped
        if on_gpu and has_crashed and not self._script:  # which may handle the error, and go on
            self.stop()
        return measurement

    def start_script(self, script: str) -> None:
        if self._listed or self._script:
            self.stop()
        self._script = script

    def advance_script(self) -> TimedCall | ScriptEnd:
        """Run it up to its next timed call, which can then be measured."""
        if not (script := self._script):
            return ScriptEnd("its process was lost")
        file = self.checkout.inside(file_of(script)) if self.checkout else file_of(script)
        try:
            reached: TimedCall | ScriptEnd = self._ask(
                "advance_script", (file, arguments_of(script)), self._case_seconds
            )
        except Lost as lost:
            return ScriptEnd(f"its process {lost}")
        if isinstance(reached, TimedCall):
            self._reached.append(id_in(script, reached.name))
        return reached

    def time_peers(self, entry: Entry, which: Peers, turns: Path | None = None) -> PeerTimes:
        """`turns` is the folder of the lock by which it shares the card with other processes."""
        name = COMPILED if which is Peers.COMPILED else ALL_PEERS
        if obstacle := self._resume():
            return PeerTimes.failed(name, obstacle)
        try:
            found: PeerTimes = self._ask("time_peers", (entry, which, turns), self._case_seconds)
        except NeedsFreshProcess:
            self.stop()
            return self.time_peers(entry, which, turns)
        except Lost as lost:
            return PeerTimes.failed(name, f"their process {lost}")
        except CannotJudge:
            self.stop()  # or it could keep its turn for ever
            raise
        if found.notes:  # a failed capture leaves the process unusable
            self.stop()
        return found

    def import_compiler(self) -> None:
        """Import `torch.compile`, which takes seconds and no card."""
        self._ask_or_refuse("import_compiler")

    def found_caches_empty(self) -> bool:
        """Whether its process has every kernel yet to compile, as on a first run."""
        return self.is_running and bool(self._ask_or_refuse("found_caches_empty"))

    def fill_caches(self, entry: Entry) -> None:
        try:
            self._ask("fill_caches", (entry,), min(self._case_seconds, _MOST_FILLING_SECONDS))
        except Lost as lost:
            raise CannotJudge(f"the process that compiles {entry.id} {lost}") from lost

    def room_for_helpers(self, entries: Sequence[Entry], *, with_references: bool = False) -> int:
        """That the cores and the memory allow for these cases. 0 if its process has been lost."""
        largest = max((entry.known or entry).bytes_moved for entry in entries)
        with suppress(Lost):
            if self.is_running:
                room: int = self._ask(
                    "room_for_helpers", (largest, with_references), self._case_seconds
                )
                return min(room, len(os.sched_getaffinity(0)))
        return 0

    def helper(self) -> "Worker":
        """Another on the same card, for the same cases. `reload` makes it import them."""
        helper = Worker(self._case_seconds, self.checkout, {**self._variables, **_HELPER_VARIABLES})
        helper._listed, helper._rig = self._listed, self.rig
        return helper

    def _turn_to(self, entry: Entry) -> str:
        """Bring a process to where it can measure the case. Say why not, if that fails."""
        if not (script := script_of(entry.id)):
            return self._resume()
        if script != self._script or entry.id in self._reached[:-1]:
            self.start_script(script)
        while self._reached[-1:] != [entry.id]:
            if isinstance(end := self.advance_script(), ScriptEnd):
                self.stop()
                return end.failure or "its script ended without timing it"
        return ""

    def _resume(self) -> str:
        return self._restart() if self._process is None or self._script else ""

    def _restart(self) -> str:
        """Why measuring cannot go on, if so. A card that has fallen off the bus is one way."""
        if self._script:
            self.stop()
        try:
            for path in self._listed:
                self._ask_or_refuse("list_cases", path)
            rig = self._ask_or_refuse("describe_rig")
        except CannotJudge as error:
            self.stop()
            return f"after an earlier crash, {error}"
        if rig != self.rig:
            self.stop()
            return f"after an earlier crash, the device is {rig.device.label}"
        return ""

    def _ask_or_refuse(self, action: str, *arguments: object) -> Any:
        try:
            return self._ask(action, arguments, _START_SECONDS)
        except Lost as lost:
            raise CannotJudge(f"the process that loads the cases {lost}\n{self.output}") from lost

    def _ask(self, action: str, arguments: tuple[object, ...], seconds: float) -> Any:
        process = self._process = self._process or self._start()
        start, shown = (
            time.monotonic(),
            _SHOWN_SCRIPT_BYTES if self._script else _SHOWN_OUTPUT_BYTES,
        )
        try:
            reply, has_compiled = process.ask(action, arguments, seconds)
        except Lost:
            self.output = process.new_output(shown)
            self.stop()
            raise
        self.output = process.new_output(shown)
        if has_compiled:
            self.seconds_compiling += time.monotonic() - start
        if isinstance(reply, CannotJudge):
            raise reply
        return reply

    def stop(self) -> None:
        """Its process. The next request starts another."""
        if self._process:
            self._process.close()
        self._process, self._script, self._reached = None, "", []


Side = tuple[Worker, Entry]


@contextmanager
def worker_at(
    repository: Path, commit: Commit, case_seconds: float, wanted: Wanted = TODAYS
) -> Iterator[Worker]:
    with (
        checked_out(repository, commit, wanted) as checkout,
        Worker(case_seconds, checkout) as worker,
    ):
        yield worker
