"""All that is stored about one kind of card."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from kernelgate.gate.judgement import Judgement, Verdict
from kernelgate.gate.verdicts import judge
from kernelgate.history.unread_runs import UnreadRun
from kernelgate.records.history import CommitOrder, commit_order
from kernelgate.records.schema import Acceptance, Baseline, CaseResult, Device, Run
from kernelgate.records.stored_run import StoredRun
from kernelgate.records.toolchains import (
    Toolchain,
    baseline_among,
    baseline_of,
    lines_of,
    toolchain_of,
)
from kernelgate.settings import Settings


class _BaselineIndex(NamedTuple):
    results: dict[str, CaseResult]
    acceptances: dict[str, list[Acceptance]]


@dataclass(eq=False)
class CardHistory:
    device: Device
    runs: list[StoredRun]  # in commit order
    baselines: list[Baseline]  # one for each toolchain
    settings: Settings
    unread: list[UnreadRun] = field(default_factory=list)  # the damaged files in its folder
    obstacle: str = ""  # why the baseline or the settings could not be read

    @cached_property
    def committed(self) -> list[StoredRun]:
        return [run for run in self.runs if run.is_committed]

    @cached_property
    def places(self) -> dict[StoredRun, int]:
        return {run: place for place, run in enumerate(self.runs)}

    @cached_property
    def tracks(self) -> dict[Toolchain, list[StoredRun]]:
        """For each toolchain, the committed runs that lead up to its last, across any upgrade."""
        numbers = lines_of([run.head for run in self.committed])
        lines: dict[int, list[StoredRun]] = defaultdict(list)
        ends = {}
        for number, run in zip(numbers, self.committed, strict=True):
            lines[number].append(run)
            ends[toolchain_of(run.head)] = number, len(lines[number])
        return {one: lines[number][:end] for one, (number, end) in sorted(ends.items())}

    @cached_property
    def toolchains(self) -> list[Toolchain]:
        """Those of all its runs, committed or not."""
        return sorted({toolchain_of(run.head) for run in self.runs})

    @cached_property
    def runs_with(self) -> Counter[Toolchain]:
        return Counter(toolchain_of(run.head) for run in self.committed)

    @cached_property
    def case_ids(self) -> list[str]:
        lists = {run.outline.case_ids: run.cases for run in self.runs}  # most are the same
        return sorted(set().union(*lists.values()))

    def baseline_for(self, run: Run) -> Baseline | None:
        return baseline_among(self.baselines, run)

    def accepted_with(self, toolchain: Toolchain) -> dict[str, CaseResult]:
        """Give the cases of the baseline that judges its runs."""
        return self._index_for(toolchain).results

    def acceptances_of(self, case_id: str, toolchain: Toolchain) -> list[Acceptance]:
        """List all that changed the case in that baseline, oldest first."""
        return self._index_for(toolchain).acceptances.get(case_id, [])

    def order_of(self, acceptance: Acceptance) -> CommitOrder:
        """Give its run's place in the history, or its commit's if the run is gone."""
        if run := self._runs_by_id.get(acceptance.run_id):
            return commit_order(run.head)
        commit, moment = acceptance.commit, acceptance.accepted_at
        return (commit.date, commit.depth, False, moment) if commit else (moment, 0, False, moment)

    def line_of(self, run: StoredRun) -> list[StoredRun]:
        """The committed runs with which it forms one history. It need not be among them."""
        if (toolchain := toolchain_of(run.head)) in self.tracks or self.device.is_host:
            return self.tracks.get(toolchain, [])
        return self.tracks[toolchain_of(self.committed[-1].head)] if self.committed else []

    def _index_for(self, toolchain: Toolchain) -> _BaselineIndex:
        if toolchain not in self._indexes:
            baseline = baseline_of(self.baselines, toolchain)
            index = _BaselineIndex({}, defaultdict(list))
            index.results.update((case.id, case) for case in (baseline.cases if baseline else ()))
            for acceptance in baseline.acceptances if baseline else ():
                for case_id in (*acceptance.cases, *acceptance.untimed_cases):
                    index.acceptances[case_id].append(acceptance)
            self._indexes[toolchain] = index  # only now, since browser tabs share a card
        return self._indexes[toolchain]

    @cached_property
    def _indexes(self) -> dict[Toolchain, _BaselineIndex]:
        return {}

    @cached_property
    def _runs_by_id(self) -> dict[str, StoredRun]:
        return {run.head.id: run for run in self.runs}

    def judge(self, run: Run, as_of: Run | None = None) -> Judgement:
        """Judge the run against the baseline for `as_of`, by default for the run itself."""
        judgement = judge(run, self.baseline_for(as_of or run), self.settings)
        if not self.obstacle:
            return judgement
        # There may well be a baseline, so these cases are not known to be new.
        cases = [
            replace(case, verdict=Verdict.NOT_COMPARABLE, reasons=(self.obstacle,))
            if case.verdict is Verdict.NEW
            else case
            for case in judgement.cases
        ]
        return Judgement(run, cases)
