"""Adding to a user's `pyproject.toml`. By appending, so that no byte of theirs changes."""

import tomllib
from pathlib import Path
from typing import Any

from kernelgate.console import print_line
from kernelgate.records.files import naming_damage, write_atomically

_NAME = "pyproject.toml"


def read_project_file(root: Path) -> dict[str, Any]:
    with naming_damage(root / _NAME):
        return tomllib.loads(_content(root).decode("utf-8-sig"))


def append_table(root: Path, table: str, line: str) -> None:
    with naming_damage(root / _NAME):
        content = _content(root)
    gap = (b"\n" if content else b"") + (b"\n" if content[-1:] not in b"\n" else b"")
    content += gap + f"[{table}]\n{line}\n".encode()
    try:
        tomllib.loads(content.decode("utf-8-sig"))
    except tomllib.TOMLDecodeError:  # it has the table already
        print_line(f"Add {line.partition('  #')[0]} to [{table}] in {_NAME}.", "yellow")
        return
    write_atomically((root / _NAME).resolve(), content)
    print_line(f"Added [{table}] to {_NAME}")


def _content(root: Path) -> bytes:
    return (root / _NAME).read_bytes() if (root / _NAME).exists() else b""
