"""Pieces that several pages show."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import streamlit as st

from kernelgate.console import printable
from kernelgate.dashboard import tables
from kernelgate.dashboard.charts.styles import Spec
from kernelgate.dashboard.data.packed import PackedRun
from kernelgate.dashboard.data.series import Event
from kernelgate.dashboard.data.timeline import Timeline

_PEER_NAMES = {"compile": "torch.compile"}
_MAX_CHARACTERS = 600


def peer_name(peer: str) -> str:
    return _PEER_NAMES.get(peer, peer)


def in_peer_order(peers: Iterable[str]) -> list[str]:
    return sorted(set(peers), key=lambda peer: (peer != "compile", peer != "eager", peer))


def show_text(text: str) -> None:
    """For anything that holds users' text. Tables have it whole."""
    st.text(printable(text[:_MAX_CHARACTERS]) + "…" * (len(text) > _MAX_CHARACTERS))


def show_chart(spec: Spec) -> None:
    st.vega_lite_chart(spec=spec, width="stretch")


def show_events(name: str, timeline: Timeline, events: Sequence[Event]) -> None:
    rows = [
        {
            "Commit": timeline.stops[event.place].commit_label,
            "Event": event.kind.value,
            "Details": event.text,
            "Subject": timeline.stops[event.place].subject,
        }
        for event in reversed(events)
    ]
    columns = dict.fromkeys(["Commit", "Event", "Details", "Subject"], tables.text())
    columns["Details"] = tables.text(760)
    tables.show_table(name, rows, columns)


def warn_if_uncommitted(run: PackedRun, side: str = "This") -> None:
    if not run.is_committed:
        st.warning(f"{side} is from a **{run.origin}**, and is no committed result.")


def age_of(run: PackedRun) -> str:
    minutes = (datetime.now(UTC) - run.head.measured_at).total_seconds() / 60
    if minutes < -5:
        return "in the future"
    if minutes < 120:
        return f"{max(minutes, 0):.0f} min ago"
    return f"{minutes / 60:.0f} h ago" if minutes < 48 * 60 else f"{minutes // 1440:.0f} days ago"
