"""Every case's precision at every commit, by the gate's rule for drift."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from kernelgate.dashboard.data.timeline import Timeline
from kernelgate.gate.comparability import Conditions
from kernelgate.gate.drift import find_drift, outputs_with_other_bits, why_no_drift
from kernelgate.gate.reasons import Why
from kernelgate.history.card_history import CardHistory
from kernelgate.records.schema import CaseResult, Precision, Run
from kernelgate.records.stored_run import StoredRun
from kernelgate.records.toolchains import Toolchain
from kernelgate.report.sentences import words

MAX_COLUMNS = 120


class State(StrEnum):
    """A cell's states, from best to worst. A cell with several runs shows the worst."""

    SAME = "same bits"
    OTHER = "other bits, no drift"
    LESS = "less error"
    MORE = "more error"
    DOUBLED = "twice the error or more"
    WRONG = "wrong or crashed"


_RANKS = {state: rank for rank, state in enumerate(State)}


class Shade(NamedTuple):
    rank: int
    growth: float  # of the figure that `detail` names, as a factor
    state: State
    detail: str


class Stretch(NamedTuple):
    """Neighbouring cells of one case that look the same."""

    places: range
    shade: Shade


@dataclass(frozen=True)
class DriftRow:
    case_id: str
    stretches: list[Stretch]
    bit_changes: list[Stretch]  # the columns in which the bits differ from the run before

    @property
    def urgency(self) -> tuple[int, int, float, float]:
        last, worst = self.stretches[-1].shade, max(one.shade for one in self.stretches)
        return last.rank, worst.rank, last.growth, worst.growth


def drift_map(
    card: CardHistory, toolchain: Toolchain, commits: int | None
) -> tuple[Timeline, list[DriftRow]]:
    """Make the map from the toolchain's committed runs, with the worst case first."""
    runs = card.tracks.get(toolchain, [])
    timeline = Timeline(runs, commits)
    shown = timeline.shown
    width = math.ceil(len(shown) / MAX_COLUMNS) or 1
    columns = [shown[start : start + width] for start in range(0, len(shown), width)]
    by_run = [(timeline.place(run.head.id) - shown.start) // width for run in runs]
    rows = [
        _row(case_id, _shades(card, toolchain, case_id, spans, by_run), columns)
        for case_id, spans in sorted(_spans_of_equal_bits(runs).items())
    ]
    checked = [row for row in rows if row.stretches]
    return timeline, sorted(checked, key=lambda row: row.urgency, reverse=True)


def _spans_of_equal_bits(runs: Sequence[StoredRun]) -> dict[str, list[slice]]:
    """Find each case's spans of runs with equal bits. Only a change of bits costs time here."""
    spans: dict[str, list[slice]] = defaultdict(list)
    starts: dict[str, int] = {}
    bits = chain([{}], (run.bits for run in runs), [{}])
    for place, (before, now) in enumerate(pairwise(bits)):
        for case_id in dict(now.items() ^ before.items()):
            if case_id in before:
                spans[case_id].append(slice(starts[case_id], place))
            starts[case_id] = place
    return spans


def _row(case_id: str, shades: Iterable[tuple[int, Shade, bool]], columns: list[range]) -> DriftRow:
    cells: dict[int, Shade] = {}
    changed = set()
    for column, shade, has_other_bits in shades:
        cells[column] = max(shade, cells.get(column, shade))
        if has_other_bits:
            changed.add(column)
    stretches = []
    # Neighbours have the same distance from their place in the list.
    for (_, shade), group in groupby(
        enumerate(sorted(cells)), lambda cell: (cell[1] - cell[0], cells[cell[1]])
    ):
        spanned = [columns[column] for _, column in group]
        stretches.append(Stretch(range(spanned[0].start, spanned[-1].stop), shade))
    bit_changes = [Stretch(columns[column], cells[column]) for column in sorted(changed)]
    return DriftRow(case_id, stretches, bit_changes)


def _shades(
    card: CardHistory, toolchain: Toolchain, case_id: str, spans: list[slice], by_run: list[int]
) -> Iterator[tuple[int, Shade, bool]]:
    """Shade against the baseline or, for inputs that it lacks, the first run with them."""
    accepted = card.accepted_with(toolchain).get(case_id)
    head = card.runs[0].head  # any run names the card
    references = {Conditions.of_error(head, accepted): accepted} if accepted else {}
    threshold = card.settings.for_case(case_id, "error_threshold")
    hidden = sum(by_run[span.stop - 1] < 0 for span in spans)
    checked = None
    # From the last that is hidden, to know whether the first that is shown has other bits.
    for span in spans[max(hidden - 1, 0) :]:
        result, changed_at = card.tracks[toolchain][span.start].case(case_id), None
        if result.outputs:
            if checked and outputs_with_other_bits(head, result, checked):
                changed_at = by_run[span.start]
            checked = result
        columns = [column for column in set(by_run[span]) if column >= 0]
        if columns and (shade := _shade(head, result, references, threshold)):
            yield from ((column, shade, column == changed_at) for column in columns)


def _shade(
    head: Run, result: CaseResult, references: dict[Conditions, CaseResult], threshold: float
) -> Shade | None:
    if result.outcome != "ok":
        return _shaded(State.WRONG, result.message)
    reference = references.setdefault(Conditions.of_error(head, result), result)
    shades = [
        _shade_of_output(name, output, reference.outputs[name], threshold)
        for name, output in result.outputs.items()
    ]
    return max(shades, default=None)


def _shade_of_output(name: str, now: Precision, before: Precision, threshold: float) -> Shade:
    if now.digest == before.digest:
        return _shaded(State.SAME)
    if drift := find_drift(now, before, threshold):
        doubled = now.rel_l2 is None or now.rel_l2 >= 2 * (before.rel_l2 or 0)
        detail = words(Why.DRIFT(output=name, drift=drift))
        return _shaded(State.DOUBLED if doubled else State.MORE, detail, drift.factor)
    if drift := find_drift(before, now, threshold):
        return _shaded(State.LESS, f"{name}: {drift.figure} is smaller", drift.factor)
    growth = now.rel_l2 / before.rel_l2 if now.rel_l2 and before.rel_l2 else 1
    return _shaded(State.OTHER, words(why_no_drift(name, now, before, threshold)), growth)


def _shaded(state: State, detail: str = "", growth: float = 1) -> Shade:
    return Shade(_RANKS[state], growth, state, detail)
