"""The page of changes: each entry with its commits, its cause and its next step."""

from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup

from kernelgate.dashboard.content.causes import describe_cause
from kernelgate.dashboard.content.findings import CaseLine
from kernelgate.dashboard.content.html import render
from kernelgate.dashboard.content.links import Links, topic_of
from kernelgate.gate.judgement import Verdict
from kernelgate.history.changes import Change
from kernelgate.history.entries import Entry
from kernelgate.history.spans import MAX_LISTED_COMMITS, CommitLog
from kernelgate.records.git import web_address_of
from kernelgate.records.toolchains import toolchain_of
from kernelgate.report.changes import describe_change
from kernelgate.report.next_steps import narrowing

ENTRIES_ON_A_PAGE = 25
NO_CHANGES = "No case has a step in its time, error, memory or host cost in these commits."
_LOSSES = {"time": "slower", "error": "less precise"}
_GAINS = {"time": "faster", "error": "more precise"}


class ChangeList:
    def __init__(self, project: Path, links: Links) -> None:
        self._log, self._address, self._links = CommitLog(project), web_address_of(project), links

    def entry_html(self, entry: Entry) -> Markup:
        pairs = list({one.pair.now.id: one.pair for one in entry.changes}.values())
        toolchain, device = toolchain_of(entry.run), entry.run.device
        return render(
            "entry.html",
            entry=entry,
            headline=_headline(entry.changes),
            where=f"{device.label} · {toolchain.label}" if toolchain.release else device.label,
            date=(entry.run.commit.date if entry.run.commit else entry.run.measured_at),
            cause=describe_cause(entry.changes[0].cause, pairs),
            cases=list(map(self._case_line, entry.changes)),
            case_count=len(pairs),
            unaccepted=sum(pair.now.id not in entry.accepted_cases for pair in pairs),
            suspects=self._log.suspects(entry.span, pairs),
            most_suspects=MAX_LISTED_COMMITS,
            address=self._address,
            next_step=narrowing(entry.changes[0]),
        )

    def _case_line(self, change: Change) -> CaseLine:
        run, case_id = change.pair.run, change.pair.now.id
        topic = topic_of(change.metric.worse if change.metric else Verdict.DRIFT, run.device)
        link = self._links.case(run.device, toolchain_of(run), case_id, topic)
        return CaseLine("", case_id, link, describe_change(change))


def _headline(changes: Sequence[Change]) -> str:
    """Count the cases that moved in each way, as in "3 slower, 1 with less peak memory"."""
    cases: dict[str, set[str]] = {}
    for change in changes:
        name = change.metric.name if change.metric else "error"
        known, amount = (_LOSSES, "more") if change.is_loss else (_GAINS, "less")
        cases.setdefault(known.get(name, f"with {amount} {name}"), set()).add(change.pair.now.id)
    return ", ".join(f"{len(ids)} {way}" for way, ids in cases.items())
