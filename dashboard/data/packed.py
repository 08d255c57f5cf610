"""A run whose cases stay packed until asked for, so that years of history fit in memory."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC
from enum import StrEnum
from functools import cached_property

import msgspec
from msgspec.structs import replace

from kernelgate.records.schema import CaseResult, Run

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(CaseResult).decode


class Origin(StrEnum):
    COMMITTED = "committed run"
    LOCAL = "local run"
    DIRTY = "dirty tree"


@dataclass(frozen=True, eq=False)
class PackedRun:
    head: Run  # without its cases
    origin: Origin
    cases: dict[str, bytes]
    # Where these are equal, so are a case's outcome and errors, and it need not be unpacked.
    bits: dict[str, int]

    @classmethod
    def of(cls, run: Run, origin: Origin) -> "PackedRun":
        cases = {sys.intern(case.id): case for case in run.cases}
        return cls(
            replace(run, cases=[]),
            Origin.DIRTY if run.commit and run.commit.dirty else origin,
            {case_id: _pack(case) for case_id, case in cases.items()},
            {case_id: _bits_of(case) for case_id, case in cases.items()},
        )

    def case(self, case_id: str) -> CaseResult:
        return _unpack(self.cases[case_id])

    def with_cases(self, case_ids: Iterable[str]) -> Run:
        """With those of them that it has."""
        return replace(self.head, cases=[self.case(one) for one in case_ids if one in self.cases])

    def whole(self) -> Run:
        return self.with_cases(self.cases)

    @property
    def is_committed(self) -> bool:
        return self.origin is Origin.COMMITTED

    @cached_property
    def commit_key(self) -> str:
        """Runs of one state of the code share it. A run outside any repository stands alone."""
        commit = self.head.commit
        return commit.id[:12] + ("-dirty" if commit.dirty else "") if commit else self.head.id

    @cached_property
    def commit_label(self) -> str:
        return self.head.commit.label if self.head.commit else self.measured

    @property
    def subject(self) -> str:
        return self.head.commit.subject if self.head.commit else "no commit"

    @cached_property
    def measured(self) -> str:
        return f"{self.head.measured_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _bits_of(case: CaseResult) -> int:
    digests = [(name, output.digest) for name, output in case.outputs.items()]
    return hash((case.outcome, case.input_digest, *digests))
