"""Steps in the history as a terminal table and as JSON."""

from collections.abc import Sequence

from kernelgate.console import print_line, print_table
from kernelgate.gate.metrics import TIME
from kernelgate.history.changes import Change
from kernelgate.history.spans import Span
from kernelgate.records.files import to_json
from kernelgate.records.schema import FORMAT_VERSION, Commit, Run
from kernelgate.report.sentences import each_in_words, listed
from kernelgate.report.units import describe_step

_SUBJECT_CHARACTERS = 50


def print_changes(changes: Sequence[Change], runs: int) -> None:
    for device in dict.fromkeys(change.pair.run.device for change in changes):
        print_line(device.label, "bold")
        rows = [_row(change) for change in changes if change.pair.run.device == device]
        header = ["Commits", "Subject", "Case", "Figure", "Cause", "Changed with it"]
        print_table([*header, "Before", "After", "Change"], rows, left=len(header))
    print_line(f"Steps in {runs} runs: {len(changes)}", "bold")


def changes_json(changes: Sequence[Change]) -> str:
    steps = [
        {
            "device": change.pair.run.device,
            "case": change.pair.now.id,
            "figure": change.figure,
            "before": change.before,
            "after": change.after,
            "cause": change.cause,
            "run_id": change.pair.run.id,
            "commit": change.pair.run.commit,
            "previous_commit": change.pair.origin.commit,
            "changed": each_in_words(change.pair.changes()),
        }
        for change in changes
    ]
    return to_json({"kind": "changes", "format": FORMAT_VERSION, "changes": steps})


def describe_change(change: Change) -> str:
    before, after, metric = change.before, change.after, change.metric
    size = f" ({after / before - 1:+.1%})" if before and after is not None else ""
    if metric and before is not None and after is not None:
        ends = f"{metric.show(before)} → {metric.show(after)} {metric.unit}"
        return f"{metric.name}: {describe_step(before, after) if metric is TIME else ends}{size}"
    errors = ("not finite" if one is None else f"{one:.4g}" for one in (before, after))
    return f"{change.figure}: {' → '.join(errors)}{size}"


def _row(change: Change) -> list[str]:
    pair, before, after = change.pair, change.before, change.after
    return [
        f"{_label(pair.origin.commit)}..{_label(pair.run.commit)}",
        Span.of(pair).subject[:_SUBJECT_CHARACTERS],
        pair.now.id + _host_label(pair.run),
        change.figure,
        change.cause,
        listed(pair.changes()),
        *("not finite" if value is None else f"{value:.4g}" for value in (before, after)),
        f"{after / before - 1:+.1%}" if before and after is not None else "–",
    ]


def _label(commit: Commit | None) -> str:
    return commit.label if commit else "none"


def _host_label(run: Run) -> str:
    """Tells apart the histories that one benchmark has under several Pythons or machines."""
    parts = run.versions.get("implementation"), run.versions.get("python"), run.card_id
    return f" ({' '.join(filter(None, parts))})" if run.device.is_host and any(parts) else ""
