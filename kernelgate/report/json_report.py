"""A report as JSON. docs/records.md explains each field."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from kernelgate.gate.figures import figures_of
from kernelgate.gate.judgement import Judgement, Status, Step
from kernelgate.records.files import to_json
from kernelgate.records.schema import FORMAT_VERSION
from kernelgate.report.model import Report
from kernelgate.report.sentences import each_in_words, words


def json_report(report: Report) -> str:
    if card := report.only_card:
        return to_json(_of_card(card))
    cards = {"cards": list(map(_of_card, report.cards))} if report.is_of_a_cluster else {}
    return to_json(_without_a_run(report.status, report.steps) | cards)


def _without_a_run(status: Status, steps: Sequence[Step]) -> dict[str, object]:
    """Every report has these keys, even that of a night that made no run."""
    worded = [replace(step, details=tuple(each_in_words(step.details))) for step in steps]
    head = {"kind": "report", "format": FORMAT_VERSION, "status": status}
    no_run = {"run_id": None, "commit": None, "device": None}
    return {**head, **no_run, "steps": worded, "notes": [], "cases": []}


def _of_card(judgement: Judgement) -> dict[str, object]:
    run = judgement.run
    cases = [
        {
            "id": case.id,
            "verdict": case.verdict,
            "reason": words(*case.reasons),
            "changed": each_in_words(case.changed),
            "time_change": case.speed and case.speed.change,
            "time_threshold": case.speed and case.speed.threshold,
            "time_interval": case.speed and case.speed.interval,
            **msgspec.structs.asdict(figures_of(case.result, run.device)),
        }
        for case in judgement.cases
    ]
    return _without_a_run(judgement.status, judgement.steps) | {
        "run_id": run.id,
        "commit": run.commit,
        "device": run.device,
        "notes": each_in_words(judgement.notes),
        "cases": cases,
    }
