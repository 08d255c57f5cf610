"""The stores on disk, kept in memory. Only files that changed are read again."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import CannotJudge
from kernelgate.history.card_history import CardHistory
from kernelgate.history.unread_runs import UnreadRun, unread_runs
from kernelgate.project import project_root
from kernelgate.records.history import HistoryReader, Map, RunFiles
from kernelgate.records.schema import Device
from kernelgate.records.store import Store, store_for_reading, store_for_writing
from kernelgate.records.stored_run import Stamp, StoredRun, stamp_of
from kernelgate.settings import DEFAULTS, read_settings

MAX_HISTORY_BYTES = 4 * 2**30  # some two million case results


@dataclass(frozen=True)
class Snapshot:
    project: Path
    store: Store
    cards: list[CardHistory]
    damaged: dict[Path, str]  # why, for each run that could not be read
    unread_cards: list[str]  # the folders of those with no committed run that can be read

    @property
    def problems(self) -> list[str]:
        obstacles = dict.fromkeys(card.obstacle for card in self.cards if card.obstacle)
        return [*obstacles, *self.damaged.values()]


class Archive:
    """One serves every browser tab."""

    def __init__(self, chosen_store: Path | None, *local: Store) -> None:
        self._chosen, self._project = chosen_store, project_root(chosen_store)
        self._store = Store(store_for_writing(chosen_store).root.absolute())
        self._reader = HistoryReader(self._project, self._store, *local)
        self._lock = threading.Lock()
        self._files: tuple[RunFiles, dict[Path, Stamp]] | None = None
        self._snapshot = Snapshot(self._project, self._store, [], {}, [])

    def snapshot(self, each: Map = map) -> Snapshot:
        """The very same object, until something changes on disk."""
        with self._lock:
            files = self._list_files()
            if files != self._files:
                self._snapshot, self._files = self._read(files[0], each), files
            return self._snapshot

    def size(self) -> int:
        """Give the bytes of all its runs."""
        return self._reader.list_files().size

    def is_current(self, snapshot: Snapshot) -> bool:
        return snapshot is self._snapshot and self._list_files() == self._files

    def _list_files(self) -> tuple[RunFiles, dict[Path, Stamp]]:
        """The runs, and all that they are judged by."""
        baselines = store_for_reading(self._chosen).baseline_files()
        rules = {path: stamp_of(path) for path in (self._project / "pyproject.toml", *baselines)}
        return self._reader.list_files(), rules

    def _read(self, listing: RunFiles, each: Map) -> Snapshot:
        if listing.size > MAX_HISTORY_BYTES:
            raise CannotJudge(
                f"the runs take {listing.size / 2**30:.1f} GiB, and the limit is "
                f"{MAX_HISTORY_BYTES >> 30} GiB. Move older ones out of {self._store.root}, and "
                "open them with --store."
            )
        history = self._reader.read(listing, each)
        # As for the gate, a project that has no baselines gets the package's. Never its runs.
        baselines = store_for_reading(self._chosen)
        damaged = [path for path in history.damaged if str(path) in listing.committed]
        unread = unread_runs(damaged, history.runs, self._store.root)
        by_device = defaultdict(list)
        for run in history.runs:
            by_device[run.head.device].append(run)
        cards = [
            self._card(device, runs, baselines, unread.get(_folder_of(device), []))
            for device, runs in by_device.items()
        ]
        judged = {_folder_of(card.device) for card in cards if card.committed}
        return Snapshot(
            self._project, self._store, cards, history.damaged, sorted(unread.keys() - judged)
        )

    def _card(
        self, device: Device, runs: list[StoredRun], baselines: Store, unread: list[UnreadRun]
    ) -> CardHistory:
        try:
            settings, accepted = read_settings(self._project), baselines.read_baselines(device)
        except CannotJudge as error:
            return CardHistory(device, runs, [], DEFAULTS, unread, obstacle=str(error))
        return CardHistory(device, runs, accepted, settings, unread)


def _folder_of(device: Device) -> str:
    return f"{device.arch}/{device.folder_name}"
