"""Did anything get slower or less precise, on which card, at which commit, and why?"""

from collections.abc import Iterator
from datetime import UTC, datetime

import streamlit as st

from kernelgate.dashboard.app_links import CASES_ANCHOR
from kernelgate.dashboard.content import case_table, findings
from kernelgate.dashboard.content.search import is_found
from kernelgate.dashboard.content.status_lines import (
    StatusLine,
    line_of,
    lines_of_card,
    status_html,
    unread_line,
)
from kernelgate.dashboard.parts import about_card, show_text, warn_if_uncommitted
from kernelgate.dashboard.tables import show_table
from kernelgate.dashboard.view import View, Visit
from kernelgate.history.standing import standing_at, standings_of
from kernelgate.report.wording import INTERPRETER_NOTE, conclusion_of

_ALL = ""


def show(visit: Visit) -> None:
    standings = [(card, one) for card in visit.cards for one in standings_of(card)]
    found = [x for card, one in standings for x in findings.findings_of(card, one, visit.links)]
    notes = [note for _, standing in standings for note in findings.notes_of(standing)]
    st.html(status_html(_lines(visit), datetime.now(UTC)) + findings.findings_html(found, notes))
    if not standings:
        st.info("**No committed run** yet. Commit, and run `kernelgate bench --record`.")
    _show_cases(visit.open("Cases", anchor=CASES_ANCHOR))


def _lines(visit: Visit) -> Iterator[StatusLine]:
    yield from map(unread_line, visit.snapshot.unread_cards)
    for card in visit.cards:
        yield from lines_of_card(card, visit.links)
        if not (run := card.runs[-1]).is_committed:  # whoever has just run `bench` looks for it
            standing = standing_at(card, run)
            yield line_of(
                standing, visit.links.cases(card.device, standing.toolchain, run=run.head.id)
            )


def _show_cases(view: View) -> None:
    card = view.card
    search_column, group_column, run_column = st.columns([2, 2, 3])
    with run_column:
        standing = view.choose_standing()
    is_latest = standing is view.standing and standing.latest.is_committed
    if not is_latest:
        warn_if_uncommitted(standing.latest)
        show_text(f"This run, as the gate judges it today. {conclusion_of(standing.judgement)}")
    if card.device.is_interpreter:
        st.info(INTERPRETER_NOTE)
    rows, columns = case_table.case_table(card, standing)
    groups = case_table.by_group(rows)
    with search_column:
        typed = view.filters.text("search", "Search names and verdicts")
    with group_column:
        options = {_ALL: "All"} | {name: f"{name} ({len(groups[name])})" for name in sorted(groups)}
        group = view.filters.one("operation", "Operation or file", options)
    candidates = groups[group] if group else rows
    found = [row for row in candidates if is_found(typed, f"{row['Case']} {row['Verdict']}")]
    if not found:
        st.info("No case matches that." if rows else "This run has no cases.")
    show_table("cases", found, columns, about_card(card), view.link_to, case_table.by_group)
    if note := case_table.note_on_borrowed_peers(found):
        st.caption(note)
    left, right = st.columns(2, gap="large")
    with left:
        if summaries := case_table.group_rows(rows):
            st.subheader("By operation or file", anchor=False)
            show_table("operations", summaries, case_table.GROUP_COLUMNS, about_card(card))
    if is_latest:
        right.html(findings.moves_html(card, view.visit.links))


if __name__ == "__main__":
    show(Visit.current())
