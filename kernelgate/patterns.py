"""Naming cases by pattern, as `--case` and the overrides do."""

import re
from collections.abc import Collection, Sequence

from kernelgate.errors import CannotJudge


def matches(pattern: str, case_id: str) -> bool:
    """Only `*` is special. Case ids often have brackets, which `fnmatch` would interpret."""
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups, so that many stars cannot take exponential time.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return bool(re.fullmatch(first + middle + (f".*{rest[-1]}" if rest else ""), case_id))


def named_by(patterns: Sequence[str], case_ids: Collection[str], where: str) -> set[str]:
    """The ids that `--case` names, or all without it. A pattern that names none is a mistake."""
    named = set() if patterns else set(case_ids)
    for pattern in patterns:
        found = {case_id for case_id in case_ids if matches(pattern, case_id)}
        if not found:
            raise CannotJudge(f"--case {pattern!r} matches no case {where}")
        named |= found
    return named
