"""Verdicts as JUnit XML. What could not be judged is an error, never a skip."""

from collections.abc import Sequence
from xml.etree import ElementTree

from kernelgate.console import printable
from kernelgate.gate.judgement import CaseVerdict, Judgement, Status, Step
from kernelgate.report.model import Report
from kernelgate.report.sentences import each_in_words
from kernelgate.report.wording import UNCHECKED, explain

_TAGS = {Status.FAILED: "failure", Status.UNJUDGED: "error"}


def junit_report(report: Report) -> str:
    root = ElementTree.Element("testsuites")
    for card in report.cards:
        _add_suite(root, card.run.device.label, _steps_and_cases(card))
    if report.steps:
        _add_suite(root, report.command, report.steps)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _steps_and_cases(judgement: Judgement) -> list[Step]:
    cases = [Step(case.id, case.status, (_describe(case),)) for case in judgement.cases] or [
        Step("cases", Status.UNJUDGED, ("the run has no cases",))
    ]
    return [*judgement.steps, *cases]


def _describe(case: CaseVerdict) -> str:
    mark = f" ({UNCHECKED})" if case.result and case.result.unchecked else ""
    return ": ".join(filter(None, [case.verdict + mark, explain(case)]))


def _add_suite(root: ElementTree.Element, name: str, steps: Sequence[Step]) -> None:
    statuses = [step.status for step in steps]
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=printable(name),
        tests=str(len(steps)),
        failures=str(statuses.count(Status.FAILED)),
        errors=str(statuses.count(Status.UNJUDGED)),
        skipped="0",
    )
    for step in steps:
        case = ElementTree.SubElement(
            suite, "testcase", classname=printable(name), name=printable(step.name)
        )
        # XML cannot hold control characters.
        lines = list(map(printable, each_in_words(step.details)))
        message = {"message": "".join(lines[:1])} if step.status in _TAGS else {}
        tag = _TAGS.get(step.status, "system-out")
        ElementTree.SubElement(case, tag, message).text = "\n".join(lines)
