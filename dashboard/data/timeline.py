"""Commits in order: the horizontal axis of every history."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

from kernelgate.records.history import commit_order
from kernelgate.records.schema import Acceptance
from kernelgate.records.stored_run import StoredRun


class Timeline:
    """Each commit that has a run gets a place. `shown` holds the places of the last `commits`."""

    def __init__(self, runs: Sequence[StoredRun], commits: int | None = None) -> None:
        firsts: dict[str, StoredRun] = {}
        for run in runs:
            firsts.setdefault(run.commit_key, run)
        self.stops = list(firsts.values())
        self._places = {key: place for place, key in enumerate(firsts)}
        self._by_run = {run.head.id: self._places[run.commit_key] for run in runs}
        self.shown = range(len(self.stops))[-commits if commits else 0 :]

    @staticmethod
    @lru_cache(maxsize=8)  # most cases have the same runs
    def of(runs: tuple[StoredRun, ...], commits: int | None) -> "Timeline":
        return Timeline(runs, commits)

    def place(self, run_id: str) -> int:
        return self._by_run[run_id]

    def shows(self, run: StoredRun) -> bool:
        return self._by_run[run.head.id] in self.shown

    def place_of(self, acceptance: Acceptance) -> int:
        """That of its run. If the run is gone, that of the first commit that is no older."""
        if acceptance.run_id in self._by_run:
            return self._by_run[acceptance.run_id]
        commit = acceptance.commit
        moment = (commit.date, commit.depth) if commit else (acceptance.accepted_at, 0)
        later = bisect_left(self.stops, moment, key=lambda stop: commit_order(stop.head)[:2])
        return min(later, len(self.stops) - 1)

    def describe(self, place: int) -> str:
        stop = self.stops[place]
        return f"{stop.commit_label} {stop.subject}".strip()
