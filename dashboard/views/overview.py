"""Did anything get slower or less precise, on which card, at which commit, and why?"""

from collections.abc import Sequence
from datetime import UTC, datetime

import streamlit as st

from kernelgate.dashboard.content import case_table, verdicts
from kernelgate.dashboard.content.columns import Row
from kernelgate.dashboard.parts import about_card, age_of, show_text, warn_if_uncommitted
from kernelgate.dashboard.tables import show_table
from kernelgate.dashboard.view import View
from kernelgate.gate.judgement import Status, Verdict
from kernelgate.history.card_history import CardHistory
from kernelgate.history.moves import largest_moves
from kernelgate.history.standing import standing_at, standing_of
from kernelgate.report.markdown import markdown_text
from kernelgate.report.wording import INTERPRETER_NOTE, conclusion_of

_MAX_FINDINGS, _MAX_LINKS_IN_A_FINDING = 8, 12
_ALL = ""
_BANNERS = {
    Status.FAILED: (st.error, ":material/cancel:"),
    Status.UNJUDGED: (st.warning, ":material/help:"),
    Status.PASSED: (st.success, ":material/check_circle:"),
}


def show(view: View) -> None:
    st.header("Overview", anchor=False)
    for card in view.cards:
        if card.committed:
            _show_banner(card)
            _show_findings(view, card)
        elif not card.unread:
            _say_that_nothing_is_committed(card)
        _show_newer_uncommitted_run(view, card)
    st.subheader(f"Cases on {markdown_text(view.card.device.label)}", anchor=False)
    _show_cases(view)


def _say_that_nothing_is_committed(card: CardHistory) -> None:
    name = markdown_text(card.device.label)
    advice = "" if card.device.is_host else " Commit, and run `kernelgate bench --record`."
    st.info(f"**No committed run** on {name}, only local runs or dirty trees.{advice}")


def _show_banner(card: CardHistory) -> None:
    standing = standing_of(card)
    run, oldest = standing.latest, verdicts.oldest_measurement(standing)
    parts = [
        f"**{conclusion_of(standing.judgement)}** on {markdown_text(card.device.label)}",
        f"measured {age_of(run.head.measured_at)}",
    ]
    if oldest < run.head.measured_at:
        parts[-1] += f", some cases {age_of(oldest)}"
    if not card.device.is_interpreter and datetime.now(UTC) - oldest > verdicts.STALE_AFTER:
        parts.append(":orange-badge[:material/schedule: stale]")
    parts += [f":gray-badge[{badge}]" for badge in verdicts.badges_of(card)]
    banner, icon = _BANNERS[standing.judgement.status]
    commit = markdown_text(f"{run.commit_label} {run.subject}"[:200])
    banner(f"{' · '.join(parts)}  \nat {commit}", icon=icon)


def _show_findings(view: View, card: CardHistory) -> None:
    standing = standing_of(card)
    if night := verdicts.describe_night(standing):
        st.caption(night)
    for note in verdicts.notes_of(standing):
        st.caption(markdown_text(note))
    findings = verdicts.findings_of(standing)
    rest = sum(len(finding.case_ids) for finding in findings)
    for finding in findings[:_MAX_FINDINGS]:
        worst, *others = finding.case_ids[:_MAX_LINKS_IN_A_FINDING]
        rest -= 1 + len(others)
        with st.container(border=True, gap="xxsmall"):
            _link_to_case(view, card, worst, finding.verdict)
            for line in finding.lines:
                show_text(line)
            for case_id in others:
                _link_to_case(view, card, case_id, finding.verdict)
    if rest:
        link = view.filters.shared(card=card.device.label)
        st.page_link(
            "views/overview.py", label=f"{rest} more in this card's table", query_params=link
        )


def _link_to_case(view: View, card: CardHistory, case_id: str, verdict: Verdict) -> None:
    topic = verdicts.topic_of(verdict)
    query = view.filters.shared(card=card.device.label, case=case_id)
    st.page_link(
        "views/precision.py" if topic == "precision" else "views/speed.py",
        label=f"**{verdict.capitalize()}:** {markdown_text(case_id[:200])}",
        icon=":material/show_chart:",
        query_params=query | {"show": "costs"} if topic == "costs" else query,
    )


def _show_newer_uncommitted_run(view: View, card: CardHistory) -> None:
    """Whoever has just run `bench` looks for that run."""
    run = card.runs[-1]
    if not run.is_committed:
        conclusion = conclusion_of(standing_at(card, run).judgement)
        age = age_of(run.head.measured_at)
        st.page_link(
            "views/overview.py",
            label=f":gray-badge[{run.origin}] {conclusion} · {run.commit_label} · {age}",
            query_params=view.filters.shared(card=card.device.label, run=run.head.id),
        )


def _show_cases(view: View) -> None:
    card = view.card
    search_column, operation_column, run_column = st.columns([2, 2, 3])
    with run_column:
        standing = view.choose_standing()
    is_latest = bool(card.committed) and standing is standing_of(card)
    if not is_latest:
        warn_if_uncommitted(standing.latest)
        show_text(f"This run, as the gate judges it today. {conclusion_of(standing.judgement)}")
    if card.device.is_interpreter:
        st.info(INTERPRETER_NOTE)
    rows, columns = case_table.case_table(card, standing)
    groups = case_table.by_operation(rows)
    with search_column:
        words = view.filters.text("search", "Search names and verdicts").casefold().split()
    with operation_column:
        options = {_ALL: "All"} | {name: f"{name} ({len(groups[name])})" for name in sorted(groups)}
        operation = view.filters.one("operation", "Operation", options)
    found = [
        row
        for row in (groups[operation] if operation else rows)
        if all(word in f"{row['Case']} {row['Verdict']}".casefold() for word in words)
    ]
    if rows and not found:
        st.info("No case matches that.")
    show_table("cases", found, columns, about_card(card))
    if note := case_table.note_on_borrowed_peers(found):
        st.caption(note)
    left, right = st.columns(2, gap="large")
    with left:
        _show_operations(card, rows)
    if is_latest:
        with right:
            _show_moves(view)


def _show_operations(card: CardHistory, rows: Sequence[Row]) -> None:
    summaries, columns = case_table.operation_rows(rows), case_table.OPERATION_COLUMNS
    if summaries:
        st.subheader("By operation", anchor=False)
        show_table("operations", summaries, columns, about_card(card))


def _show_moves(view: View) -> None:
    st.subheader(verdicts.MOVES_TITLE, anchor=False)
    moves = largest_moves(view.card, standing_of(view.card))
    with st.container(gap="xxsmall"):
        for move in moves:
            _link_to_case(view, view.card, move.case_id, move.verdict)
            show_text(verdicts.describe_move(move))
    if not moves:
        st.caption(verdicts.NO_MOVES)


if __name__ == "__main__":
    show(View.current())
