"""Finding the commit that a baseline was measured at, even after a squash merge or a rebase."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, product
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.gate.code import is_source_of
from kernelgate.project import path_named
from kernelgate.records import requests
from kernelgate.records.git import describe_commit, git
from kernelgate.records.messages import Entry, TimedCall
from kernelgate.records.schema import Acceptance, CaseResult, Commit
from kernelgate.records.scripts import script_of
from kernelgate.runner.commits.checkout import find_commit, is_ancestor
from kernelgate.runner.worker.process import Worker, worker_at

_MOST_CANDIDATES = 6


def commit_of_baseline(
    repository: Path,
    origin: Acceptance,
    accepted: Sequence[CaseResult],
    case_seconds: float,
    ancestor_of: str = "",
) -> Commit:
    """The one that it names if that will do, or else an ancestor with the cases' code."""
    if origin.commit is None:
        raise CannotJudge("its baseline names no commit")
    try:
        named = find_commit(repository, origin.commit.id)
        if not ancestor_of or is_ancestor(repository, named.id, ancestor_of):
            return named
        absence = f"the baseline's commit, {named.label}, is not an ancestor of {ancestor_of}"
    except CannotJudge as error:
        absence = str(error)
    candidates = _candidates(repository, origin, ancestor_of or "HEAD")
    for has_code_of, commit in product((_has_files_of, _has_definitions_of), candidates):
        with suppress(CannotJudge), worker_at(repository, commit, case_seconds) as worker:
            if has_code_of(accepted, worker):
                return commit
    raise CannotJudge(
        f"{absence}, and no commit with the same code was found. Measure and accept these cases "
        "again, with --case"
    )


def _candidates(repository: Path, origin: Acceptance, tip: str) -> list[Commit]:
    """Commits with its subject, which a rebase keeps, and those that brought its run in."""
    assert origin.commit
    log = "log", "--no-show-signature", "--format=%H"
    alike = "--fixed-strings", f"--grep={origin.commit.subject}", f"-{_MOST_CANDIDATES // 2}"
    run_file = f":(top,glob)**/runs/{origin.run_id}.json"
    bringing = git(repository, *log, "--diff-filter=A", tip, "--", run_file).split()
    parents = [git(repository, "log", "-1", "--format=%P", one, "--").split() for one in bringing]
    ids = [*bringing, *git(repository, *log, *alike, tip, "--").split(), *chain(*parents)]
    return [describe_commit(repository, one) for one in list(dict.fromkeys(ids))[:_MOST_CANDIDATES]]


def _listed(accepted: Sequence[CaseResult], worker: Worker) -> list[Entry]:
    files = dict.fromkeys(case.file for case in accepted if not script_of(case.id))
    return [entry for file in files for entry in worker.list_cases(path_named(file))]


def _has_files_of(accepted: Sequence[CaseResult], worker: Worker) -> bool:
    _listed(accepted, worker)
    digests = worker.source_digests()
    for script in {script_of(case.id) for case in accepted} - {""}:
        worker.start_script(script)
        if isinstance(first := worker.advance_script(), TimedCall):
            digests[script] = first.source_digest
    return all(is_source_of(x, digests.get(script_of(x.id) or x.id)) for x in accepted)


def _has_definitions_of(accepted: Sequence[CaseResult], worker: Worker) -> bool:
    """A case's files include the submodules that earlier cases imported. Its definitions do not."""
    entries = {x.id: Entry.of_a_script(x.id) for x in accepted if script_of(x.id)}
    entries |= {entry.id: entry for entry in _listed(accepted, worker)}
    return all(
        case.id in entries
        and case.own_source_digest
        and case.own_source_digest
        == worker.measure(entries[case.id], requests.CHECK_ALONE).result.own_source_digest
        for case in accepted
    )
