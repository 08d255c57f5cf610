"""A run whose cases stay on disk until asked for, so that years of history open at once."""

import hashlib
import os
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC
from enum import StrEnum
from functools import cache, cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kernelgate.errors import CannotJudge
from kernelgate.records.files import MAX_FILE_BYTES, as_text, parse_run, read_bytes
from kernelgate.records.migrations import migrated
from kernelgate.records.schema import CaseResult, Run

Stamp = tuple[int, int]  # a file's size, and when it was last changed

_decode_case = msgspec.json.Decoder(CaseResult).decode


class FileChanged(CannotJudge):
    """Its outline no longer says where its cases are."""


class Origin(StrEnum):
    COMMITTED = "committed run"
    LOCAL = "local run"
    DIRTY = "dirty tree"


class Outline(msgspec.Struct, frozen=True, array_like=True):
    """What is kept in memory of one run's file."""

    stamp: Stamp
    head: Run  # without its cases
    case_ids: bytes  # a packed list
    spans: bytes  # for each case, where its text starts and how long it is
    bits: bytes  # for each case, a hash of its outcome, inputs and outputs


class _CaseTexts(msgspec.Struct):
    cases: list[msgspec.Raw]


def stamp_of(file: str | Path | int) -> Stamp:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return 0, 0  # reading it will say what is wrong
    return status.st_size, status.st_ctime_ns


def read_outline(path: Path, stamp: Stamp) -> Outline:
    """All of the file is checked, so a case that is read later cannot turn out to be damaged."""
    content = read_bytes(path, MAX_FILE_BYTES)
    run = parse_run(text := as_text(content, path), path)
    spans, start = array("I"), 0
    for case_text in map(bytes, msgspec.json.decode(text, type=_CaseTexts).cases):
        # Only a comma and spaces lie between two cases.
        start = content.index(b"{" if spans else case_text, start)
        spans.extend((start, len(case_text)))
        start += len(case_text)
    case_ids = msgspec.msgpack.encode([case.id for case in run.cases])
    bits = b"".join(map(_bits_of, run.cases))
    return Outline(stamp, replace(run, cases=[]), case_ids, spans.tobytes(), bits)


@dataclass(frozen=True, eq=False)
class StoredRun:
    file: str
    outline: Outline
    is_local: bool

    @property
    def head(self) -> Run:
        return self.outline.head

    @cached_property
    def cases(self) -> dict[str, int]:
        """Each id, with its place in the run."""
        return _places(self.outline.case_ids)

    @property
    def bits(self) -> dict[str, int]:
        """Where these are equal, so are a case's outcome and errors, and it need not be read."""
        return dict(zip(self.cases, array("Q", self.outline.bits), strict=True))

    def case(self, case_id: str) -> CaseResult:
        return self._read([case_id])[0]

    def with_cases(self, case_ids: Iterable[str]) -> Run:
        """Give the run with those of the cases that it has."""
        asked, lost = list(case_ids), self.head.unmeasured
        cases = self._read(one for one in asked if one in self.cases)
        return replace(self.head, cases=cases, unmeasured={x: lost[x] for x in asked if x in lost})

    def whole(self) -> Run:
        return replace(self.head, cases=self._read(self.cases))

    @cached_property
    def origin(self) -> Origin:
        if self.head.commit and self.head.commit.dirty:
            return Origin.DIRTY
        return Origin.LOCAL if self.is_local else Origin.COMMITTED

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

    def _read(self, case_ids: Iterable[str]) -> list[CaseResult]:
        spans = memoryview(self.outline.spans).cast("I")
        places = [2 * self.cases[case_id] for case_id in case_ids]
        try:
            with open(self.file, "rb", buffering=0) as file:  # noqa: PTH123
                texts = [os.pread(file.fileno(), spans[one + 1], spans[one]) for one in places]
                if stamp_of(file.fileno()) == self.outline.stamp:
                    return [migrated(_decode_case(text)) for text in texts]
        except OSError:
            pass
        raise FileChanged(f"{self.file} changed while the history was being read. Try again.")


@cache  # most runs have the same cases
def _places(case_ids: bytes) -> dict[str, int]:
    return {case_id: place for place, case_id in enumerate(msgspec.msgpack.decode(case_ids))}


def _bits_of(case: CaseResult) -> bytes:
    digests = [(name, output.digest) for name, output in case.outputs.items()]
    packed = msgspec.msgpack.encode((case.outcome, case.input_digest, digests))
    return hashlib.blake2b(packed, digest_size=8).digest()
