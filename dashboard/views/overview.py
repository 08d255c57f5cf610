"""Did anything get slower or less precise, on which card, at which commit, and why?"""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

import streamlit as st

from kernelgate.dashboard.case_table import show_cases
from kernelgate.dashboard.data.card_history import CardHistory
from kernelgate.dashboard.data.standing import Onset, standing_at, standing_of
from kernelgate.dashboard.parts import age_of, show_text, warn_if_uncommitted
from kernelgate.dashboard.view import View
from kernelgate.gate.judgement import CaseVerdict, Status, Verdict
from kernelgate.report.markdown import markdown_text
from kernelgate.report.wording import INTERPRETER_NOTE, conclusion_of, explain

_STALE_AFTER = timedelta(hours=36)  # a night was missed
_MAX_FINDINGS = 4
_BANNERS = {
    Status.FAILED: (st.error, ":material/cancel:"),
    Status.UNJUDGED: (st.warning, ":material/help:"),
    Status.PASSED: (st.success, ":material/check_circle:"),
}


def show(view: View) -> None:
    st.header("Overview", anchor=False)
    for card in view.cards:
        _show_banner(card)
        _show_findings(view, card)
        _show_newer_uncommitted_run(view, card)

    left, right = st.columns([3, 2], vertical_alignment="bottom")
    left.subheader(f"Cases on {markdown_text(view.card.device.label)}", anchor=False)
    with right:
        standing = view.choose_standing()
    if standing is not standing_of(view.card) or not view.card.committed:
        warn_if_uncommitted(standing.latest)
        show_text(f"This run, as the gate judges it today. {conclusion_of(standing.judgement)}")
    if view.card.device.is_interpreter:
        st.info(INTERPRETER_NOTE)
    show_cases(view.card, standing)


def _show_banner(card: CardHistory) -> None:
    name = markdown_text(card.device.label)
    if not card.committed:
        advice = "" if card.device.is_host else " Commit, and run `kernelgate bench --record`."
        st.info(f"**No committed run** on {name}, only local runs or dirty trees.{advice}")
        return
    standing = standing_of(card)
    run = standing.latest
    oldest = min(standing.sources.values(), key=lambda one: one.head.measured_at, default=run)
    parts = [f"**{conclusion_of(standing.judgement)}** on {name}", f"measured {age_of(run)}"]
    if oldest.head.measured_at < run.head.measured_at:
        parts[-1] += f", some cases {age_of(oldest)}"
    if card.device.is_interpreter:
        parts.append(":gray-badge[precision only, no GPU]")
    elif datetime.now(UTC) - oldest.head.measured_at > _STALE_AFTER:
        parts.append(":orange-badge[:material/schedule: stale]")
    if card.device.is_host:
        parts.append(":gray-badge[imported host times]")
    banner, icon = _BANNERS[standing.judgement.status]
    commit = markdown_text(f"{run.commit_label} {run.subject}"[:200])
    banner(f"{' · '.join(parts)}  \nat {commit}", icon=icon)


def _show_findings(view: View, card: CardHistory) -> None:
    standing = standing_of(card)
    if not card.committed:
        return
    for note in standing.judgement.notes:
        st.caption(markdown_text(note))
    if standing.judgement.lacks_only_a_baseline:
        st.caption("`kernelgate accept RUN --reason TEXT` makes a run the baseline.")
        return
    # One commit usually breaks several cases in the same way, and that is one finding.
    findings = defaultdict(list)
    for case in standing.cases:
        if case.status is not Status.PASSED:
            findings[case.verdict, standing.onsets.get(case.id)].append(case)
    for (_, onset), cases in list(findings.items())[:_MAX_FINDINGS]:
        _show_finding(view, card, cases, onset)
    if rest := sum(map(len, list(findings.values())[_MAX_FINDINGS:])):
        link = view.filters.shared(card=card.device.label)
        st.page_link(
            "views/overview.py", label=f"{rest} more in this card's table", query_params=link
        )


def _show_finding(
    view: View, card: CardHistory, cases: list[CaseVerdict], onset: Onset | None
) -> None:
    worst, *others = cases
    page = "precision" if worst.verdict in (Verdict.DRIFT, Verdict.WRONG) else "speed"
    label = f"**{worst.verdict.capitalize()}:** {markdown_text(worst.id[:200])}"
    with st.container(border=True, gap="xxsmall"):
        st.page_link(
            f"views/{page}.py",
            label=label + (f" and {len(others)} more" if others else ""),
            icon=":material/show_chart:",
            query_params=view.filters.shared(card=card.device.label, case=worst.id),
        )
        if onset:
            show_text(_since(onset))
        if why := explain(worst):
            show_text(why)


def _since(onset: Onset) -> str:
    first, before = onset.first, onset.before
    commit = f"{first.commit_label} “{first.subject}”" if first.subject else first.commit_label
    if before is None:
        return f"Since {commit}, the first run that could tell"
    if before.commit_key == first.commit_key:
        return f"Since {first.measured}, though {commit} had been measured before"
    old, new = before.head.commit, first.head.commit
    if old and new and new.depth > old.depth + 1:
        return f"Since a commit after {old.label}, up to {commit}. Only these two were measured"
    return f"Since {commit}. The run before it was at {before.commit_label}"


def _show_newer_uncommitted_run(view: View, card: CardHistory) -> None:
    """Whoever has just run `bench` looks for that run."""
    run = card.runs[-1]
    if not run.is_committed:
        verdicts = conclusion_of(standing_at(card, run).judgement)
        st.page_link(
            "views/overview.py",
            label=f":gray-badge[{run.origin}] {verdicts} · {run.commit_label} · {age_of(run)}",
            query_params=view.filters.shared(card=card.device.label, run=run.head.id),
        )


if __name__ == "__main__":
    show(View.current())
