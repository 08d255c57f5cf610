"""All that is stored about one kind of card."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from kernelgate.dashboard.data.damage import UnreadRun
from kernelgate.gate.judgement import Judgement, Verdict
from kernelgate.gate.verdicts import judge
from kernelgate.records.schema import Baseline, CaseResult, Device, Run
from kernelgate.records.stored_run import StoredRun
from kernelgate.settings import Settings


@dataclass(eq=False)
class CardHistory:
    device: Device
    runs: list[StoredRun]  # in commit order
    baseline: Baseline | None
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
    def accepted(self) -> dict[str, CaseResult]:
        return {case.id: case for case in self.baseline.cases} if self.baseline else {}

    @cached_property
    def case_ids(self) -> list[str]:
        lists = {run.outline.case_ids: run.cases for run in self.runs}  # most are the same
        return sorted(set().union(*lists.values()))

    def judge(self, run: Run) -> Judgement:
        judgement = judge(run, self.baseline, self.settings)
        if not self.obstacle:
            return judgement
        # There may well be a baseline, so these cases are not known to be new.
        cases = [
            replace(case, verdict=Verdict.NOT_COMPARABLE, reason=self.obstacle)
            if case.verdict is Verdict.NEW
            else case
            for case in judgement.cases
        ]
        return Judgement(run, cases)
