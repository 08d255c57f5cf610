"""What the shell hands to a page, and the filters that several pages have."""

from collections.abc import Mapping
from dataclasses import dataclass

import streamlit as st

from kernelgate.dashboard.data.archive import Snapshot
from kernelgate.dashboard.data.series import Series
from kernelgate.dashboard.filters import Filters
from kernelgate.gate.judgement import CaseVerdict, Status
from kernelgate.history.card_history import CardHistory
from kernelgate.history.standing import Standing, standing_at, standing_of
from kernelgate.records.stored_run import StoredRun

_SPANS = {"30": "Last 30", "100": "Last 100", "365": "Last 365", "1000": "Last 1,000", "all": "All"}
_LATEST = "latest"
_HASH_DIGITS, RUN_DIGITS = 7, 8  # that the pages show


@dataclass(frozen=True)
class View:
    snapshot: Snapshot
    cards: list[CardHistory]  # failures first
    card: CardHistory
    filters: Filters

    def make_current(self) -> None:
        st.session_state["view"] = self

    @staticmethod
    def current() -> "View":
        """Streamlit runs a page as a script, which takes no arguments."""
        view: View = st.session_state["view"]
        return view

    def choose_standing(self) -> Standing:
        runs = {run.head.id: run for run in reversed(self.card.runs)}
        labels = {run_id: _describe(run) for run_id, run in runs.items()}
        latest = "Each case's latest committed run" if self.card.committed else "The latest run"
        options = {_LATEST: latest} | labels
        chosen = self.filters.one("run", "Run", options, resolve=lambda x: key_named(x, runs))
        return standing_of(self.card) if chosen == _LATEST else standing_at(self.card, runs[chosen])

    def choose_commits(self) -> int | None:
        """How many of the last to show."""
        with st.sidebar:
            span = self.filters.one("commits", "Commits", _SPANS, "100")
        return None if span == "all" else int(span)

    def choose_series(self) -> Series:
        card = self.card
        default = next(iter(cases_worth_charting(card)), None)
        case_id = self.filters.one("case", "Case", card.case_ids, default, resets=("output",))
        runs, commits = card.runs, self.choose_commits()
        has_both = any(case_id in run.cases for run in card.committed) and runs != card.committed
        with st.sidebar:
            if has_both and not self.filters.switch("uncommitted", "Local runs and dirty trees"):
                runs = card.committed
        return Series.of(card, case_id, runs, commits)

    def choose_tab(self, title: str, labels: Mapping[str, str]) -> str:
        """Beside the page's title."""
        with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
            st.header(title, anchor=False, width="content")
            return self.filters.tab("show", labels)


def key_named(name: str, runs: Mapping[str, StoredRun]) -> str | None:
    """Find the key that a link means by a commit's hash, or by the end of a run's id.

    Of several runs, the first committed one counts.
    """
    digits, _, dirty = name.lower().replace(" ", "+").partition("+")  # a URL's + is a space

    def is_named(run: StoredRun) -> bool:
        commit = run.head.commit
        if commit and len(digits) >= _HASH_DIGITS and commit.id.startswith(digits):
            return commit.dirty == (dirty == "dirty")
        return run.head.id[-RUN_DIGITS:] == name

    named = [key for key, run in runs.items() if is_named(run)]
    return min(named, key=lambda key: not runs[key].is_committed, default=None)


def cases_worth_charting(card: CardHistory) -> list[str]:
    """Failures, then cases with a long history, and of those the ones that take longest."""
    cases = standing_of(card).cases
    starts: dict[str, int] = {}
    for place, run in enumerate(card.runs):
        starts |= {
            case.id: place for case in cases if case.id in run.cases and case.id not in starts
        }
        if len(starts) == len(cases):
            break

    def rank(case: CaseVerdict) -> tuple[int, float]:
        return (-1, 0) if case.status is Status.FAILED else (starts[case.id], -_time_us(case))

    return [case.id for case in sorted((one for one in cases if one.id in starts), key=rank)]


def _describe(run: StoredRun) -> str:
    count = f"{len(run.cases)} cases"
    return " · ".join(
        [run.commit_label, run.origin, run.measured, count, run.head.id[-RUN_DIGITS:]]
    )


def _time_us(case: CaseVerdict) -> float:
    return case.result.time.median_us if case.result and case.result.time else 0
