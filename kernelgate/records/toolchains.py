"""What a card keeps a baseline for, and which baseline judges a run that has none of its own."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from kernelgate.records.schema import Baseline, Device, Run

Release = tuple[int, ...]  # empty if a record does not say


class Toolchain(NamedTuple):
    """A minor release of Triton or, for a host's times, of a Python."""

    tool: str
    release: Release

    @classmethod
    def of(cls, device: Device, versions: Mapping[str, str]) -> "Toolchain":
        if not device.is_host:
            return cls.of_triton(versions.get("triton", ""))
        name = versions.get("implementation", "")
        tool = "Python" if name in ("", "CPython") else name
        return cls(tool, release_of(versions.get("python", ""))[:2])

    @classmethod
    @functools.cache  # a history asks for each run of each case
    def of_triton(cls, version: str) -> "Toolchain":
        return cls("Triton", release_of(version)[:2])

    @property
    def label(self) -> str:
        return f"{self.tool} {'.'.join(map(str, self.release))}".strip()

    def differs_from(self, other: "Toolchain") -> bool:
        """Whether both releases are known, and are not the same."""
        return bool(self.release and other.release) and self != other


class Measured(Protocol):
    """A run, or the worker that is about to make one."""

    @property
    def device(self) -> Device: ...

    @property
    def versions(self) -> Mapping[str, str]: ...


def toolchain_of(record: Measured | Baseline) -> Toolchain:
    """A baseline's is that of its latest acceptance."""
    if not isinstance(record, Baseline):
        return Toolchain.of(record.device, record.versions)
    return Toolchain.of(
        record.device, record.acceptances[-1].versions if record.acceptances else {}
    )


@functools.cache
def release_of(version: str) -> Release:
    """(3, 6, 0) for "3.6.0+git1a2b"."""
    found = re.match(r"\d{1,9}(\.\d{1,9})+", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def distance(held: Release, wanted: Release) -> tuple[bool, bool, Release]:
    """Rank the same minor release first, then the nearest earlier one, then a later one.

    With no earlier baseline, a later one still judges: no baseline at all would be a silent pass.
    """
    is_later = bool(wanted) and held > wanted
    return held[:2] != wanted[:2], is_later, held if is_later else tuple(-one for one in (*held, 0))


def baseline_among(baselines: Iterable[Baseline], measured: Measured | Baseline) -> Baseline | None:
    """The one that judges it. The baselines may be of any cards."""
    own = [one for one in baselines if one.device == measured.device]
    return baseline_of(own, toolchain_of(measured))


def baseline_of(baselines: Iterable[Baseline], wanted: Toolchain) -> Baseline | None:
    """Choose among one card's baselines."""

    def rank(baseline: Baseline) -> tuple[bool, bool, bool, Release]:
        held = toolchain_of(baseline)
        return held.tool != wanted.tool, *distance(held.release, wanted.release)

    return min(baselines, key=rank, default=None)


def lines_of(runs: Sequence[Run]) -> list[int]:
    """Number one card's runs, in commit order, so that those of one history share a number.

    An upgrade of Triton continues a history, while toolchains that run side by side each have one.
    Another Python's times are always a history of their own.
    """
    toolchains = list(map(toolchain_of, runs))
    last = {toolchain: place for place, toolchain in enumerate(toolchains)}
    if len(last) == 1:
        return [0] * len(runs)
    numbers: dict[Toolchain, int] = {}
    ends: list[Toolchain] = []  # of each line so far

    def has_ended(toolchain: Toolchain, place: int) -> bool:
        old, new = runs[last[toolchain]], runs[place]
        is_same_code = new.commit is not None and old.commit == new.commit
        return last[toolchain] < place and not is_same_code and not new.device.is_host

    for place, toolchain in enumerate(toolchains):
        if toolchain not in numbers:
            continued = (
                number
                for number, end in enumerate(ends)
                if has_ended(end, place) or not end.differs_from(toolchain)
            )
            numbers[toolchain] = number = next(continued, len(ends))
            ends[number : number + 1] = [toolchain]
    return [numbers[toolchain] for toolchain in toolchains]
