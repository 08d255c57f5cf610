"""Measuring a past commit, so that history has no gap there."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from kernelgate.records.requests import Request
from kernelgate.records.schema import CaseResult, Commit, Run, is_test
from kernelgate.records.stored_run import StoredRun
from kernelgate.runner.choice import Choice
from kernelgate.runner.measuring import measure_alone
from kernelgate.runner.worker.process import worker_at


def measure_commit(
    repository: Path,
    commit: Commit,
    choice: Choice,
    request: Request,
    history: Sequence[StoredRun],
    case_seconds: float,
) -> Run | None:
    """Measure the commit, or give `None` if the history has it, so a backfill can resume."""
    with worker_at(repository, commit, case_seconds) as worker:
        entries, rig = choice.entries(worker), worker.rig
        needs_peers = request.with_peers and rig.device.is_gpu
        known = {
            case.id
            for run in history
            if run.commit_key == commit.id[:12]
            if (run.head.device, run.head.method) == (rig.device, rig.method)
            for case in run.whole().cases
            if case.outcome == "ok" and (_has_had_peers(case) or not needs_peers)
        }
        if known >= {entry.id for entry in entries}:
            return None
        measured_at = datetime.now(UTC)
        measured = list(measure_alone(worker, entries, request, commit.label))
        return rig.make_run(measured_at, commit, choice.selection, measured)


def _has_had_peers(case: CaseResult) -> bool:
    return "eager" in case.peers or bool(case.peer_notes) or case.unchecked or is_test(case.id)
