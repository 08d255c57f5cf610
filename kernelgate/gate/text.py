"""Showing users' text as text, in a terminal and in Markdown."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from kernelgate.gate.judgement import Status

STATUS_STYLES = {Status.PASSED: "green", Status.FAILED: "red", Status.UNJUDGED: "yellow"}
_Item = TypeVar("_Item")


def printable(text: str) -> str:
    """On one line, and without control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def markdown_text(text: str) -> str:
    """As a code span, the one place where no dialect makes links, emoji or formulas of it."""
    text = printable(text).strip()
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int) -> str:
    """Cells are Markdown already. The first `left` columns are aligned left, the others right."""
    alignment = ["---" if column < left else "--:" for column in range(len(header))]
    lines = [[cell.replace("|", r"\|") for cell in row] for row in (header, alignment, *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str | Text]], left: int) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(header):
        table.add_column(Text(printable(title)), justify="left" if column < left else "right")
    for row in rows:
        table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    # At its own width: fitted to a narrow terminal or a log, Rich would cut digits off.
    Console(width=sys.maxsize).print(table)


def in_progress(items: Sequence[_Item], title: str) -> Iterable[_Item]:
    """The items, with a bar on a terminal. The title is Rich's markup."""
    console = Console(stderr=True)
    return track(items, title, console=console, transient=True, disable=not console.is_terminal)


def print_line(text: str, style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)
