"""Finding the commit, or the release of a package, that made a case worse."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from kernelgate.errors import CannotJudge
from kernelgate.gate.accept import as_baseline
from kernelgate.gate.judgement import CaseVerdict, Status, Verdict
from kernelgate.gate.symptoms import shows_fault
from kernelgate.gate.verdicts import judge
from kernelgate.records.git import git
from kernelgate.records.schema import Commit, Selection
from kernelgate.runner.choice import case_named
from kernelgate.runner.environments.environment import Wanted
from kernelgate.runner.paired.sampling import Sampler
from kernelgate.runner.worker.process import worker_at
from kernelgate.settings import Settings

_Step = TypeVar("_Step")


class Candidate(NamedTuple):
    label: str
    commit: Commit
    wanted: Wanted


class Culprit(NamedTuple):
    candidate: Candidate
    case: CaseVerdict
    unmeasured: Sequence[Candidate] = ()  # earlier ones that may be the culprit instead


@dataclass(frozen=True)
class Bisection:
    """Measures each candidate in turn with the good one. A bad one that passes is the result."""

    case_id: str
    path: Path
    repository: Path
    settings: Settings
    tell: Callable[[Candidate, CaseVerdict], None]

    def among_commits(
        self, good: str, bad: str, candidate_of: Callable[[str], Candidate]
    ) -> Culprit:
        def between(cleared: Sequence[str], faulty: str) -> list[str]:
            # Git ranks the commits by how evenly each divides the rest, merges included.
            limits = [faulty, *(f"^{commit_id}" for commit_id in cleared)]
            ranked = git(self.repository, "rev-list", "--bisect-all", *limits, "--").splitlines()
            return [line.split()[0] for line in ranked if not line.startswith(faulty)]

        return self._narrow(good, bad, between, candidate_of)

    def along(self, candidates: Sequence[Candidate]) -> Culprit:
        """The first is the good one, and the last the bad one."""

        def between(cleared: Sequence[int], faulty: int) -> list[int]:
            start = max(cleared)
            return sorted(range(start + 1, faulty), key=lambda x: abs(2 * x - start - faulty))

        return self._narrow(0, len(candidates) - 1, between, candidates.__getitem__)

    def _narrow(
        self,
        good: _Step,
        bad: _Step,
        between: Callable[[Sequence[_Step], _Step], list[_Step]],
        candidate_of: Callable[[_Step], Candidate],
    ) -> Culprit:
        with self._judging_against(candidate_of(good)) as judge_one:
            known = judge_one(candidate_of(bad))
            if known.status is not Status.FAILED:
                return Culprit(candidate_of(bad), known)
            symptom, cleared, skipped = known.verdict, [good], set()
            while untried := [one for one in between(cleared, bad) if one not in skipped]:
                case = judge_one(candidate_of(untried[0]))
                match shows_fault(case, symptom):
                    case True:
                        bad, known = untried[0], case
                    case False:
                        cleared.append(untried[0])
                    case None:
                        skipped.add(untried[0])
        return Culprit(candidate_of(bad), known, list(map(candidate_of, between(cleared, bad))))

    @contextmanager
    def _judging_against(self, good: Candidate) -> Iterator[Callable[[Candidate], CaseVerdict]]:
        seconds, case_id = self.settings.case_timeout_s, self.case_id

        def judge_one(candidate: Candidate) -> CaseVerdict:
            sampler = Sampler(self.settings)
            try:
                with worker_at(self.repository, candidate.commit, seconds, candidate.wanted) as new:
                    sides = [good_side, (new, [case_named(new, self.path, case_id)])]
                    before, now = sampler.compare(sides, Selection(path="", keyword=case_id))
                if skipped := before.skipped | now.skipped:
                    raise CannotJudge(skipped[case_id])
                baseline = as_baseline(before)
                (case,) = judge(now, baseline, self.settings, intervals=sampler.intervals).cases
                if (start := before.cases[0]).outcome != "ok":
                    raise CannotJudge(f"at {good.label} it is {start.outcome}: {start.message}")
            except CannotJudge as error:
                case = CaseVerdict(case_id, Verdict.NOT_COMPARABLE, (str(error),))
            self.tell(candidate, case)
            return case

        with worker_at(self.repository, good.commit, seconds, good.wanted) as old:
            good_side = old, [case_named(old, self.path, case_id)]
            yield judge_one
