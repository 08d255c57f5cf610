"""What a table's columns hold, and the table as CSV and as HTML."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from markupsafe import Markup

from kernelgate.dashboard.content.html import render
from kernelgate.gate.judgement import status_of
from kernelgate.report.units import describe_time

Row = Mapping[str, Any]
LinkTo = Callable[[Row], str]  # gives the address of a row's case

# In per cent. Were each sparkline scaled to fit, noise would look like a regression.
TREND_REACH = 10
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True)
class Column:
    kind: Literal["case", "text", "number", "time", "verdict", "trend"]
    template: str = ""  # rounds only what is shown; sorting and the CSV have every digit
    help: str | None = None
    width: int | None = None

    def show(self, value: Any) -> str:
        if self.kind == "time":
            return describe_time(value)
        return str(self.template % value if self.kind == "number" else value)


CASE, VERDICT = Column("case"), Column("verdict", width=125)


def number(template: str, help: str | None = None) -> Column:
    return Column("number", template, help)


def time(template: str = "%.2f", help: str | None = None) -> Column:
    """Make a column of microseconds, whose title names that unit."""
    return Column("time", template, help)


def text(width: int | None = None, help: str | None = None) -> Column:
    return Column("text", help=help, width=width)


def used_columns(rows: Sequence[Row], columns: Mapping[str, Column]) -> dict[str, Column]:
    """The titles are the rows' keys. A column in which no row has anything is left out."""
    return {
        title: column
        for title, column in columns.items()
        if any(row.get(title) not in (None, "") for row in rows)
    }


def without_unit(title: str) -> str:
    """Take the unit out of the title of a column whose cells have their own units."""
    return "Time" if title == "µs" else title.removesuffix(" µs")


def as_csv(titles: Sequence[str], rows: Sequence[Row]) -> bytes:
    """Write CSV with a byte-order mark, without which Excel garbles "µs"."""
    file = io.StringIO()
    lines = [titles, *([row.get(title) for title in titles] for row in rows)]
    csv.writer(file).writerows([_as_text(cell) for cell in line] for line in lines)
    return file.getvalue().encode("utf-8-sig")


def as_html(
    groups: Mapping[str, Sequence[Row]],
    columns: Mapping[str, Column],
    link_to: LinkTo | None = None,
) -> Markup:
    """The first column names each row. On a narrow screen, its figures stand under that name."""
    used = used_columns([row for rows in groups.values() for row in rows], columns)
    if not used:
        return Markup()
    name, *titles = (title for title, column in used.items() if column.kind != "trend")
    labels = {x: without_unit(x) if used[x].kind == "time" else x for x in (name, *titles)}
    return render(
        "table.html",
        groups=groups,
        columns=used,
        name=name,
        titles=titles,
        labels=labels,
        link_to=link_to if used[name].kind == "case" else None,
        status_of=status_of,
    )


def _as_text(cell: object) -> object:
    """A spreadsheet would run a case's name or a commit's subject that begins like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
