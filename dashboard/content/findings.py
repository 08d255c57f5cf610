"""What is wrong on a card, and since when. Cases that share a cause are one finding."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup

from kernelgate.dashboard.content.causes import describe_cause
from kernelgate.dashboard.content.html import render
from kernelgate.dashboard.content.links import Links, topic_of
from kernelgate.dashboard.content.status_lines import name_of
from kernelgate.gate.judgement import WORST_FIRST, CaseVerdict, Status, Verdict
from kernelgate.gate.pairs import Pair
from kernelgate.history.attribution import cause_of, cause_of_error
from kernelgate.history.card_history import CardHistory
from kernelgate.history.moves import largest_moves
from kernelgate.history.onsets import Onset
from kernelgate.history.spans import Span
from kernelgate.history.standing import Standing, standings_of, steps_of
from kernelgate.report.sentences import each_in_words, listed, words

_MOST_FINDINGS, _MOST_CASES = 30, 50  # the table of cases has them all


class CaseLine(NamedTuple):
    verdict: str
    case_id: str
    link: str
    details: str


@dataclass(frozen=True)
class Finding:
    status: Status
    where: str
    table_link: str
    lines: list[str]  # since when, and the cause
    cases: Sequence[CaseLine] = ()  # the worst first
    more_cases: int = 0


def findings_of(card: CardHistory, standing: Standing, links: Links) -> Iterator[Finding]:
    where, table = name_of(standing), links.cases(card.device, standing.toolchain)
    for step in standing.judgement.steps:
        if step.status is not Status.PASSED:
            lines = [f"{step.name}: {step.status.value}", *_plain(each_in_words(step.details))]
            yield Finding(step.status, where, table, lines)
    groups: dict[object, list[tuple[CaseVerdict, Pair | None]]] = defaultdict(list)
    for case in () if standing.judgement.lacks_only_a_baseline else standing.cases:
        if case.status is not Status.PASSED:
            pair = _across(onset := standing.onsets.get(case.id), case.id)
            cause = (_cause(card, case, pair), *pair.upgrades()) if pair else case.verdict
            groups[onset, cause].append((case, pair))
    for group in groups.values():
        (worst, pair), onset = group[0], standing.onsets.get(group[0][0].id)
        lines = [_since(onset)] if onset else []
        if pair:
            lines.append(describe_cause(_cause(card, worst, pair), [x for _, x in group if x]))
        elif shared := [x for x in worst.changed if all(x in one.changed for one, _ in group)]:
            lines.append(f"Other than in the baseline: {listed(shared)}.")
        cases = [
            _case_line(card, standing, case.id, case.verdict, words(*case.reasons), links)
            for case, _ in group[:_MOST_CASES]
        ]
        yield Finding(worst.status, where, table, lines, cases, len(group) - len(cases))


def notes_of(standing: Standing) -> list[str]:
    notes = _plain(each_in_words(standing.judgement.notes))
    if night := standing.night:
        steps = steps_of(night)
        results = ", ".join(f"{step.name} {step.status.value}" for step in steps)
        aside = "" if steps[0] in standing.judgement.steps else " That is an earlier commit."
        notes.insert(
            0, f"The night of {night.measured}, at {night.commit_label}: {results}.{aside}"
        )
    if standing.judgement.lacks_only_a_baseline:
        notes.append("To make a run the baseline: kernelgate accept RUN --reason TEXT")
    return [f"{name_of(standing)}: {note}" for note in notes]


def findings_html(findings: Sequence[Finding], notes: Sequence[str]) -> Markup:
    ordered = sorted(findings, key=lambda one: WORST_FIRST.index(one.status))
    rest = len(ordered[_MOST_FINDINGS:])
    return render("findings.html", findings=ordered[:_MOST_FINDINGS], rest=rest, notes=notes)


def moves_html(card: CardHistory, links: Links) -> Markup:
    """List the week's largest moves with each toolchain, so that one hides none of another's."""
    standings, lines = standings_of(card), []
    for standing in standings:
        own = f", with {standing.toolchain.label}" if standings[1:] else ""
        for move in largest_moves(card, standing):
            details = f"{words(move.reason)} since {move.since.commit_label}{own}"
            lines.append(_case_line(card, standing, move.case_id, move.verdict, details, links))
    return render("moves.html", lines=lines)


def _case_line(
    card: CardHistory, standing: Standing, case_id: str, verdict: Verdict, text: str, links: Links
) -> CaseLine:
    link = links.case(card.device, standing.toolchain, case_id, topic_of(verdict, card.device))
    return CaseLine(verdict.capitalize(), case_id, link, text)


def _across(onset: Onset | None, case_id: str) -> Pair | None:
    """Pair the case's results on either side of its fault's onset."""
    if not (
        onset and onset.before and case_id in onset.before.cases and case_id in onset.first.cases
    ):
        return None
    now, before = onset.first, onset.before
    return Pair(now.case(case_id), before.case(case_id), now.head, before.head)


def _cause(card: CardHistory, case: CaseVerdict, pair: Pair) -> str:
    if case.verdict is not Verdict.SLOWER:
        return cause_of_error(pair)
    return cause_of(pair, math.log(case.factor), card.settings.for_case(case.id, "card_spread"))


def _plain(texts: Sequence[str]) -> list[str]:
    return [text.replace("`", "") for text in texts]


def _since(onset: Onset) -> str:
    first, before = onset.first, onset.before
    commit = f"{first.commit_label} “{first.subject}”" if first.subject else first.commit_label
    if before is None:
        return f"Since {commit}, the first run that could tell."
    if before.commit_key == first.commit_key:
        return f"Since {first.measured}, though {commit} had been measured before."
    if Span(before.head.commit, first.head.commit).is_one_commit:
        return f"Since {commit}."
    span = f"Since a commit after {before.commit_label}, up to {first.commit_label}."
    runs = "run" if onset.untold == 1 else f"{onset.untold} runs"
    return f"{span} The {runs} between them could not be judged." if onset.untold else span
