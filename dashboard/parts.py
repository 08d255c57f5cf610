"""Pieces that several pages show."""

from collections.abc import Sequence

import streamlit as st

from kernelgate.console import printable
from kernelgate.dashboard.charts.styles import Spec
from kernelgate.dashboard.content.case_figures import EVENT_COLUMNS, Figure, event_rows
from kernelgate.dashboard.data.series import Event, Series
from kernelgate.dashboard.tables import show_table
from kernelgate.history.card_history import CardHistory
from kernelgate.records.stored_run import StoredRun

_MAX_CHARACTERS = 600


def show_text(text: str) -> None:
    """Show anything that holds users' text. Tables have that text whole."""
    st.text(printable(text[:_MAX_CHARACTERS]) + ("…" if len(text) > _MAX_CHARACTERS else ""))


def show_chart(spec: Spec) -> None:
    st.vega_lite_chart(spec=spec, width="stretch")


def show_figure(figure: Figure) -> None:
    if figure.chart:
        show_chart(figure.chart)
    for note in figure.notes:
        (st.caption if figure.chart else st.info)(note)


def show_events(name: str, series: Series, events: Sequence[Event]) -> None:
    if events:
        st.subheader("Events", anchor=False)
        show_table(name, event_rows(series, events), EVENT_COLUMNS, about_case(series))


def about_card(card: CardHistory) -> dict[str, str]:
    return {"Kind of card": card.device.label}


def about_case(series: Series) -> dict[str, str]:
    return about_card(series.card) | {"Case": series.case_id}


def warn_if_uncommitted(run: StoredRun, side: str = "This") -> None:
    if not run.is_committed:
        st.warning(f"{side} is from a **{run.origin}**, and is no committed result.")
