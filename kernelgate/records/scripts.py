"""How records name a benchmark script and its cases: `bench.py --rows 8 :: softmax[8x1024]`.

An id says how to run its script, so any command can measure the case again.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.privacy import publishable
from kernelgate.project import path_named, stable_name

WHOLE_SCRIPT = "the whole script"  # the name of a case that exists only while its script fails
_SEPARATOR = " :: "


def script_named(file: Path, arguments: Sequence[str]) -> str:
    script = shlex.join([stable_name(file), *arguments])
    if publishable(script) != script or "::" in script or not script.isprintable():
        raise CannotJudge(
            f"the arguments of {file.name} become part of its cases' ids, so they cannot hold "
            "'::', a line break, a secret or a private path. Give a path from the project's root"
        )
    return script


def file_of(script: str) -> Path:
    return path_named(shlex.split(script)[0])


def arguments_of(script: str) -> list[str]:
    return shlex.split(script)[1:]


def id_in(script: str, name: str) -> str:
    return script + _SEPARATOR + name


def script_of(case_id: str) -> str:
    """Give "" for any other case. A test's id has no space before its first colons."""
    script, separator, _ = case_id.partition(_SEPARATOR)
    return script if separator and "::" not in script else ""


def is_whole_script(case_id: str) -> bool:
    return case_id == id_in(script_of(case_id), WHOLE_SCRIPT)
