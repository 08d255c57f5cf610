"""Measuring a run's suspects again, in turn with the commits that their baselines came from."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from kernelgate.errors import CannotInstall, CannotJudge
from kernelgate.gate.code import reproduces
from kernelgate.gate.judgement import CaseVerdict, Status, Verdict, status_of
from kernelgate.gate.pairs import Pair
from kernelgate.gate.reasons import Upgrade
from kernelgate.gate.verdicts import judge, pair_up
from kernelgate.privacy import publishable
from kernelgate.project import path_named
from kernelgate.records.messages import Entry
from kernelgate.records.schema import (
    Acceptance,
    Baseline,
    CaseResult,
    Interval,
    Retrial,
    Run,
    is_test,
)
from kernelgate.records.scripts import script_of
from kernelgate.records.store import new_run_id
from kernelgate.runner.commits.checkout import require_repository
from kernelgate.runner.commits.origin import commit_of_baseline
from kernelgate.runner.environments.accepted import restorable, undoing
from kernelgate.runner.paired.sampling import Sampler
from kernelgate.runner.worker.process import Worker, worker_at
from kernelgate.settings import Settings


def confirm(
    run: Run,
    baseline: Baseline | None,
    worker: Worker,
    path: Path,
    settings: Settings,
    only_unsettled: bool = False,
) -> Run:
    """The run with its retrials, under a new id, or the run itself if it has no suspects.

    `worker` and `path` are those that made it.
    """
    pairs = pair_up(run, baseline)
    suspects: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for case in judge(run, baseline, settings).cases:
        pair = pairs.get(case.id)
        if pair and _is_suspect(case, pair) and (_is_unsettled(case, pair) or not only_unsettled):
            commit_id = pair.origin.commit.id if pair.origin.commit else ""
            # Two runs of one commit may have had other packages.
            suspects[commit_id, pair.origin_run_id if pair.upgrades() else ""].append(pair)
    if not suspects:
        return run
    found: dict[str, Retrial | CaseResult] = {}
    for group in suspects.values():
        try:
            entries = _entries_of(group, worker, [path])
            for pair, outcome in _retry_all(group, worker, entries, settings):
                found[pair.now.id] = outcome
        except CannotJudge as error:
            found = {pair.now.id: _thwarted(pair, str(error)) for pair in group} | found
    failures = {case_id: one for case_id, one in found.items() if isinstance(one, CaseResult)}
    return msgspec.structs.replace(
        run,
        id=new_run_id(run.measured_at, run.commit),
        cases=[failures.get(case.id, case) for case in run.cases],
        retrials={case_id: one for case_id, one in found.items() if isinstance(one, Retrial)},
    )


def _is_suspect(case: CaseVerdict, pair: Pair) -> bool:
    if case.speed is None:
        return False
    if case.speed.verdict not in (Verdict.PASS, Verdict.FASTER):
        return True
    # Changed code may be slower than it looks: this card can be faster than the baseline's.
    is_near = case.speed.change > case.speed.threshold / 2
    return pair.has_other_code and (is_near or not pair.on_same_card)


def _is_unsettled(case: CaseVerdict, pair: Pair) -> bool:
    """Whether its time cannot tell the card's effect from that of an edit or an upgrade."""
    is_worse = case.speed is not None and status_of(case.speed.verdict) is not Status.PASSED
    return pair.is_unsettled or (is_worse and pair.on_another_card and bool(_restorable(pair)))


def _restorable(pair: Pair) -> list[Upgrade]:
    return restorable(pair.upgrades(), pair.before)


def _retry_all(
    pairs: list[Pair],
    worker: Worker,
    entries: Mapping[str, Entry],
    settings: Settings,
) -> Iterator[tuple[Pair, Retrial | CaseResult]]:
    repository, origin = require_repository(path_named(pairs[0].before.file)), pairs[0].origin
    assert isinstance(origin, Acceptance)
    accepted = [pair.before for pair in pairs]
    commit = commit_of_baseline(repository, origin, accepted, settings.case_timeout_s)
    with ExitStack() as stack:
        start = partial(worker_at, repository, commit, settings.case_timeout_s)
        try:
            wanted = undoing([one for pair in pairs for one in _restorable(pair)], accepted)
            old_worker, unrestored = stack.enter_context(start(wanted)), ""
        except CannotInstall as error:
            old_worker, unrestored = stack.enter_context(start()), _summary(str(error))
        old_entries = _entries_of(pairs, old_worker, _paths_of(accepted))
        if replace(old_worker.rig, versions=worker.rig.versions) != worker.rig:
            raise CannotJudge(f"a second process was given {old_worker.rig.device.label}")
        shared = [pair for pair in pairs if pair.now.id in old_entries.keys() & entries.keys()]
        for pair in pairs:
            if pair not in shared:
                yield pair, _thwarted(pair, f"{commit.label} does not declare it")
        cases = [
            [
                (old_worker, _as_timed(old_entries[pair.now.id], pair)),
                (worker, _as_timed(entries[pair.now.id], pair)),
            ]
            for pair in shared
        ]
        title = f"Measuring suspects in turn with {commit.label}"
        sampler = Sampler(settings)
        for pair, (old, new) in zip(shared, sampler.retry(cases, title), strict=True):
            interval = sampler.intervals.get(pair.now.id)
            yield pair, _as_retrial(pair, old.result, new.result, interval, unrestored)


def _paths_of(accepted: Sequence[CaseResult]) -> list[Path]:
    listed = [case for case in accepted if not script_of(case.id)]
    files = list(dict.fromkeys(path_named(case.file) for case in listed))
    # Tests in one session, since a fixture may be able to run only once in a process.
    return [Path(os.path.commonpath(files))] if listed and is_test(listed[0].id) else files


def _entries_of(pairs: Sequence[Pair], worker: Worker, paths: Sequence[Path]) -> dict[str, Entry]:
    """A script's cases need no listing, since their ids say how to run them."""
    entries = [Entry.of_a_script(pair.now.id) for pair in pairs if script_of(pair.now.id)]
    if len(entries) < len(pairs):
        entries += [entry for path in paths for entry in worker.list_cases(path)]
    return {entry.id: entry for entry in entries}


def _as_timed(entry: Entry, pair: Pair) -> Entry:
    return replace(entry, tunings=pair.before.tunings).like(pair.now, pair.run)


def _as_retrial(
    pair: Pair, old: CaseResult, new: CaseResult, interval: Interval | None, unrestored: str
) -> Retrial | CaseResult:
    if new.outcome != "ok":
        return new  # a kernel that is right only sometimes is not right
    if old.outcome != "ok":
        return _thwarted(pair, f"at the baseline's commit it is {old.outcome} ({old.message})")
    restored = [] if unrestored else _restorable(pair)
    if not reproduces(old, pair.before, with_its_toolchain=restored == pair.upgrades()):
        lack = "the baseline's commit does not give the baseline's code here"
        return _thwarted(pair, unrestored or lack)
    return Retrial(
        baseline_run_id=pair.origin_run_id,
        baseline_time=old.time,
        time=new.time,
        interval=interval,
        restored={one.name: one.before for one in restored},
        unrestored=unrestored if _restorable(pair) else "",
    )


def _thwarted(pair: Pair, obstacle: str) -> Retrial:
    return Retrial(baseline_run_id=pair.origin_run_id, obstacle=_summary(obstacle))


def _summary(obstacle: str) -> str:
    lines = [line.strip() for line in publishable(obstacle).strip().splitlines()]
    return " ".join(dict.fromkeys([lines[0], lines[-1]]))[:500]  # a traceback ends in its cause
