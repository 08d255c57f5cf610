"""Verdicts as JUnit XML. What could not be judged is an error, never a skip."""

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from kernelgate.console import printable
from kernelgate.gate.judgement import CaseVerdict, Judgement, Status, Step
from kernelgate.report.wording import UNCHECKED, explain

_TAGS = {Status.FAILED: "failure", Status.UNJUDGED: "error"}


def junit_report(judgement: Judgement) -> str:
    return junit_of_suites({judgement.run.device.label: steps_and_cases(judgement)})


def steps_and_cases(judgement: Judgement) -> list[Step]:
    cases = [Step(case.id, case.status, (_describe(case),)) for case in judgement.cases] or [
        Step("cases", Status.UNJUDGED, ("the run has no cases",))
    ]
    return [*judgement.steps, *cases]


def _describe(case: CaseVerdict) -> str:
    mark = f" ({UNCHECKED})" if case.result and case.result.unchecked else ""
    return ": ".join(filter(None, [case.verdict + mark, explain(case)]))


def junit_of_suites(suites: Mapping[str, Sequence[Step]]) -> str:
    root = ElementTree.Element("testsuites")
    for name, steps in suites.items():
        _add_suite(root, name, steps)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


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
        lines = [printable(line) for line in step.details]  # XML cannot hold control characters
        message = {"message": "".join(lines[:1])} if step.status in _TAGS else {}
        tag = _TAGS.get(step.status, "system-out")
        ElementTree.SubElement(case, tag, message).text = "\n".join(lines)
