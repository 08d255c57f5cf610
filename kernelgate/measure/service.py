"""The cases and the device of one worker process, and what it can be asked to do with them."""

import os
from pathlib import Path

from kernelgate.measure import environment
from kernelgate.measure.calls import declared_as
from kernelgate.measure.case import Case
from kernelgate.measure.discovery import load_suite
from kernelgate.measure.shadowing import refuse_stale_copies
from kernelgate.measure.sources import source_digest
from kernelgate.measure.timing import DEVICE_METHOD, INTERPRETER_METHOD
from kernelgate.measure.traffic import declared_bytes
from kernelgate.records.messages import Depth, Entry, Measurement, PeerTimes, Rig


class Service:
    def __init__(self) -> None:
        self._device = environment.choose_device()
        from triton import knobs

        # Inductor would move the cache at its first peer, and later cases would compile anew.
        os.environ.setdefault("TRITON_CACHE_DIR", knobs.cache.dir)
        if self._device.type == "cpu":
            import kernelgate.kernels  # noqa: F401 (repairs the interpreter, for anybody's kernels)
        self._suites: dict[Path, dict[Path, list[Case]]] = {}
        self._files: dict[Path, list[Case]] = {}

    def describe_rig(self) -> Rig:
        device = environment.describe_device(self._device)
        return Rig(
            device=device,
            card_id=environment.card_id(self._device),
            versions=environment.software_versions(self._device),
            method=DEVICE_METHOD if device.is_gpu else INTERPRETER_METHOD,
        )

    def list_cases(self, path: Path) -> list[Entry]:
        if path not in self._suites:  # once, since importing again would compile again
            self._suites[path] = load_suite(path).files
            self._files |= self._suites[path]
        refuse_stale_copies(path)
        return [
            Entry(case.id, source, "", declared_bytes(case), tuple(case.groups), case.interpretable)
            for source, cases in self._suites[path].items()
            for case in cases
        ]

    def source_digests(self) -> dict[str, str]:
        """By id, of the cases that have been listed."""
        cases = [case for cases in self._files.values() for case in cases]
        return {case.id: source_digest(declared_as(case.kernel)) for case in cases}

    def measure(self, entry: Entry, depth: Depth) -> Measurement:
        # Only now, since it defines a Triton kernel and the interpreter must be chosen before that.
        from kernelgate.measure.trial import measure

        if depth is not Depth.CHECK_ALONE:
            environment.require_timing(self._device)
        for case in self._files[entry.source]:
            if case.id == entry.id:
                measurement = measure(case, entry, self._device, depth)
                refuse_stale_copies(entry.source)  # a kernel may import more when it is called
                return measurement
        return Measurement(entry.failed("crashed", "its file no longer declares it"))

    def time_peers(self, entry: Entry, bytes_moved: int) -> PeerTimes:
        from kernelgate.measure.peers import time_peers

        (case,) = [case for case in self._files[entry.source] if case.id == entry.id]
        return (
            time_peers(case, bytes_moved, self._device)
            if self._device.type == "cuda"
            else PeerTimes()
        )
