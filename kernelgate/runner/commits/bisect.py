"""Finding the commit that made a case slower, less precise or wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.gate.accept import as_baseline
from kernelgate.gate.judgement import CaseVerdict, Status, Verdict
from kernelgate.gate.symptoms import shows_fault
from kernelgate.gate.verdicts import judge
from kernelgate.records.git import describe_commit, git
from kernelgate.records.schema import Commit, Selection
from kernelgate.runner.choice import case_named
from kernelgate.runner.commits.checkout import is_ancestor
from kernelgate.runner.paired.sampling import Sampler
from kernelgate.runner.worker.process import worker_at
from kernelgate.settings import Settings


@dataclass(frozen=True)
class Culprit:
    commit: Commit
    case: CaseVerdict
    unmeasured: list[Commit]  # ancestors of it that may be the culprit instead


def bisect(
    case_id: str,
    path: Path,
    repository: Path,
    good: Commit,
    bad: Commit,
    settings: Settings,
    tell: Callable[[Commit, CaseVerdict], None],
) -> Culprit:
    """Every commit is measured in turn with `good`. If `bad` does not fail, it is the result."""
    if not is_ancestor(repository, good.id, bad.id):
        raise CannotJudge(f"{good.label} is not an ancestor of {bad.label}")
    with worker_at(repository, good, settings.case_timeout_s) as good_worker:
        good_side = good_worker, [case_named(good_worker, path, case_id)]

        def judge_commit(commit: Commit) -> CaseVerdict:
            sampler = Sampler(settings)
            try:
                with worker_at(repository, commit, settings.case_timeout_s) as worker:
                    sides = [good_side, (worker, [case_named(worker, path, case_id)])]
                    before, now = sampler.compare(sides, Selection(path="", keyword=case_id))
                if skipped := before.skipped | now.skipped:
                    raise CannotJudge(skipped[case_id])
                (case,) = judge(
                    now, as_baseline(before), settings, intervals=sampler.intervals
                ).cases
                if (start := before.cases[0]).outcome != "ok":
                    raise CannotJudge(f"at {good.label} it is {start.outcome}: {start.message}")
            except CannotJudge as error:
                case = CaseVerdict(case_id, Verdict.NOT_COMPARABLE, (str(error),))
            tell(commit, case)
            return case

        last = judge_commit(bad)
        if last.status is not Status.FAILED:
            return Culprit(bad, last, [])
        return _narrow(repository, good, Culprit(bad, last, []), judge_commit)


def _narrow(
    repository: Path, good: Commit, known: Culprit, judge_commit: Callable[[Commit], CaseVerdict]
) -> Culprit:
    symptom, cleared, skipped = known.case.verdict, [good.id], set()
    while True:
        # Git ranks the commits by how evenly each divides the rest, merges included.
        limits = [known.commit.id, *(f"^{commit_id}" for commit_id in cleared)]
        ranked = git(repository, "rev-list", "--bisect-all", *limits, "--").splitlines()
        others = [line.split()[0] for line in ranked if not line.startswith(known.commit.id)]
        untried = [commit_id for commit_id in others if commit_id not in skipped]
        if not untried:
            return Culprit(
                known.commit, known.case, [describe_commit(repository, one) for one in others]
            )
        commit = describe_commit(repository, untried[0])
        case = judge_commit(commit)
        match shows_fault(case, symptom):
            case True:
                known = Culprit(commit, case, [])
            case False:
                cleared.append(commit.id)
            case None:
                skipped.add(commit.id)
