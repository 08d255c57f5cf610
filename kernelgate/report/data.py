"""A judgement as JSON. docs/records.md explains each field."""

from collections.abc import Sequence

import msgspec

from kernelgate.gate.figures import figures_of
from kernelgate.gate.judgement import Judgement, Status, Step
from kernelgate.records.files import to_json
from kernelgate.records.schema import FORMAT_VERSION


def json_report(judgement: Judgement) -> str:
    run = judgement.run
    cases = [
        {"id": case.id, "verdict": case.verdict, "reason": case.reason, "changed": case.changed}
        | {"time_change": case.speed and case.speed.change}
        | {"time_threshold": case.speed and case.speed.threshold}
        | {"time_interval": case.speed and case.speed.interval}
        | msgspec.structs.asdict(figures_of(case.result, run.device))
        for case in judgement.cases
    ]
    about = {"run_id": run.id, "commit": run.commit, "device": run.device}
    return json_of_steps(
        judgement.status, judgement.steps, **about, notes=judgement.notes, cases=cases
    )


def json_of_steps(status: Status, steps: Sequence[Step], **fields: object) -> str:
    """A night that made no run has a report with the same keys."""
    head = {"kind": "report", "format": FORMAT_VERSION, "status": status}
    no_run = {"run_id": None, "commit": None, "device": None}
    return to_json(head | no_run | {"steps": steps, "notes": [], "cases": []} | fields)
