"""What the shell hands to a page, and the filters that several pages have."""

from collections.abc import Mapping
from dataclasses import dataclass

import streamlit as st

from kernelgate.dashboard.app_links import AppLinks
from kernelgate.dashboard.content.columns import Row
from kernelgate.dashboard.content.links import topic_of
from kernelgate.dashboard.data.archive import Snapshot
from kernelgate.dashboard.data.series import Series
from kernelgate.dashboard.filters import Filters
from kernelgate.gate.judgement import CaseVerdict, Status
from kernelgate.history.card_history import CardHistory
from kernelgate.history.standing import Standing, standing_at, standing_of
from kernelgate.records.methods import UNTIMED
from kernelgate.records.stored_run import StoredRun
from kernelgate.records.toolchains import Toolchain

_SPANS = {"30": "Last 30", "100": "Last 100", "365": "Last 365", "1000": "Last 1,000", "all": "All"}
_LATEST = "latest"
_HASH_DIGITS, RUN_DIGITS = 7, 8  # that the pages show
_CARD_PIXELS, _TOOLCHAIN_PIXELS, _COMMITS_PIXELS = 290, 130, 130


@dataclass(frozen=True)
class Visit:
    snapshot: Snapshot
    cards: list[CardHistory]  # failures first
    filters: Filters

    def make_current(self) -> None:
        st.session_state["visit"] = self

    @staticmethod
    def current() -> "Visit":
        """Streamlit runs a page as a script, which takes no arguments."""
        visit: Visit = st.session_state["visit"]
        return visit

    @property
    def links(self) -> AppLinks:
        return AppLinks(self.filters.for_any_case())

    def open(
        self,
        title: str,
        *,
        with_toolchain: bool = True,
        with_commits: bool = False,
        anchor: str | None = None,
    ) -> "View":
        """Show the title with the card beside it, so that every screen says which card it is of."""
        with st.container(horizontal=True, vertical_alignment="bottom", key="heading"):
            st.header(title, anchor=anchor or False, width="stretch")
            cards = {card.device.label: card for card in self.cards}
            default = max(cards, key=lambda label: _count_named(cards[label]))
            card = cards[
                self.filters.one("card", "Card", cards.keys(), default, width=_CARD_PIXELS)
            ]
            toolchain = standing_of(card).toolchain
            if with_toolchain:
                toolchain = self._choose_toolchain(card, toolchain)
            span = "all"
            if with_commits:
                span = self.filters.one("commits", "Commits", _SPANS, "100", width=_COMMITS_PIXELS)
        return View(self, card, toolchain, None if span == "all" else int(span))

    def _choose_toolchain(self, card: CardHistory, worst: Toolchain) -> Toolchain:
        named = {one.label: one for one in card.toolchains}
        if len(named) == 1:
            return worst
        width = _TOOLCHAIN_PIXELS
        return named[
            self.filters.one("toolchain", "Toolchain", named.keys(), worst.label, width=width)
        ]


@dataclass(frozen=True)
class View:
    visit: Visit
    card: CardHistory
    toolchain: Toolchain
    commits: int | None  # how many of the last to show

    @property
    def filters(self) -> Filters:
        return self.visit.filters

    @property
    def standing(self) -> Standing:
        return standing_of(self.card, self.toolchain)

    def link_to(self, row: Row) -> str:
        topic = topic_of(row.get("Verdict"), self.card.device)
        if row.get("Method") == UNTIMED:
            topic = "precision"
        return self.visit.links.case(self.card.device, self.toolchain, row["Case"], topic)

    def choose_standing(self) -> Standing:
        runs = {run.head.id: run for run in reversed(self.card.runs)}
        labels = {run_id: _describe(run) for run_id, run in runs.items()}
        is_committed = self.standing.latest.is_committed
        latest = "Each case's latest committed run" if is_committed else "The latest run"
        options = {_LATEST: latest} | labels
        chosen = self.filters.one("run", "Run", options, resolve=lambda x: key_named(x, runs))
        return self.standing if chosen == _LATEST else standing_at(self.card, runs[chosen])

    def choose_case(self) -> str:
        default = next(iter(self.cases_worth_charting()), None)
        return self.filters.one("case", "Case", self.card.case_ids, default)

    def series_of(self, case_id: str) -> Series:
        card, runs = self.card, self.card.runs
        has_both = any(case_id in run.cases for run in card.committed) and runs != card.committed
        if has_both and not self.filters.switch("uncommitted", "Local runs and dirty trees"):
            runs = card.committed
        return Series.of(card, self.toolchain, case_id, runs, self.commits)

    def choose_tab(self, labels: Mapping[str, str]) -> str:
        return self.filters.tab("show", labels)

    def cases_worth_charting(self) -> list[str]:
        """Failures, then cases with a long history, and of those the ones that take longest."""
        cases = self.standing.cases
        starts: dict[str, int] = {}
        for place, run in enumerate(self.card.runs):
            starts |= {x.id: place for x in cases if x.id in run.cases and x.id not in starts}
            if len(starts) == len(cases):
                break

        def rank(case: CaseVerdict) -> tuple[int, float]:
            return (-1, 0) if case.status is Status.FAILED else (starts[case.id], -_time_us(case))

        return [case.id for case in sorted((one for one in cases if one.id in starts), key=rank)]


def key_named(name: str, runs: Mapping[str, StoredRun]) -> str | None:
    """Find the key that a link means by a commit's hash, or by the end of a run's id.

    Of several runs, the first committed one counts.
    """
    digits, _, dirty = name.lower().replace(" ", "+").partition("+")  # a URL's + is a space

    def is_named(run: StoredRun) -> bool:
        commit = run.head.commit
        if commit and len(digits) >= _HASH_DIGITS and commit.id.startswith(digits):
            return commit.dirty == (dirty == "dirty")
        return name in (run.head.id, run.head.id[-RUN_DIGITS:])

    named = [key for key, run in runs.items() if is_named(run)]
    return min(named, key=lambda key: not runs[key].is_committed, default=None)


def _count_named(card: CardHistory) -> int:
    """Count what the card has of all that the address names, for one that names no card."""
    asked = st.query_params
    runs = {run.head.id: run for run in card.runs}
    toolchains = [one.label for one in card.toolchains]
    return (
        sum(bool(key_named(asked[name], runs)) for name in ("a", "b", "run") if name in asked)
        + sum(asked.get(name) in toolchains for name in ("toolchain", "a_toolchain"))
        + ("case" in asked and asked["case"] in card.case_ids)
    )


def _describe(run: StoredRun) -> str:
    count = f"{len(run.cases)} cases"
    return " · ".join(
        [run.commit_label, run.origin, run.measured, count, run.head.id[-RUN_DIGITS:]]
    )


def _time_us(case: CaseVerdict) -> float:
    return case.result.time.median_us if case.result and case.result.time else 0
