"""Long case ids, shortened so that they can still be told apart."""

import os
from collections import Counter
from collections.abc import Iterable

MAX_CHARACTERS = 52  # in a table
IN_A_CHART = 42  # characters, which fit a phone beside an axis
_HEAD, _CONTEXT = 16, 6  # characters of the start, and before the first difference


def short_names(case_ids: Iterable[str], most: int = MAX_CHARACTERS) -> dict[str, str]:
    """Each keeps its start, and the place at which it parts from the id that is most like it."""
    given = dict.fromkeys(case_ids)
    ordered = sorted(given)
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for place, case_id in enumerate(ordered):
        others = ordered[max(place - 1, 0) : place] + ordered[place + 1 : place + 2]
        shared = (len(os.path.commonprefix([case_id, other])) for other in others)  # noqa: RUF071
        counts[name := _shortened(case_id, max(shared, default=0), most)] += 1
        names[case_id] = name if counts[name] == 1 else f"{name} ({counts[name]})"
    return {case_id: names[case_id] for case_id in given}


def _shortened(case_id: str, parts_at: int, most: int) -> str:
    if len(case_id) <= most:
        return case_id
    room = most - _HEAD - 1
    if parts_at < _HEAD - _CONTEXT or parts_at - _CONTEXT >= len(case_id) - room:
        return f"{case_id[:_HEAD]}…{case_id[-room:]}"
    if parts_at + _CONTEXT < room:
        return f"{case_id[:room]}…{case_id[-_HEAD:]}"
    return f"{case_id[:_HEAD]}…{case_id[parts_at - _CONTEXT :][: room - 1]}…"
