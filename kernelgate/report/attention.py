"""What in a judgement needs attention: the worst first, and each shared cause once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelgate.gate.judgement import CaseVerdict, Judgement, Status, severity
from kernelgate.report.sentences import each_in_words, some_of, words
from kernelgate.report.short_table import operation_of
from kernelgate.report.wording import describe_changes

_MOST_FINDINGS = 40
_LEAST_SHARING = 3  # cases, for a change to be named once for all


class Finding(NamedTuple):
    status: Status
    text: str
    changes: str = ""  # that only its own cases have


def needing_attention(judgement: Judgement) -> list[CaseVerdict]:
    """The worst first. The table already says that a case is new or faster."""
    return sorted((case for case in judgement.cases if case.needs_attention), key=severity)


def findings_of(judgement: Judgement) -> list[Finding]:
    cases = needing_attention(judgement)
    failing = [case for case in cases if case.status is not Status.PASSED]
    shared = _shared_changes(failing)
    alike = defaultdict(list)
    for case in cases:
        text = f"{case.verdict}: {words(*case.reasons)}"
        alike[Finding(case.status, text, describe_changes(case, but=shared))].append(case.id)
    found = [one._replace(text=f"{some_of(ids)}: {one.text}") for one, ids in alike.items()]
    if rest := found[_MOST_FINDINGS:]:
        more = f"And {len(rest)} more, which --verbose shows."
        found[_MOST_FINDINGS:] = [Finding(rest[0].status, more)]
    # The causes follow the cases that they are about, and passes with a caveat come last.
    place = sum(one.status is not Status.PASSED for one in found)
    found[place:place] = [Finding(Status.UNJUDGED, x) for x in _shared_lines(shared, len(failing))]
    return found


def _shared_changes(cases: Sequence[CaseVerdict]) -> dict[str, list[str]]:
    """The ids of the cases that have each."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for case in cases:
        for change in each_in_words(case.changed):
            found[change][case.id] = None
    least = max(min(len(cases), _LEAST_SHARING), 2)
    return {change: list(ids) for change, ids in found.items() if len(ids) >= least}


def _shared_lines(shared: dict[str, list[str]], failing: int) -> Iterator[str]:
    together = defaultdict(list)
    for change in sorted(shared, key=lambda one: -len(shared[one])):
        together[tuple(shared[change])].append(change)
    for ids, changes in together.items():
        operations = some_of(list(dict.fromkeys(map(operation_of, ids))))
        whose = "each of them" if len(ids) == failing else f"{len(ids)} of them ({operations})"
        yield f"Changed with {whose}: {', '.join(changes)}"
