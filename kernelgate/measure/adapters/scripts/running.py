"""A benchmark script that stops at each call that it times, so that the call can be measured."""

import ast
import contextvars
import os
import runpy
import sys
import traceback
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from greenlet import getcurrent, greenlet

from kernelgate.measure import internals
from kernelgate.measure.adapters.benchmarked import Benchmarked
from kernelgate.measure.adapters.benchmarked_trial import measure_benchmarked
from kernelgate.measure.adapters.scripts.names import call_in_a_report
from kernelgate.measure.adapters.scripts.timers import Question, asked_of_torch, asked_of_triton
from kernelgate.measure.cases.arguments import seed_generators
from kernelgate.measure.cases.discovery import USER_CODE_FAILURES
from kernelgate.measure.identity.source_files import source_digest
from kernelgate.measure.tracebacks import short_traceback
from kernelgate.ownership import is_framework
from kernelgate.project import project_root
from kernelgate.records.messages import Entry, Measurement, ScriptEnd, TimedCall
from kernelgate.records.requests import Request


class RunningScript:
    """It needs a process of its own, whose settings it may change.

    It runs in a greenlet, since the profiler and many scripts need the main thread. Its calls are
    measured in that thread too, and so under its autocast, its stream and its gradient mode.
    """

    def __init__(self, file: Path, arguments: Sequence[str], device: torch.device) -> None:
        self.question: Question | None = None  # at which it stands
        self.file, self._arguments, self._device = file, arguments, device
        self._greenlet = greenlet(self._run)
        self._point: TimedCall | None = None  # of `perf_report`
        self._seen: Counter[str] = Counter()
        self._seconds: list[float] = []
        self._digest, self._has_raised = "", False
        self._context = contextvars.Context()  # a greenlet has its own, with Triton's allocator

    def advance(self) -> TimedCall | ScriptEnd:
        self._greenlet.parent, self._has_raised = getcurrent(), False
        found: TimedCall | ScriptEnd = self._greenlet.switch()
        has_failed = isinstance(found, ScriptEnd) and found.failure
        return replace(found, has_survived=self._has_raised and not has_failed)

    def measure(self, entry: Entry, request: Request) -> Measurement:
        assert self.question
        call = Benchmarked(self.question.function, (), {}, self.question.before_each, None, None)
        measured = self._context.run(
            measure_benchmarked, entry, call, self._digest, self._device, request
        )
        self._seconds = measured.samples
        return measured

    def _run(self) -> ScriptEnd:
        os.chdir(project_root())
        os.environ.setdefault("MPLBACKEND", "Agg")  # a window would wait for somebody to close it
        sys.argv[1:] = self._arguments
        seed_generators(self._device, 0)
        with (
            internals.wrapping_triton_timers(partial(self._time, asked_of_triton)),
            internals.wrapping_torch_timers(partial(self._time, asked_of_torch)),
            internals.wrapping_perf_reports(self._at_a_point),
        ):
            try:
                _run_as_main(self.file)
            except SystemExit as end:
                return ScriptEnd(f"the script exited with {end.code!r}" if end.code else "")
            except USER_CODE_FAILURES as error:
                print(short_traceback(error), end="", file=sys.stderr)
                return ScriptEnd(f"the script failed: {traceback.format_exception_only(error)[-1]}")
        return ScriptEnd()

    def _at_a_point(self, report: Any, benchmark: Any, given: dict[str, Any]) -> Any:
        self._point = call_in_a_report(report, benchmark, given)
        try:
            return report.fn(**given)
        finally:
            self._point = None

    def _time(self, read: Callable[..., Any], timer: Any, /, *values: Any, **named: Any) -> Any:
        caller = sys._getframe(2).f_globals.get("__name__", "")
        # Autotuners and compilers use these timers too.
        if self.question or is_framework(caller) or not (asked := read(timer, *values, **named)):
            return timer(*values, **named)
        self._digest = self._digest or source_digest(sys.modules["__main__"])
        call = self._numbered(self._point or TimedCall(name=asked.name))
        self.question, self._seconds, self._context = asked, [], contextvars.copy_context()
        try:
            assert self._greenlet.parent is not None
            self._greenlet.parent.switch(replace(call, source_digest=self._digest))
            # Its own timer answers for a call that was not measured, or raises what went wrong.
            return asked.answer(self._seconds) if any(self._seconds) else timer(*values, **named)
        except Exception:
            self._has_raised = True
            raise
        finally:
            self.question = None
            # What it draws next must not depend on how often this call has been made.
            seed_generators(self._device, zlib.crc32(call.name.encode(errors="replace")))

    def _numbered(self, call: TimedCall) -> TimedCall:
        self._seen[call.name] += 1
        number = self._seen[call.name]
        return replace(call, name=f"{call.name} #{number}", number=number) if number > 1 else call


def _run_as_main(file: Path) -> None:
    """Run it as `python FILE` does, or as `python -m` does if its imports need that."""
    nodes = ast.walk(ast.parse(file.read_bytes(), file))
    is_module = any(isinstance(node, ast.ImportFrom) and node.level for node in nodes)
    if is_module and file.is_relative_to(root := project_root()):
        sys.path.insert(0, str(root))
        name = ".".join(file.relative_to(root).with_suffix("").parts)
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(file.parent))
        runpy.run_path(str(file), run_name="__main__")
