"""What passes between a command and its worker process."""

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from enum import Enum, auto
from pathlib import Path

from msgspec.structs import replace

from kernelgate.privacy import publishable
from kernelgate.project import stable_name
from kernelgate.records.methods import TRACED, in_full, method_of
from kernelgate.records.schema import (
    COMPILED,
    Baseline,
    CaseResult,
    Commit,
    CompiledKernel,
    Device,
    Outcome,
    Parameter,
    Run,
    Selection,
    Timing,
    Tuning,
)
from kernelgate.records.scripts import file_of, script_of
from kernelgate.records.store import new_run_id

_MAX_MESSAGE_CHARACTERS = 1000


@dataclass(frozen=True)
class Rig:
    """What a worker measures with: its card, its software and its timing method."""

    device: Device
    card_id: str
    versions: dict[str, str]
    method: str

    def make_run(
        self,
        at: datetime,
        commit: Commit | None,
        selection: Selection,
        measured: Sequence["Measurement"],
    ) -> Run:
        return Run(
            id=new_run_id(at, commit),
            measured_at=at,
            commit=commit,
            device=self.device,
            card_id=self.card_id,
            versions=self.versions,
            method=self.method,
            selection=selection,
            cases=[one.result for one in measured if not one.is_skipped],
            skipped={one.result.id: one.result.message for one in measured if one.is_skipped},
        )


@dataclass(frozen=True)
class Entry:
    """A case, as far as it can be known without torch."""

    id: str
    source: Path
    file: str  # its name in records
    bytes_moved: int  # 0 if it is counted when the case runs
    groups: tuple[str, ...]
    interpretable: bool
    _: KW_ONLY
    is_plain_test: bool = False
    method: str = ""  # to time it by, so that it can be compared with an earlier time
    tunings: tuple[Tuning, ...] = ()  # to follow, likewise; the first that fits a kernel counts
    known: CaseResult | None = None  # what earlier steps have found, for this one to add to
    measured: "Measurement | None" = None  # of a script's call, when the script was run to find it
    own_id: str = ""  # in its commit, if it is known by the id that it has moved to since

    @classmethod
    def of_a_script(cls, case_id: str) -> "Entry":
        file = file_of(script_of(case_id))
        return cls(case_id, file, stable_name(file), 0, (), interpretable=False, method=TRACED)

    @property
    def is_checked_in_turn(self) -> bool:
        """Whether its check leaves behind what its time is taken of, until the next case."""
        return self.is_plain_test or bool(script_of(self.id))

    def like(self, earlier: CaseResult, where: Rig | Run | Baseline) -> "Entry":
        """Give the case as it must be measured for its result to be compared with that one."""
        tunings = tuple(dict.fromkeys([*earlier.tunings, *self.tunings]))
        return dataclasses.replace(self, method=in_full(method_of(earlier, where)), tunings=tunings)

    def result_so_far(self) -> CaseResult:
        if self.known:
            return replace(self.known, id=self.id, file=self.file, outcome="ok", message="")
        return CaseResult(id=self.id, file=self.file, outcome="ok", bytes_moved=self.bytes_moved)

    def failed(self, outcome: Outcome, message: str) -> CaseResult:
        return CaseResult(
            id=self.id,
            file=self.file,
            outcome=outcome,
            message=storable(message),
            bytes_moved=self.bytes_moved,
        )

    def skipped(self, why: str) -> "Measurement":
        return Measurement(self.failed("crashed", f"skipped: {why}"), is_skipped=True)


@dataclass(frozen=True)
class Measurement:
    result: CaseResult
    samples: list[float] = field(default_factory=list)  # seconds
    is_skipped: bool = False  # a test; its result is a failure that says why


@dataclass(frozen=True, kw_only=True)
class TimedCall:
    """A call that a script has given to a timer."""

    name: str
    number: int = 1  # among those that would otherwise have its name
    source_digest: str = ""  # of the script
    has_survived: bool = False  # the error of the timed call before it
    # Under `perf_report`:
    plot: str = ""
    line: str = ""
    parameters: dict[str, Parameter] = field(default_factory=dict)

    @property
    def point(self) -> tuple[object, ...]:
        """What it shares with the other lines' calls that are its peers."""
        return self.plot, *self.parameters.items(), self.number


@dataclass(frozen=True)
class ScriptEnd:
    failure: str = ""
    has_survived: bool = False  # the error of its last timed call


class Peers(Enum):
    """A choice among a case's peers."""

    ALL = auto()
    COMPILED = auto()
    UNCOMPILED = auto()

    def include(self, name: str) -> bool:
        return self is Peers.ALL or (name == COMPILED) == (self is Peers.COMPILED)


@dataclass(frozen=True)
class PeerTimes:
    times: dict[str, Timing] = field(default_factory=dict)
    back_ends: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def failed(cls, peer: str, failure: str) -> "PeerTimes":
        found = cls()
        found.note(peer, failure)
        return found

    def note(self, peer: str, failure: str) -> None:
        self.notes[peer] = storable(failure.strip().partition("\n")[0])


def storable(message: str) -> str:
    # First, since the start of a secret that was cut would not be recognised.
    return publishable(message)[:_MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()


@dataclass(frozen=True)
class Definition:
    """A function, class or constant that a case reaches."""

    name: str
    file: str
    line: int
    package: str  # "" if it is the project's
    digest: str  # which comments and layout do not change
    lines: list[str]


@dataclass(frozen=True)
class Listing:
    """One launch's machine code."""

    kernel: CompiledKernel
    warps: int
    stages: int
    instructions: list[str]

    @property
    def label(self) -> str:
        return self.kernel.label


@dataclass(frozen=True)
class Profile:
    """One launch, as Nsight Compute saw it."""

    label: str
    figures: dict[str, float]  # by title
    stalls: dict[str, float]  # by reason, the cycles that a warp waits for each instruction
