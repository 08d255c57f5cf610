"""Plain pytest-benchmark files, of any version, as runs."""

import hashlib
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from kernelgate.records.baseline_files import with_case_files
from kernelgate.records.files import AnyDocument, naming_damage, parse_document, read_text
from kernelgate.records.schema import (
    HOST_ARCH,
    Baseline,
    BuildBaseline,
    CaseResult,
    Commit,
    Device,
    Run,
    Selection,
    Timing,
)
from kernelgate.records.store import new_run_id

MAX_GIVEN_BYTES = 256 * 2**20  # --benchmark-json keeps every round: some 5 million of them

_Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class _Stats(Struct):
    median: _Seconds
    iqr: _Seconds
    min: _Seconds
    rounds: int


class _Options(Struct):
    timer: str = ""


class _Benchmark(Struct):
    fullname: str
    stats: _Stats
    options: _Options = field(default_factory=_Options)


class _Cpu(Struct):
    brand_raw: str = ""
    brand: str = ""  # its name before py-cpuinfo 6


class _Machine(Struct):
    machine: str = ""
    python_version: str = ""
    cpu: _Cpu = field(default_factory=_Cpu)


class _Commit(Struct):
    id: str = ""
    time: datetime | None = None
    dirty: bool = False


class _Count(Struct):
    count: int | None = None


class _Host(Struct):
    """Apart from `_Machine`, whose fields a run's id is made of."""

    node: str = ""
    system: str = ""
    python_implementation: str = ""
    cpu: _Count = field(default_factory=_Count)


class _File(Struct):
    benchmarks: list[_Benchmark]
    measured_at: datetime = field(name="datetime")
    version: str = ""
    machine_info: _Machine = field(default_factory=_Machine)
    commit_info: _Commit = field(default_factory=_Commit)


def read_given(path: Path) -> AnyDocument:
    """A file that a user names: one of ours, or one of pytest-benchmark's."""
    text = read_text(path, MAX_GIVEN_BYTES)
    with naming_damage(path, text):
        # Not msgspec, which refuses the NaN and Infinity that a test's parameters can be.
        content = json.loads(text)
        if isinstance(content, dict) and "benchmarks" in content and "kind" not in content:
            return _as_run(content)
    document = parse_document(text, path)
    if isinstance(document, Baseline):
        return with_case_files(document, path)
    return with_case_files(document, path) if isinstance(document, BuildBaseline) else document


def _as_run(content: dict[str, Any]) -> Run:
    file = msgspec.convert(content, _File)
    machine, measured_at = file.machine_info, _in_utc(file.measured_at)
    host = msgspec.convert(content.get("machine_info", {}), _Host)
    commit = None
    if re.fullmatch("[0-9a-f]{40,64}", file.commit_info.id):  # it can be "unversioned"
        date = _in_utc(file.commit_info.time or measured_at)
        commit = Commit(
            id=file.commit_info.id, subject="", date=date, depth=0, dirty=file.commit_info.dirty
        )
    is_cpu_time = any("process_time" in entry.options.timer for entry in file.benchmarks)
    # From the figures, so that importing a file twice stores it once.
    suffix = hashlib.sha256(msgspec.json.encode(file)).hexdigest()[:8]
    return Run(
        id=new_run_id(measured_at, commit, suffix),
        measured_at=measured_at,
        commit=commit,
        device=Device(
            arch=HOST_ARCH, name=machine.cpu.brand_raw or machine.cpu.brand or machine.machine
        ),
        card_id=host.node and hashlib.sha256(host.node.encode()).hexdigest()[:8],
        versions={
            "python": machine.python_version,
            "implementation": host.python_implementation,
            "system": host.system,
            "architecture": machine.machine,
            "cpus": f"{host.cpu.count} CPUs" if host.cpu.count else "",
            "pytest-benchmark": file.version,
        },
        method=f"pytest-benchmark-{'cpu-time' if is_cpu_time else 'wall-clock'}/1",
        selection=Selection(path="."),
        cases=[_as_result(entry) for entry in file.benchmarks],
    )


def _as_result(entry: _Benchmark) -> CaseResult:
    median, iqr, least = (
        float(f"{seconds * 1e6:.7g}")
        for seconds in (entry.stats.median, entry.stats.iqr, entry.stats.min)
    )
    return CaseResult(
        id=entry.fullname,
        file=entry.fullname.partition("::")[0].lstrip("/"),
        outcome="ok",
        bytes_moved=0,
        time=Timing(median_us=median, iqr_us=iqr, min_us=least, rounds=entry.stats.rounds),
    )


def _in_utc(moment: datetime) -> datetime:
    """Add the time zone. Before version 5, pytest-benchmark wrote UTC without saying so."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
