"""Two commits, or two cards, with the largest change first."""

from collections.abc import Sequence

import streamlit as st

from kernelgate.dashboard.charts.changes import changes_chart
from kernelgate.dashboard.content.columns import CASE, VERDICT, number, text, time
from kernelgate.dashboard.data.comparison import (
    Difference,
    Side,
    differences,
    is_newer,
    runs_between,
    sides_of,
)
from kernelgate.dashboard.parts import about_card, show_chart, show_text, warn_if_uncommitted
from kernelgate.dashboard.tables import show_table
from kernelgate.dashboard.view import RUN_DIGITS, View, key_named
from kernelgate.records.stored_run import StoredRun
from kernelgate.report.wording import INTERPRETER_NOTE

_SAME = "same"


def show(view: View) -> None:
    st.header("Compare", anchor=False)
    a, b = _choose_sides(view)
    warn_if_uncommitted(a.last, "A")
    warn_if_uncommitted(b.last, "B")
    if a.card.device.is_interpreter or b.card.device.is_interpreter:
        st.info(INTERPRETER_NOTE)
    if a == b:
        st.info("A and B are the same. Choose another commit or card for one of them.")
    if is_newer(a, b):
        st.info("**A is newer than B**, so what is slower here has become faster since.")
    found = differences(a, b)
    _show_differences(found, a, b)
    if any(one.time_change for one in found):
        show_chart(changes_chart(found))
    st.subheader("What changed around it", anchor=False)
    _show_surroundings(a, b)
    _show_commits_between(a, b)


def _choose_sides(view: View) -> tuple[Side, Side]:
    """B is on the sidebar's card. A is by default the commit before it, or the same one."""
    card_column, a_column, b_column = st.columns([2, 3, 3])
    sides = sides_of(view.card)
    with b_column:
        b_key = _choose_key(view, "b", "B, on the sidebar's card", sides, _newest(sides))
    b = sides[b_key]
    cards = {_SAME: view.card} | {card.device.label: card for card in view.cards}
    with card_column:
        names = {label: label for label in cards} | {_SAME: "The same as B's"}
        label = view.filters.one("a_card", "A's card", names, resets=("a",))
    if cards[label] is view.card:
        earlier = list(sides)[: list(sides).index(b_key)]
        default = _newest({key: sides[key] for key in earlier}) or b_key
    else:
        sides = sides_of(cards[label])
        default = b_key if b_key in sides else _newest(sides)
    with a_column:
        return sides[_choose_key(view, "a", "A", sides, default)], b


def _choose_key(view: View, name: str, label: str, sides: dict[str, Side], default: str) -> str:
    runs = {key: side.last for key, side in reversed(sides.items())}
    labels = {key: _describe(run) for key, run in runs.items()}
    return view.filters.one(name, label, labels, default, resolve=lambda x: key_named(x, runs))


def _describe(run: StoredRun) -> str:
    mark = "" if run.is_committed else f" ({run.origin}, {run.head.id[-RUN_DIGITS:]})"
    return f"{run.commit_label}{mark} {run.subject[:80]}"


def _newest(sides: dict[str, Side]) -> str:
    committed = [key for key, side in sides.items() if side.last.is_committed]
    return (committed or list(sides) or [""])[-1]


def _show_differences(found: Sequence[Difference], a: Side, b: Side) -> None:
    a_time, b_time = (
        f"{name} {'host µs' if side.card.device.is_host else 'µs'}"
        for name, side in (("A", a), ("B", b))
    )
    rows = [
        {
            "Case": one.case_id,
            "Verdict": str(one.verdict),
            a_time: one.a_us,
            b_time: one.b_us,
            "Time %": one.time_change and 100 * one.time_change,
            "Output": one.error.output,
            "A error": one.error.a,
            "B error": one.error.b,
            "Error %": one.error.change and 100 * one.error.change,
            "Changed with it": ", ".join(one.changed),
            "Note": one.note,
        }
        for one in found
    ]
    columns = {
        "Case": CASE,
        "Verdict": VERDICT,
        **dict.fromkeys([a_time, b_time], time()),
        "Time %": number("%+.1f", "From A to B; above zero is slower"),
        "Output": text(help="The one whose error changed most"),
        **dict.fromkeys(["A error", "B error"], number("%.2e", "Relative L2, against float64")),
        "Error %": number("%+.1f", "From A to B; above zero is less precise"),
        **dict.fromkeys(["Changed with it", "Note"], text()),
    }
    show_table("comparison", rows, columns, {"A": _source(a), "B": _source(b)})
    if any(one.verdict for one in found):
        st.caption(
            "Verdicts are the gate's, with A as the baseline. Cards of one model differ by a few "
            "per cent; `kernelgate compare` measures both commits on one."
        )


def _source(side: Side) -> str:
    return f"{side.last.commit_label}, {side.last.origin}, {side.card.device.label}"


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
    reasons = {one.run_id: one.reason for each in b.card.baselines for one in each.acceptances}
    commits: dict[str, dict[str, str]] = {}
    for run in reversed(runs_between(a, b)):
        row = commits.setdefault(
            run.commit_key, {"Commit": run.commit_label, "Subject": run.subject}
        )
        if run.head.id in reasons:
            row.setdefault("Baseline accepted", reasons[run.head.id])
    if commits:
        st.subheader("Measured commits from one to the other", anchor=False)
        columns = dict.fromkeys(["Commit", "Subject", "Baseline accepted"], text())
        show_table("commits", list(commits.values()), columns, about_card(b.card))


if __name__ == "__main__":
    show(View.current())
