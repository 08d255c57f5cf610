"""All that is stored about one kind of card."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from kernelgate.dashboard.data.packed import PackedRun
from kernelgate.gate.judgement import Judgement, Verdict
from kernelgate.gate.verdicts import judge
from kernelgate.records.schema import Baseline, CaseResult, Device, Run
from kernelgate.settings import Settings


@dataclass(eq=False)
class CardHistory:
    device: Device
    runs: list[PackedRun]  # in commit order
    baseline: Baseline | None
    settings: Settings
    unread_run_ids: list[str] = field(default_factory=list)  # of damaged files in its folder
    obstacle: str = ""  # why the baseline or the settings could not be read

    @cached_property
    def committed(self) -> list[PackedRun]:
        return [run for run in self.runs if run.is_committed]

    @cached_property
    def places(self) -> dict[PackedRun, int]:
        return {run: place for place, run in enumerate(self.runs)}

    @cached_property
    def accepted(self) -> dict[str, CaseResult]:
        return {case.id: case for case in self.baseline.cases} if self.baseline else {}

    @cached_property
    def case_ids(self) -> list[str]:
        return sorted(set().union(*(run.cases for run in self.runs)))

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
