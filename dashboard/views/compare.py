"""Two commits, toolchains or cards, with the largest change first."""

from collections import defaultdict
from collections.abc import Iterable

import streamlit as st

from kernelgate.dashboard.charts.changes import changes_chart
from kernelgate.dashboard.content.columns import text
from kernelgate.dashboard.content.comparison_table import (
    VERDICT_NOTE,
    caveat_of,
    comparison_table,
    summary_of,
)
from kernelgate.dashboard.data.comparison import (
    Side,
    differences,
    keys_side_by_side,
    newest,
    runs_between,
    sides_of,
    with_other_toolchains,
)
from kernelgate.dashboard.parts import about_card, show_chart, show_text, warn_if_uncommitted
from kernelgate.dashboard.tables import show_table
from kernelgate.dashboard.view import RUN_DIGITS, View, Visit, key_named
from kernelgate.history.standing import standing_of
from kernelgate.records.stored_run import StoredRun
from kernelgate.records.toolchains import toolchain_of
from kernelgate.report.wording import INTERPRETER_NOTE

_SAME = "same"


def show(visit: Visit) -> None:
    view = visit.open("Compare")
    a, b = _choose_sides(view)
    warn_if_uncommitted(a.last, "A")
    warn_if_uncommitted(b.last, "B")
    if a.card.device.is_interpreter or b.card.device.is_interpreter:
        st.info(INTERPRETER_NOTE)
    if caveat := caveat_of(a, b):
        st.info(caveat)
    found = differences(a, b)
    show_text(summary_of(found, a, b))
    rows, columns = comparison_table(found, a, b)
    show_table("comparison", rows, columns, {"A": _source(a), "B": _source(b)}, view.link_to)
    if any(one.verdict for one in found):
        st.caption(VERDICT_NOTE)
    if any(one.time_change for one in found):
        show_chart(changes_chart(found))
    st.subheader("What changed around it", anchor=False)
    _show_surroundings(a, b)
    _show_commits_between(a, b)


def _choose_sides(view: View) -> tuple[Side, Side]:
    """B has the page's card and toolchain. If A has them too, it is by default one earlier."""
    b_column, a_column, card_column, toolchain_column = st.columns([3, 3, 2, 1.5])
    cards = {_SAME: view.card} | {card.device.label: card for card in view.visit.cards}
    with card_column:
        card = cards[view.filters.one("a_card", "A's card", _offering(cards))]
    usual = view.toolchain if view.toolchain in card.toolchains else standing_of(card).toolchain
    toolchains = {_SAME: usual} | {one.label: one for one in card.toolchains}
    toolchain = usual
    if card.toolchains[1:]:
        with toolchain_column:
            toolchain = toolchains[
                view.filters.one("a_toolchain", "A's toolchain", _offering(toolchains))
            ]
    is_one_line = (card, toolchain) == (view.card, view.toolchain)
    of_a, of_b = (
        sides_of(*one, strictly=not is_one_line)
        for one in ((card, toolchain), (view.card, view.toolchain))
    )
    a_default, b_default = keys_side_by_side(of_a, of_b)
    own = set(of_b)
    if is_one_line:
        of_a = of_b = with_other_toolchains(card, of_b)
    with b_column:
        b_key = _choose_key(view, "b", "B, which is judged", of_b, b_default)
    if is_one_line:
        earlier = list(of_b)[: list(of_b).index(b_key)]
        a_default = newest({key: of_b[key] for key in earlier if key in own}) or b_key
    elif b_key in of_a:
        a_default = b_key
    with a_column:
        return of_a[_choose_key(view, "a", "A", of_a, a_default)], of_b[b_key]


def _offering(labels: Iterable[str]) -> dict[str, str]:
    return {label: label for label in labels} | {_SAME: "As B's"}


def _choose_key(view: View, name: str, label: str, sides: dict[str, Side], default: str) -> str:
    runs = {key: side.last for key, side in reversed(sides.items())}
    labels = {
        key: _describe(run, with_toolchain=bool(view.card.toolchains[1:]))
        for key, run in runs.items()
    }
    return view.filters.one(name, label, labels, default, resolve=lambda x: key_named(x, runs))


def _describe(run: StoredRun, *, with_toolchain: bool) -> str:
    mark = "" if run.is_committed else f" ({run.origin}, {run.head.id[-RUN_DIGITS:]})"
    mark += f" ({toolchain_of(run.head).label})" if with_toolchain else ""
    return f"{run.commit_label}{mark} {run.subject[:80]}"


def _source(side: Side) -> str:
    run = side.last
    return ", ".join(
        [run.commit_label, run.origin, side.card.device.label, toolchain_of(run.head).label]
    )


def _show_surroundings(a: Side, b: Side) -> None:
    of_a, of_b = _surroundings(a), _surroundings(b)
    rows = [
        {"What": name, "A": of_a.get(name, ""), "B": of_b.get(name, "")}
        for name in of_a | of_b
        if of_a.get(name) != of_b.get(name)
    ]
    about = {"Side A": _source(a), "Side B": _source(b)}
    show_table("surroundings", rows, dict.fromkeys(["What", "A", "B"], text()), about)
    if same := [name for name in of_a if of_a[name] == of_b.get(name)]:
        show_text(f"The same: {', '.join(same)}")


def _surroundings(side: Side) -> dict[str, str]:
    """Describe the surroundings of every run that gives the side a case."""
    found: dict[str, dict[str, None]] = {}
    for run in dict.fromkeys(side.sources.values()):
        head = run.head
        about = {
            "commit": f"{run.commit_label} {run.subject}".strip(),
            "kind of card": head.device.label,
            "card": head.card_id,
            "timing method": head.method,
        }
        for name, value in (about | head.versions).items():
            if value:
                found.setdefault(name, {})[value] = None
    return {name: ", ".join(values) for name, values in found.items()}


def _show_commits_between(a: Side, b: Side) -> None:
    reasons: dict[str, dict[str, None]] = defaultdict(dict)  # a run can be accepted case by case
    for acceptance in (one for each in b.card.baselines for one in each.acceptances):
        reasons[acceptance.run_id][acceptance.reason] = None
    commits: dict[str, list[StoredRun]] = defaultdict(list)
    for run in reversed(runs_between(a, b)):
        commits[run.commit_key].append(run)
    rows = [
        {
            "Commit": runs[0].commit_label,
            "Subject": runs[0].subject,
            "Baseline accepted": " · ".join(x for run in runs for x in reasons[run.head.id])
            or None,
        }
        for runs in commits.values()
    ]
    if commits:
        st.subheader("Measured commits from one to the other", anchor=False)
        columns = dict.fromkeys(["Commit", "Subject", "Baseline accepted"], text())
        show_table("commits", rows, columns, about_card(b.card))


if __name__ == "__main__":
    show(Visit.current())
