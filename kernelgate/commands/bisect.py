"""`bisect`: choosing between which commits or releases to search, and telling what was found."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from kernelgate.commands.context import cases_path, project_settings
from kernelgate.commands.options import Options
from kernelgate.commands.sides import with_own_pins
from kernelgate.commands.wrong_project import refuse_wrong_store
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import CaseVerdict, Status
from kernelgate.project import path_named
from kernelgate.records.git import describe_commit
from kernelgate.records.messages import Rig
from kernelgate.records.schema import Acceptance, CaseResult, Commit
from kernelgate.records.store import store_for_reading
from kernelgate.report.sentences import words
from kernelgate.report.wording import explain
from kernelgate.runner.choice import require_gpu
from kernelgate.runner.commits.bisect import Bisection, Candidate, Culprit
from kernelgate.runner.commits.checkout import find_commit, is_ancestor, require_repository
from kernelgate.runner.commits.origin import commit_of_baseline
from kernelgate.runner.environments.accepted import undoing, upgrades_since
from kernelgate.runner.environments.environment import TODAYS, Wanted, is_exact, name_in
from kernelgate.runner.environments.releases import releases_between, version_named
from kernelgate.runner.worker.process import Worker


@dataclass(frozen=True)
class _Accepted:
    case: CaseResult
    origin: Acceptance


@dataclass(frozen=True)
class _Search:
    kind: str  # of its candidates
    good_label: str
    culprit: Culprit


def bisect(options: Options) -> Status:
    refuse_wrong_store(options.store)
    path = cases_path(options)
    if options.require_gpu:
        _rig_for(path, requires_gpu=True)
    accepted = None if options.good else _baseline_of(options, path)
    if accepted and not options.path:
        file = path_named(accepted.case.file)
        path = path if file.is_relative_to(path) else file
    bisection = Bisection(options.case, path, require_repository(path), project_settings(), _tell)
    searches = _of_packages if options.packages else _of_commits
    for search in searches(options, bisection, accepted):
        if _conclude(options.case, search) is Status.FAILED:
            return Status.FAILED
    return Status.PASSED


def _of_commits(
    options: Options, bisection: Bisection, accepted: _Accepted | None
) -> Iterator[_Search]:
    """Search the commits, and then each package that is not as in the case's baseline."""
    repository = bisection.repository
    bad = find_commit(repository, options.bad or "HEAD")
    good = (
        _commit_of(accepted, repository, bad) if accepted else find_commit(repository, options.good)
    )
    if not is_ancestor(repository, good.id, bad.id):
        raise CannotJudge(f"{good.label} is not an ancestor of {bad.label}")

    def candidate_of(commit_id: str) -> Candidate:
        commit = describe_commit(repository, commit_id)
        wanted = with_own_pins(TODAYS, options, repository, commit, (good, bad))
        return Candidate(commit.label, commit, wanted)

    yield _Search("commit", good.label, bisection.among_commits(good.id, bad.id, candidate_of))
    if accepted and not options.todays_packages:
        for name, before, now in upgrades_since(accepted.case, accepted.origin):
            digests = undoing([], [accepted.case]).digests
            yield _along_releases(bisection, bad, [Requirement(name)], [], before, now, digests)


def _of_packages(
    options: Options, bisection: Bisection, accepted: _Accepted | None
) -> Iterator[_Search]:
    held = [one for one in options.packages if is_exact(one)]
    moving = [Requirement(one) for one in options.packages if not is_exact(one)]
    if not moving:
        raise CannotJudge("--package needs a name whose releases to try, such as liger-kernel")
    name, good, bad = name_in(moving[0].name), options.good, options.bad
    if accepted:
        package = accepted.case.packages.get(name)
        good = package.version if package else accepted.origin.versions.get(name, "")
    with suppress(metadata.PackageNotFoundError):
        bad = bad or metadata.version(name)
    if not good:
        raise CannotJudge(f"the case's baseline has no version of {name}. Give --good VERSION.")
    if not bad:
        raise CannotJudge(f"{name} is not installed. Give --bad VERSION.")
    head = find_commit(bisection.repository, "HEAD")
    yield _along_releases(bisection, head, moving, held, good, bad)


def _along_releases(
    bisection: Bisection,
    commit: Commit,
    moving: Sequence[Requirement],
    held: Sequence[str],
    good: str,
    bad: str,
    digests_when_good: Mapping[str, str] | None = None,
) -> _Search:
    """All the `moving` packages get each release of the first."""
    ends = version_named(good), version_named(bad)
    if ends[0] == ends[1]:
        raise CannotJudge(f"{moving[0].name} {good} is both the good release and the bad one")
    candidates: list[Candidate] = []
    for release in releases_between(moving[0].name, str(moving[0].specifier), *ends):
        names = [one.name + (f"[{','.join(one.extras)}]" if one.extras else "") for one in moving]
        digests = {} if candidates and digests_when_good is not None else digests_when_good
        wanted = Wanted([*(f"{name}=={release}" for name in names), *held], digests=digests)
        candidates.append(Candidate(f"{moving[0].name} {release}", commit, wanted))
    return _Search("release", candidates[0].label, bisection.along(candidates))


def _conclude(case_id: str, search: _Search) -> Status:
    culprit, kind = search.culprit, search.kind
    bad, good = culprit.candidate.label, search.good_label
    if culprit.case.status is Status.UNJUDGED:
        raise CannotJudge(f"cannot compare {bad} with {good}: {words(*culprit.case.reasons)}")
    if culprit.case.status is Status.PASSED:
        print_line(f"{case_id} is no worse at {bad} than at {good}.", "bold green")
        return Status.PASSED
    print_line(f"{case_id}: {culprit.case.verdict}: {explain(culprit.case)}", "red")
    if culprit.unmeasured:
        print_line(f"Some {kind}s could not be judged. The first bad one is among:", "bold red")
    else:
        print_line(f"The first bad {kind}:", "bold red")
    for label, commit, _ in (culprit.candidate, *culprit.unmeasured):
        print_line(f"{commit.id} {commit.subject}" if kind == "commit" else label, "bold")
    return Status.FAILED


def _tell(candidate: Candidate, case: CaseVerdict) -> None:
    label, commit, _ = candidate
    title = f"{label} {commit.subject}" if label == commit.label else label
    print_line(f"{title}: {case.verdict}. {explain(case)}".rstrip(". "))


def _rig_for(path: Path, *, requires_gpu: bool = False) -> Rig:
    with Worker(project_settings().case_timeout_s) as worker:
        with suppress(CannotJudge):  # cases may choose their card, and the work tree's be broken
            worker.list_cases(path)
        if requires_gpu:
            require_gpu(worker)
        return worker.rig


def _baseline_of(options: Options, path: Path) -> _Accepted:
    rig = _rig_for(path)
    baseline = store_for_reading(options.store).baseline_for(rig)
    cases = [case for case in baseline.cases if case.id == options.case] if baseline else []
    origin = baseline.acceptances_by_case().get(options.case) if baseline else None
    if not cases or origin is None or origin.commit is None:
        raise CannotJudge(
            f"no baseline for {rig.device.label} names a commit for the case {options.case!r}. "
            "Give the case's whole id, and --good if it has no baseline."
        )
    return _Accepted(cases[0], origin)


def _commit_of(accepted: _Accepted, repository: Path, tip: Commit) -> Commit:
    seconds = project_settings().case_timeout_s
    try:
        return commit_of_baseline(repository, accepted.origin, [accepted.case], seconds, tip.id)
    except CannotJudge as error:
        raise CannotJudge(f"{error}, or give --good REV.") from error
