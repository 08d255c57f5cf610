"""What passes between a command and its worker process."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from pathlib import Path

from kernelgate.records.schema import (
    CaseResult,
    Commit,
    CompiledKernel,
    Device,
    Outcome,
    Run,
    Selection,
    Timing,
)
from kernelgate.records.store import new_run_id

_MAX_MESSAGE_CHARACTERS = 1000


class Depth(Enum):
    CHECK_ALONE = auto()
    TIME_ALONE = auto()
    WITHOUT_PEERS = auto()  # the check, the time and the copy floor
    WITH_PEERS = auto()


@dataclass(frozen=True)
class Rig:
    """What a worker measures with: its card, its software and its timing method."""

    device: Device
    card_id: str
    versions: dict[str, str]
    method: str

    def make_run(
        self, at: datetime, commit: Commit | None, selection: Selection, cases: list[CaseResult]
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
            cases=cases,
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

    def failed(self, outcome: Outcome, message: str) -> CaseResult:
        return CaseResult(
            id=self.id,
            file=self.file,
            outcome=outcome,
            message=_storable(message),
            bytes_moved=self.bytes_moved,
        )


@dataclass(frozen=True)
class Measurement:
    result: CaseResult
    samples: list[float] = field(default_factory=list)  # seconds


@dataclass(frozen=True)
class PeerTimes:
    times: dict[str, Timing] = field(default_factory=dict)
    back_ends: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def note(self, peer: str, failure: str) -> None:
        self.notes[peer] = _storable(failure.strip().partition("\n")[0])


def _storable(message: str) -> str:
    return message[:_MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()


@dataclass(frozen=True)
class Listing:
    """One launch's machine code."""

    kernel: CompiledKernel
    warps: int
    stages: int
    instructions: list[str]
