"""Tables on a page of the app."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import pandas as pd
import streamlit as st

from kernelgate.dashboard.charts.names import short_names
from kernelgate.dashboard.content.columns import (
    TREND_REACH,
    Column,
    LinkTo,
    Row,
    as_csv,
    as_html,
    text,
    used_columns,
    without_unit,
)
from kernelgate.gate.judgement import Status, Verdict, status_of
from kernelgate.report.units import MICROSECONDS, describe_time, unit_for

_MAX_ROWS_IN_SIGHT = 16
_MAX_LISTED_ROWS = 300
_ROW_PIXELS, _CHARACTER_PIXELS = 35, 7
_BADGES = {Status.FAILED: "red", Status.UNJUDGED: "yellow", Status.PASSED: "blue"}

_Grouping = Callable[[Sequence[Row]], Mapping[str, Sequence[Row]]]


def _ungrouped(rows: Sequence[Row]) -> Mapping[str, Sequence[Row]]:
    return {"": rows}


def show_table(
    name: str,
    rows: Sequence[Row],
    columns: Mapping[str, Column],
    about: Mapping[str, str],
    link_to: LinkTo | None = None,
    grouped: _Grouping = _ungrouped,
) -> None:
    """`about` says what all the rows are of. It goes into the CSV's name, and into each line."""
    if not rows:
        return
    used = used_columns(rows, columns)
    if all(column.kind == "text" for column in used.values()):
        _show_list(f"text-{name}", rows, used)  # a grid would cut long texts off
    else:
        # The server does not know the screen's width, so a style sheet shows one of these two.
        with st.container(key=f"wide-{name}"):
            _show_grid(rows, used, link_to)
        _show_list(f"narrow-{name}", rows, used, link_to, grouped)
    titles = [title for title, column in used.items() if column.kind != "trend"]
    parts = (re.sub(r"\W+", "-", part, flags=re.A).strip("-")[:80] for part in about.values())
    st.download_button(
        "CSV",
        lambda: as_csv([*titles, *about], [{**row, **about} for row in rows]),
        "-".join([name, *parts]) + ".csv",
        "text/csv",
        key=f"csv-{name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def _show_list(
    key: str,
    rows: Sequence[Row],
    columns: Mapping[str, Column],
    link_to: LinkTo | None = None,
    grouped: _Grouping = _ungrouped,
) -> None:
    with st.container(key=key):
        st.html(as_html(grouped(rows[:_MAX_LISTED_ROWS]), columns, link_to))
        if len(rows) > _MAX_LISTED_ROWS:
            st.caption(f"These are {_MAX_LISTED_ROWS} of {len(rows)} rows. The CSV has all.")


def _show_grid(rows: Sequence[Row], columns: Mapping[str, Column], link_to: LinkTo | None) -> None:
    cells: dict[str, list[Any]] = {title: [row.get(title) for row in rows] for title in columns}
    configs = {title: _config(column) for title, column in columns.items()}
    long_times = []
    for title, column in columns.items():
        values = cells[title]
        if column.kind == "verdict":
            cells[title] = [[str(cell)] if cell else [] for cell in values]
        elif column.kind == "case":
            assert link_to
            names = list(map(short_names(values).__getitem__, values))
            # A link's text can only be a part of its address.
            cells[title] = [
                f"{link_to(x)}#{quote(one)}" for x, one in zip(rows, names, strict=True)
            ]
            width = _CHARACTER_PIXELS * (max(map(len, names)) + 2)
            configs[title] = st.column_config.LinkColumn(
                width=width, pinned=True, display_text="#(.*)$"
            )
            if names != values:
                cells["Whole id"], configs["Whole id"] = values, _config(text())
        elif (
            column.kind == "time" and unit_for(max(filter(None, values), default=0)) != MICROSECONDS
        ):
            configs[title] = st.column_config.NumberColumn(without_unit(title), help=column.help)
            long_times.append(title)
    frame = pd.DataFrame(cells)
    st.dataframe(
        # Styling is slow, but only it can give each cell a unit and still sort by size.
        frame.style.format(dict.fromkeys(long_times, _time_text)) if long_times else frame,
        hide_index=True,
        column_config=configs,
        height=_ROW_PIXELS * (1 + min(len(rows), _MAX_ROWS_IN_SIGHT)) + 3,
        placeholder="–",
    )


def _time_text(time_us: Any) -> str:
    return "–" if pd.isna(time_us) else describe_time(time_us)


def _config(column: Column) -> Any:
    kinds = st.column_config
    if column.kind == "verdict":
        colours = ["gray" if one is Verdict.PASS else _BADGES[status_of(one)] for one in Verdict]
        options = [one.value for one in Verdict]
        return kinds.MultiselectColumn(options=options, color=colours, width=column.width)
    if column.kind == "trend":
        reach = TREND_REACH
        return kinds.LineChartColumn(
            width=column.width, help=column.help, y_min=-reach, y_max=reach
        )
    if column.template:
        return kinds.NumberColumn(format=column.template, help=column.help)
    return kinds.TextColumn(width=column.width, help=column.help)
