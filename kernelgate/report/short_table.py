"""A judgement's table cut to a log's width: grouped by operation, with the columns that fit."""

import re
from collections import defaultdict
from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from kernelgate.console import WIDTH, print_table, printable
from kernelgate.gate.judgement import CaseVerdict, Judgement
from kernelgate.report.tables import INTERVAL, tabulate
from kernelgate.report.wording import STATUS_STYLES

_LEAST_NAME_WIDTH = 40  # a longer name is folded, rather than cost the table a column
_INDENT = "  "
_MARGINS, _GAP = 2, 2  # of a table, and between two of its columns
# After the verdict and before the speedups, the columns that are kept first.
_FOREMOST = "µs", "Host µs", "Interpreter ms", "Change", INTERVAL, "Of copy", "Rel. L2 error"


def operation_of(case_id: str) -> str:
    """An id up to its first hyphen or bracket. For pytest's ids, that is the test."""
    path, separator, name = case_id.rpartition("::")
    return path + separator + re.split(r"[-\[]", name)[0] or case_id


def print_short_table(judgement: Judgement) -> None:
    header, rows = tabulate(judgement, marks_warm=False)
    by_operation = defaultdict(list)
    for case, row in zip(judgement.cases, rows, strict=True):
        by_operation[operation_of(case.id)].append((case, row))
    lines: list[tuple[CaseVerdict | None, list[str]]] = []
    for operation, members in by_operation.items():
        if not members[1:]:
            lines += members
            continue
        lines.append((None, [operation, *[""] * len(header[1:])]))
        lines += [(case, [_short_name(case, operation), *row[1:]]) for case, row in members]
    kept, name_width = _columns_that_fit(header, [row for _, row in lines])
    for _, row in lines:
        row[0] = _folded(printable(row[0]), name_width)
    cells = [[_styled(case, row, column) for column in kept] for case, row in lines]
    print_table([header[column] for column in kept], cells, left=2, first_width=name_width)


def _short_name(case: CaseVerdict, operation: str) -> str:
    return _INDENT + (case.id.removeprefix(operation).lstrip("- ") or case.id)


def _folded(name: str, width: int) -> str:
    """Fold after a hyphen or another separator where possible. The table breaks the rest."""
    lines = [""]
    for piece in re.split(r"(?<=[-/:,[])", name):
        if lines[-1] and cell_len(lines[-1] + piece) > width:
            lines.append(2 * _INDENT)
        lines[-1] += piece
    return "\n".join(lines)


def _columns_that_fit(
    header: Sequence[str], rows: Sequence[Sequence[str]]
) -> tuple[list[int], int]:
    """Their places, and the width that is left for the names."""
    widths = [
        max(cell_len(printable(cell)) for cell in one) for one in zip(header, *rows, strict=True)
    ]
    room = WIDTH - _MARGINS - widths[1] - _GAP
    kept = [0, 1]
    for column in sorted(range(2, len(header)), key=lambda one: _rank(header, one)):
        if room - widths[column] - _GAP >= min(widths[0], _LEAST_NAME_WIDTH):
            room -= widths[column] + _GAP
            kept.append(column)
    return sorted(kept), room


def _rank(header: Sequence[str], column: int) -> int:
    title = header[column]
    # On a GPU, "Host µs" is the host's cost and not the time.
    if title in _FOREMOST and not (title == "Host µs" and "µs" in header):
        return 0
    return 1 if title == "vs compile" else 2 if title.startswith("vs ") else 3


def _styled(case: CaseVerdict | None, row: Sequence[str], column: int) -> Text:
    style = "bold" if case is None else STATUS_STYLES[case.status] if column == 1 else ""
    return Text(row[column], style)
