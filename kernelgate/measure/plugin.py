"""The pytest plugin that turns each case into a pytest-benchmark test."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture

from kernelgate.measure.case import Case
from kernelgate.measure.check import check_case
from kernelgate.measure.discovery import stable_name
from kernelgate.measure.environment import read_clocks
from kernelgate.measure.peers import compile_reference, copy_floor, fastest_back_end
from kernelgate.measure.tensors import TensorFactory
from kernelgate.measure.timing import (
    Arguments,
    allocate,
    device_times,
    host_times,
    plan_rotation,
    summarise,
)
from kernelgate.records.schema import COPY, CaseResult

_INTERPRETER_ROUNDS = 3
_HOST_ROUNDS = 101  # few enough that the launch queue never fills
_MAX_MESSAGE_CHARACTERS = 1000


class MeasuredClock:
    """pytest-benchmark takes no samples, only a timer. This one shows what was measured."""

    def __init__(self) -> None:
        self._now = 0.0

    def read(self) -> float:
        return self._now

    def play(self, benchmark: BenchmarkFixture, samples: Sequence[float]) -> None:
        remaining = iter(samples)

        def rewind() -> None:
            self._now = 0.0

        def advance() -> None:
            self._now = next(remaining)

        benchmark.pedantic(advance, setup=rewind, rounds=len(samples))


class CaseModule(pytest.Module):
    def __init__(self, *, plugin: "BenchPlugin", **arguments: Any) -> None:
        super().__init__(**arguments)
        self._plugin = plugin

    def collect(self) -> Iterator[pytest.Function]:
        for case in self._plugin.files[self.path]:
            yield self._item(case)

    def _item(self, case: Case) -> pytest.Function:
        def test(benchmark: BenchmarkFixture) -> None:
            self._plugin.measure(case, benchmark)

        item = pytest.Function.from_parent(self, name=case.id, callobj=test)
        # The only such marker on the item: pytest-benchmark reads the closest and drops the rest.
        item.add_marker(
            pytest.mark.benchmark(timer=self._plugin.clock.read, group=self._plugin.title)
        )
        return item


class BenchPlugin:
    def __init__(self, files: dict[Path, list[Case]], device: torch.device, peers: bool) -> None:
        self.files = files
        self.clock = MeasuredClock()
        self.title = "device time" if device.type == "cuda" else "interpreter time, not a GPU's"
        self.results: dict[str, CaseResult] = {}
        self._device = device
        self._with_peers = peers

    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> CaseModule:
        return CaseModule.from_parent(parent, path=module_path, plugin=self)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # A selected case counts as crashed until it has been measured to the end.
        for item in session.items:
            case = next(case for case in self.files[item.path] if case.id == item.name)
            self.results[case.id] = CaseResult(
                id=case.id,
                file=stable_name(item.path),
                outcome="crashed",
                message="it did not run",
                bytes_moved=case.bytes_moved,
            )

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and call.when != "call":
            # No fault of the case: pytest-benchmark 5.2 under pytest 9.2, for one, fails here.
            pytest.exit(f"pytest-benchmark's fixture failed: {call.excinfo.exconly()}")
        if call.excinfo and self.results[item.name].outcome != "wrong":
            message = call.excinfo.exconly()[:_MAX_MESSAGE_CHARACTERS]
            self._update(item.name, outcome="crashed", message=message)

    def measure(self, case: Case, benchmark: BenchmarkFixture) -> None:
        record = functools.partial(self._update, case.id)
        check = check_case(case, self._device)
        record(
            input_digest=check.input_digest,
            outputs=check.outputs,
            quantisation_errors=check.quantisation_errors,
        )
        if check.problems:
            record(outcome="wrong", message="; ".join(check.problems))
            pytest.fail("\n".join(check.problems), pytrace=False)

        if self._device.type == "cuda":
            samples = self._time_on_device(case)
        else:
            samples = host_times(case.kernel, self._arguments(case), _INTERPRETER_ROUNDS)
        self.clock.play(benchmark, samples)
        record(outcome="ok", message="", time=summarise(samples))
        benchmark.extra_info["kernelgate"] = msgspec.to_builtins(self.results[case.id])

    def _time_on_device(self, case: Case) -> list[float]:
        l2_bytes = torch.cuda.get_device_properties(self._device).L2_cache_size
        rotation = plan_rotation(case.bytes_moved, l2_bytes)
        torch.cuda.empty_cache()  # what checking and earlier cases left
        placements = allocate(lambda: self._arguments(case), rotation)
        first_set = placements[0][0]
        samples = device_times(case.kernel, placements, rotation.calls)
        clocks = read_clocks(self._device)
        peers = {COPY: copy_floor(case.bytes_moved, rotation, self._device)}
        host = summarise(host_times(case.kernel, first_set, _HOST_ROUNDS))
        back_ends = {}
        if self._with_peers:
            eager = case.eager or case.reference
            compiled = compile_reference(eager, first_set)
            for name, peer in {"eager": eager, "compile": compiled, **case.peers}.items():
                if callable(peer):
                    peers[name] = summarise(device_times(peer, placements, rotation.calls))
                else:
                    fastest = fastest_back_end(name, peer, placements, rotation.calls)
                    back_ends[name], peers[name] = fastest
        self._update(case.id, rotation=rotation, clocks=clocks, host_us=host.median_us)
        self._update(case.id, peers=peers, back_ends=back_ends)
        return samples

    def _arguments(self, case: Case) -> Arguments:
        return case.arguments(TensorFactory(self._device, guarded=False))

    def _update(self, case_id: str, **fields: Any) -> None:
        self.results[case_id] = msgspec.structs.replace(self.results[case_id], **fields)
