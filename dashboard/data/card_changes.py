"""The entries of a card's page of changes, kept until its runs change."""

from weakref import WeakKeyDictionary

from kernelgate.dashboard.data.timeline import Timeline
from kernelgate.history.card_history import CardHistory
from kernelgate.history.changes import find_changes
from kernelgate.history.entries import Entry, entries_of

_EARLIER_COMMITS = 20  # that are read too, since they decide whether an early step is one

_entries: WeakKeyDictionary[CardHistory, dict[int | None, list[Entry]]] = WeakKeyDictionary()


def entries_in(card: CardHistory, commits: int | None) -> list[Entry]:
    """List those of the last `commits`. Reading all of a long history would take many seconds."""
    known = _entries.setdefault(card, {})
    if commits not in known:
        timeline = Timeline(card.committed, commits)
        start = timeline.shown.start
        runs = [x for x in card.committed if timeline.place(x.head.id) >= start - _EARLIER_COMMITS]
        changes = find_changes(runs, set(card.case_ids), card.settings)
        shown = [one for one in changes if timeline.place(one.pair.run.id) >= start]
        known[commits] = entries_of(card, shown)
    return known[commits]
