"""The stores on disk, kept in memory. Only files that changed are read again."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from kernelgate.dashboard.data.card_history import CardHistory
from kernelgate.dashboard.data.packed import Origin, PackedRun
from kernelgate.errors import CannotJudge
from kernelgate.records.baseline_files import case_files_of
from kernelgate.records.files import read_run
from kernelgate.records.history import commit_order
from kernelgate.records.schema import Device
from kernelgate.records.store import Store
from kernelgate.settings import DEFAULTS, read_settings

MAX_HISTORY_BYTES = 4 * 2**30  # some two million case results

_Stamp = tuple[int, int]  # a file's size, and when it was last changed


@dataclass(frozen=True)
class Snapshot:
    store: Store
    cards: list[CardHistory]
    problems: list[str]  # one for each file that could not be read


@dataclass(frozen=True)
class _Listing:
    committed: dict[Path, _Stamp]
    local: dict[Path, _Stamp]
    rules: dict[Path, _Stamp]  # baselines and settings


class Archive:
    """One serves every browser tab."""

    def __init__(self, project: Path, store: Store, *local: Store) -> None:
        self._project, self._store, self._local = project, store, local
        self._lock = threading.Lock()
        self._files: dict[tuple[Path, _Stamp], PackedRun | str] = {}
        self._listing = _Listing({}, {}, {})
        self._snapshot = Snapshot(store, [], [])

    def snapshot(self) -> Snapshot:
        """The very same object, until something changes on disk."""
        with self._lock:
            listing = self._list()
            if listing != self._listing:
                self._snapshot, self._listing = self._read(listing), listing
            return self._snapshot

    def is_current(self, snapshot: Snapshot) -> bool:
        return snapshot is self._snapshot and self._list() == self._listing

    def _list(self) -> _Listing:
        mains = list(self._store.root.glob("*/*/baseline.json"))
        rules = [
            self._project / "pyproject.toml",
            *mains,
            *chain.from_iterable(map(case_files_of, mains)),
        ]
        local = [path for store in self._local for path in store.run_paths()]
        return _Listing(_stamps(self._store.run_paths()), _stamps(local), _stamps(rules))

    def _read(self, listing: _Listing) -> Snapshot:
        stamps = listing.local | listing.committed  # so that a committed copy of a run wins
        size = sum(size for size, _ in stamps.values())
        if size > MAX_HISTORY_BYTES:
            raise CannotJudge(
                f"the runs take {size / 2**30:.1f} GiB, and the limit is {MAX_HISTORY_BYTES >> 30} "
                f"GiB. Move older ones out of {self._store.root}, and open them with --store."
            )
        self._files = {
            (path, stamp): self._files.get((path, stamp))
            or _read_run(path, Origin.COMMITTED if path in listing.committed else Origin.LOCAL)
            for path, stamp in stamps.items()
        }
        damaged = {path: one for (path, _), one in self._files.items() if isinstance(one, str)}
        runs = {one.head.id: one for one in self._files.values() if isinstance(one, PackedRun)}
        by_device = defaultdict(list)
        for run in sorted(runs.values(), key=lambda run: commit_order(run.head)):
            by_device[run.head.device].append(run)
        cards = [self._card(device, runs, list(damaged)) for device, runs in by_device.items()]
        obstacles = dict.fromkeys(card.obstacle for card in cards if card.obstacle)
        return Snapshot(self._store, cards, [*obstacles, *damaged.values()])

    def _card(self, device: Device, runs: list[PackedRun], damaged: list[Path]) -> CardHistory:
        folder = self._store.baseline_path(device).parent
        unread = [path.stem for path in damaged if path.is_relative_to(folder)]
        try:
            settings, baseline = read_settings(self._project), self._store.read_baseline(device)
        except CannotJudge as error:
            return CardHistory(device, runs, None, DEFAULTS, unread, obstacle=str(error))
        return CardHistory(device, runs, baseline, settings, unread)


def _stamps(paths: list[Path]) -> dict[Path, _Stamp]:
    stamps = {}
    for path in paths:
        try:
            status = path.stat()
            stamps[path] = status.st_size, status.st_ctime_ns
        except OSError:
            stamps[path] = 0, 0  # reading it will say what is wrong
    return stamps


def _read_run(path: Path, origin: Origin) -> PackedRun | str:
    try:
        return PackedRun.of(read_run(path), origin)
    except CannotJudge as error:
        return str(error)
