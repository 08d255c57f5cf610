"""The differences in the definitions that a case reaches, in a terminal."""

import difflib
from collections.abc import Iterator, Sequence

from kernelgate.console import print_line
from kernelgate.records.messages import Definition

_STYLES = {"+": "green", "-": "red", "@": "dim"}
_MOST_LINES = 60

_Change = tuple[Definition | None, Definition | None]


def print_source_changes(
    before: Sequence[Definition], now: Sequence[Definition], *, verbose: bool
) -> None:
    changes = list(changed_definitions(before, now))
    if not changes:
        print_line("")
        print_line("The definitions that the case reaches are the same on both sides.")
    room = _MOST_LINES
    for old, new in changes:
        one = new or old
        assert one
        only = "" if old and new else f", only in {'B' if new else 'A'}"
        print_line("")
        print_line(f"{one.name} in {one.file}:{one.line}{only}", "bold")
        first, second = (side.lines if side else [] for side in (old, new))
        lines = list(difflib.unified_diff(first, second, n=1, lineterm=""))[3:]
        print_diff(lines, len(lines) if verbose else room)
        room = max(room - len(lines), 0)


def changed_definitions(
    before: Sequence[Definition], now: Sequence[Definition]
) -> Iterator[_Change]:
    """Give the edited ones first, then the new ones and those that are gone."""
    old, new = ({(x.name, x.digest): x for x in side} for side in (before, now))
    gone = [one for key, one in old.items() if key not in new]
    added = []
    for one in (one for key, one in new.items() if key not in old):
        namesakes = sorted(
            (x for x in gone if x.name == one.name), key=lambda x: x.file != one.file
        )
        if namesakes:
            gone.remove(namesakes[0])
            yield namesakes[0], one
        else:
            added.append(one)
    yield from ((None, one) for one in added)
    yield from ((one, None) for one in gone)


def print_diff(lines: Sequence[str], most: int) -> None:
    for line in lines[:most]:
        print_line("…" if line.startswith("@@") else line, _STYLES.get(line[0], ""))
    if len(lines) > most:
        print_line(f"--verbose shows {len(lines) - most} more lines.", "dim")
