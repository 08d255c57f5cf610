"""All that is stored about one kind of card."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from kernelgate.gate.judgement import Judgement, Verdict
from kernelgate.gate.verdicts import judge
from kernelgate.history.unread_runs import UnreadRun
from kernelgate.records.schema import Baseline, CaseResult, Device, Run
from kernelgate.records.stored_run import StoredRun
from kernelgate.records.toolchains import Toolchain, baseline_among, lines_of, toolchain_of
from kernelgate.settings import Settings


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
    def lines(self) -> list[list[StoredRun]]:
        """The committed runs, apart for toolchains that ran side by side. The latest is last."""
        numbers = lines_of([run.head for run in self.committed])
        lines: dict[int, list[StoredRun]] = defaultdict(list)
        for number, run in zip(numbers, self.committed, strict=True):
            lines[number].append(run)
        return sorted(lines.values(), key=lambda line: self.places[line[-1]])

    @cached_property
    def baseline(self) -> Baseline | None:
        """The one that judges the latest run, and that charts show."""
        return self.baseline_for((self.committed or self.runs)[-1].head)

    @cached_property
    def accepted(self) -> dict[str, CaseResult]:
        return {case.id: case for case in self.baseline.cases} if self.baseline else {}

    @cached_property
    def case_ids(self) -> list[str]:
        lists = {run.outline.case_ids: run.cases for run in self.runs}  # most are the same
        return sorted(set().union(*lists.values()))

    def baseline_for(self, run: Run) -> Baseline | None:
        return baseline_among(self.baselines, run)

    def line_of(self, run: StoredRun) -> list[StoredRun]:
        """The committed runs with which it forms one history. It need not be among them."""
        toolchain = toolchain_of(run.head)
        latest = self.lines[-1] if self.lines and not self.device.is_host else []
        return self._lines_by_toolchain.get(toolchain, latest)

    @cached_property
    def _lines_by_toolchain(self) -> dict[Toolchain, list[StoredRun]]:
        return {toolchain_of(run.head): line for line in self.lines for run in line}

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
