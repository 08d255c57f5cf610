"""The steps of a card's cases, with those that moved together as one entry."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from kernelgate.history.card_history import CardHistory
from kernelgate.history.changes import Change
from kernelgate.history.spans import Span
from kernelgate.records.history import commit_order
from kernelgate.records.schema import Acceptance, Run
from kernelgate.records.toolchains import Toolchain, toolchain_of


@dataclass(frozen=True)
class Entry:
    changes: list[Change]  # losses first, and then by size
    acceptances: list[Acceptance]  # that took these steps into the baseline
    accepted_cases: set[str]

    @property
    def span(self) -> Span:
        return Span.of(self.changes[0].pair)

    @property
    def run(self) -> Run:
        return self.changes[0].pair.run


def entries_of(card: CardHistory, changes: Iterable[Change]) -> list[Entry]:
    """Group the steps by their range of commits and their cause. The newest comes first."""
    groups: dict[object, list[Change]] = defaultdict(list)
    by_figure: dict[tuple[str, str, Toolchain], list[Change]] = defaultdict(list)
    for change in sorted(changes, key=lambda one: commit_order(one.pair.run)):
        pair, toolchain = change.pair, toolchain_of(change.pair.run)
        groups[Span.of(pair), toolchain, change.cause, tuple(pair.upgrades())].append(change)
        by_figure[pair.now.id, change.figure, toolchain].append(change)
    following = {id(one): later for own in by_figure.values() for one, later in pairwise(own)}
    entries = []
    for group in reversed(groups.values()):
        found = [_acceptance_of(card, one, following.get(id(one))) for one in group]
        taken = {one.pair.now.id for one, x in zip(group, found, strict=True) if x}
        entries.append(
            Entry(
                sorted(group, key=lambda one: (not one.is_loss, -one.size)),
                list({one.accepted_at: one for one in found if one}.values()),
                taken,
            )
        )
    return entries


def _acceptance_of(card: CardHistory, change: Change, later: Change | None) -> Acceptance | None:
    """Find the one that moved the case's baseline across this step, and before its next."""
    run = change.pair.run
    own: Sequence[Acceptance] = card.acceptances_of(change.pair.now.id, toolchain_of(run))
    for place, acceptance in enumerate(own):
        if (moment := card.order_of(acceptance)) >= commit_order(run):
            is_in_time = later is None or moment < commit_order(later.pair.run)
            return acceptance if is_in_time and place else None  # a first baseline accepts no step
    return None
