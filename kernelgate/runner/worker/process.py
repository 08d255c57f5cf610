"""A process that measures cases, and is replaced when one of them kills, hangs or poisons it."""

import functools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Self

import msgspec

from kernelgate.errors import CannotJudge, NeedsFreshProcess, NothingChosen
from kernelgate.project import PACKAGE, stable_name
from kernelgate.records.messages import Definition, Entry, Measurement, Peers, PeerTimes, Rig
from kernelgate.records.requests import Request
from kernelgate.records.schema import ALL_PEERS, COMPILED, Commit
from kernelgate.runner.commits.checkout import EXTENSIONS_VARIABLE, Checkout, checked_out
from kernelgate.runner.environments.environment import TODAYS, Wanted

_START_SECONDS = 600  # importing torch from a cold network disk takes minutes
_SERVE = sys.executable, "-Pum", "kernelgate.runner.worker.serve"
_EXIT_SECONDS = 10
_SHOWN_OUTPUT_BYTES = 4000
_MOST_FILLING_SECONDS = 120  # for a case, so that one that hangs is not waited for twice
# Helpers already take a core each, and Inductor would start as many processes again in each.
_HELPER_VARIABLES = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}


class _Lost(Exception):
    """The process ended, or was ended, without a reply."""


class _Process:
    def __init__(
        self, checkout: Checkout | None, variables: Mapping[str, str], launcher: Sequence[str]
    ) -> None:
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed with the process)
        self._shown = 0
        where: list[object] = []
        # It must find the modules that this process would, and this very kernelgate.
        search = [*(str(Path(entry).resolve()) for entry in sys.path), str(PACKAGE.parent)]
        if checkout:
            own = [str(checkout.environment.folder)] if checkout.environment.folder else []
            where, search = (
                [checkout.commit.id, checkout.repository, checkout.copy, *own],
                own + search,
            )
            variables = {EXTENSIONS_VARIABLE: str(checkout.extensions), **variables}
        with theirs:
            self._process = subprocess.Popen(
                [*launcher, *_SERVE, str(theirs.fileno()), *map(str, where)],
                cwd=checkout.project if checkout else None,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(search), **variables},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
            )

    def ask(self, action: str, arguments: tuple[object, ...], seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        with suppress(EOFError, OSError):
            self._connection.send((action, arguments))
            # A child that it forked can hold the socket open, so the process is watched too.
            while not self._connection.poll(0.5):
                if self._process.poll() is not None:
                    raise EOFError
                if time.monotonic() > deadline:
                    self._process.kill()
                    raise _Lost(f"gave no result in {seconds:g} s, and was stopped")
            return self._connection.recv()
        code = self._wait()
        raise _Lost(f"died: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}")

    def new_output(self) -> str:
        end = os.fstat(self._output.fileno()).st_size
        start, self._shown = max(self._shown, end - _SHOWN_OUTPUT_BYTES), end
        return os.pread(self._output.fileno(), end - start, start).decode(errors="replace")

    def close(self) -> None:
        self._connection.close()
        self._wait()
        self._output.close()

    def _wait(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        return self._process.wait()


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
        self._case_seconds, self._variables = case_seconds, variables
        self._start = functools.partial(_Process, checkout, variables, launcher)
        self._rig: Rig | None = None
        self._listed: set[Path] = set()
        self._process: _Process | None = self._start()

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
        if self._process is None and (obstacle := self._restart()):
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
        if self._process is None:  # the case's check may have crashed it
            self.reload()
        return list(self._ask_or_refuse("definitions_of", entry, in_packages))

    def packages_named_by(self, entry: Entry) -> dict[str, str]:
        return dict(self._ask_or_refuse("packages_named_by", entry))

    def measure(self, entry: Entry, request: Request) -> Measurement:
        if entry.own_id:
            own = self.measure(replace(entry, id=entry.own_id, own_id=""), request)
            return replace(own, result=msgspec.structs.replace(own.result, id=entry.id))
        on_gpu, self.output = self.rig.device.is_gpu, ""
        if self._process is None and (obstacle := self._restart()):
            return Measurement(entry.failed("crashed", obstacle))
        try:
            measurement: Measurement = self._ask("measure", (entry, request), self._case_seconds)
        except NeedsFreshProcess:
            self.stop()
            return self.measure(entry, request)
        except _Lost as lost:
            return Measurement(entry.failed("crashed", f"its process {lost}"))
        # After a fault on the device or in a capture, every later CUDA call may fail.
        if on_gpu and measurement.result.outcome == "crashed" and not measurement.is_skipped:
            self.stop()
        return measurement

    def time_peers(self, entry: Entry, which: Peers) -> PeerTimes:
        name = COMPILED if which is Peers.COMPILED else ALL_PEERS
        if self._process is None and (obstacle := self._restart()):
            return PeerTimes.failed(name, obstacle)
        try:
            found: PeerTimes = self._ask("time_peers", (entry, which), self._case_seconds)
        except NeedsFreshProcess:
            self.stop()
            return self.time_peers(entry, which)
        except _Lost as lost:
            return PeerTimes.failed(name, f"their process {lost}")
        if found.notes:  # a failed capture leaves the process unusable
            self.stop()
        return found

    def prepare_peer(self, entry: Entry) -> bool:
        """Prepare for `compile_peer`. That fails if, say, the card admits only one process."""
        with suppress(_Lost, CannotJudge):
            self.reload()  # which costs little once the cases are loaded
            self._ask("prepare_peer", (entry,), self._case_seconds)
            return True
        return False

    def compile_peer(self) -> PeerTimes:
        """Compile without the card or a new process. The result notes a process that is lost."""
        try:
            if self.is_running:
                self._ask("compile_peer", (), self._case_seconds)
        except _Lost as lost:
            return PeerTimes.failed(COMPILED, f"its process {lost}")
        return PeerTimes()

    def found_caches_empty(self) -> bool:
        """Whether its process has every kernel yet to compile, as on a first run."""
        return self.is_running and bool(self._ask_or_refuse("found_caches_empty"))

    def fill_caches(self, entry: Entry) -> None:
        try:
            self._ask("fill_caches", (entry,), min(self._case_seconds, _MOST_FILLING_SECONDS))
        except _Lost as lost:
            raise CannotJudge(f"the process that compiles {entry.id} {lost}") from lost

    def room_for_helpers(self, entries: Sequence[Entry]) -> int:
        """That the cores and the memory allow for these cases. 0 if its process has been lost."""
        largest = max((entry.known or entry).bytes_moved for entry in entries)
        with suppress(_Lost):
            if self.is_running:
                room: int = self._ask("room_for_helpers", (largest,), self._case_seconds)
                return min(room, len(os.sched_getaffinity(0)))
        return 0

    def helper(self) -> "Worker":
        """Another on the same card, for the same cases. `reload` makes it import them."""
        helper = Worker(self._case_seconds, self.checkout, {**self._variables, **_HELPER_VARIABLES})
        helper._listed, helper._rig = self._listed, self.rig
        return helper

    def _restart(self) -> str:
        """Why measuring cannot go on, if so. A card that has fallen off the bus is one way."""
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
        except _Lost as lost:
            raise CannotJudge(f"the process that loads the cases {lost}\n{self.output}") from lost

    def _ask(self, action: str, arguments: tuple[object, ...], seconds: float) -> Any:
        process = self._process = self._process or self._start()
        start = time.monotonic()
        try:
            reply, has_compiled = process.ask(action, arguments, seconds)
        except _Lost:
            self.output = process.new_output()
            self.stop()
            raise
        self.output = process.new_output()
        if has_compiled:
            self.seconds_compiling += time.monotonic() - start
        if isinstance(reply, CannotJudge):
            raise reply
        return reply

    def stop(self) -> None:
        """Its process. The next request starts another."""
        if self._process:
            self._process.close()
        self._process = None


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
