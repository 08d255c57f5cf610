"""Tables on a page, and the same as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import streamlit as st

from kernelgate.gate.judgement import Status, Verdict, status_of

Row = Mapping[str, Any]

_MAX_ROWS_IN_SIGHT = 16
_ROW_PIXELS = 35
_BADGES = {Status.FAILED: "red", Status.UNJUDGED: "yellow", Status.PASSED: "blue"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True)
class Column:
    config: Any
    is_badge: bool = False
    in_csv: bool = True


def number(template: str, help: str | None = None) -> Column:
    """The template rounds only what is shown. Sorting and the CSV have every digit."""
    return Column(st.column_config.NumberColumn(format=template, help=help))


def text(width: int | None = None, help: str | None = None, *, pinned: bool = False) -> Column:
    return Column(st.column_config.TextColumn(width=width, help=help, pinned=pinned))


def verdict() -> Column:
    colours = ["gray" if one is Verdict.PASS else _BADGES[status_of(one)] for one in Verdict]
    options = [one.value for one in Verdict]
    config = st.column_config.MultiselectColumn(options=options, color=colours, width=125)
    return Column(config, is_badge=True)


def show_table(name: str, rows: Sequence[Row], columns: Mapping[str, Column]) -> None:
    """The columns' titles are the rows' keys. A column in which no row has anything is left out."""
    if not rows:
        return
    used = {
        title: column
        for title, column in columns.items()
        if any(row.get(title) not in (None, "") for row in rows)
    }
    cells = {title: [row.get(title) for row in rows] for title in used}
    badges = {
        title: [[str(cell)] if cell else [] for cell in cells[title]]
        for title, column in used.items()
        if column.is_badge
    }
    st.dataframe(
        pd.DataFrame(cells | badges),
        hide_index=True,
        column_config={title: column.config for title, column in used.items()},
        height=_ROW_PIXELS * (1 + min(len(rows), _MAX_ROWS_IN_SIGHT)) + 3,
        placeholder="–",
    )
    titles = [title for title, column in used.items() if column.in_csv]
    st.download_button(
        "CSV",
        lambda: as_csv(titles, rows),
        f"{name}.csv",
        "text/csv",
        key=f"csv-{name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def as_csv(titles: Sequence[str], rows: Sequence[Row]) -> bytes:
    """With a byte-order mark, without which Excel garbles "µs"."""
    file = io.StringIO()
    lines = [titles, *([row.get(title) for title in titles] for row in rows)]
    csv.writer(file).writerows([_as_text(cell) for cell in line] for line in lines)
    return file.getvalue().encode("utf-8-sig")


def _as_text(cell: object) -> object:
    """A spreadsheet would run a case's name or a commit's subject that begins like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
