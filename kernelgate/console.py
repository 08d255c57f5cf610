"""Writing to a terminal or a log. Users' text stays text."""

import io
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

WIDTH = 120  # of what is printed to be read in a log


def printable(text: str) -> str:
    """Put the text on one line, without control characters that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


def print_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str | Text]],
    left: int,
    first_width: int | None = None,
) -> None:
    """The first `left` columns are aligned left. Text past `first_width` is folded."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(header):
        table.add_column(Text(printable(title)), justify="left" if column < left else "right")
    table.columns[0].max_width, table.columns[0].overflow = first_width, "fold"
    for row in rows:
        table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    # At its own width: fitted to a narrow terminal or a log, Rich would cut digits off.
    Console(width=sys.maxsize).print(table)


def print_line(text: str, style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)


def print_wrapped(text: str, style: str = "", indent: int = 0) -> None:
    """Broken only at spaces, so that an id or a path can still be copied."""
    lines = textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent="  " * indent,
        subsequent_indent="  " * (indent + 1),
        break_long_words=False,
        break_on_hyphens=False,
    )
    for line in lines:
        print_line(line, style)


def outlive_readers() -> None:
    """Neither `| head` nor a locale without "µ" may cost a command its verdict or its reports."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__"):
            stream.flush()
            file = io.BufferedWriter(_IgnoringClosedPipe(stream.fileno(), "w", closefd=False))
            setattr(
                sys, name, io.TextIOWrapper(file, stream.encoding, "replace", line_buffering=True)
            )


class _IgnoringClosedPipe(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)
