"""The experiments. Each goes through the code that judges a real night."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kernelgate.console import print_line
from kernelgate.gate.accept import accept, as_baseline
from kernelgate.gate.costs import cost_of
from kernelgate.gate.judgement import Status, Verdict
from kernelgate.gate.metrics import MEMORY
from kernelgate.gate.verdicts import judge, pair_up
from kernelgate.proof.planting import (
    LEAST_CAUGHT_SHARE,
    PLANTED_CASES,
    SHORT_CASE_US,
    Finding,
    Planter,
    is_memory_bound,
)
from kernelgate.records import requests
from kernelgate.records.files import read_run
from kernelgate.records.latest import latest_local_run
from kernelgate.records.schema import Run
from kernelgate.records.store import prepare_local_folder
from kernelgate.report.sentences import words
from kernelgate.report.wording import explain
from kernelgate.runner.retrial import confirm

PRECISION_FAULTS = (
    *("truncating store", "dropped low bits", "scale a little off"),
    *("small values flushed", "dropped low bits beside a mask"),
)
CONTROLS = _SOUND, _MASK = "none", "mask"  # which are no faults
WRONG_RESULTS = ("stale workspace", "remembered result", "overwritten input")
_SLOWDOWN, _COMPUTE_BOUND_SLOWDOWN, _SHORT_SLOWDOWN = 0.03, 0.05, 0.10
_MORE_MEMORY = 0.10
_LEAST_PEAK_BYTES = 100_000  # a tenth of less would be under the gate's floor, or near it
_MOST_SECONDS, _MOST_SECONDS_WITH_PEERS = 60, 240


class Trials(Planter, frozen=True):
    bench_options: Sequence[str] = ()

    def after_heavy_work(self, count: int) -> Finding:
        runs = [self.run("heavy work", requests.WITHOUT_PEERS) for _ in range(count)]
        return self._false_alarms("No false alarm after heavy work", runs)

    def unchanged_code(self, count: int) -> tuple[list[Finding], Run]:
        """Plain `bench`, which measures unchanged code only once."""
        runs, seconds = zip(*(self._bench("--no-peers") for _ in range(count)), strict=True)
        quick = Finding(
            f"At most {_MOST_SECONDS} s without peers",
            f"{min(seconds):.0f} to {max(seconds):.0f} s",
            max(seconds) <= _MOST_SECONDS,
        )
        return [self._false_alarms("No false alarm", runs), quick], runs[-1]

    def _false_alarms(self, claim: str, runs: Sequence[Run]) -> Finding:
        cases = [case for run in runs for case in judge(run, self.baseline, self.settings).cases]
        alarms = [f"{one.id}: {explain(one)}" for one in cases if one.status is not Status.PASSED]
        laid_to_card = [
            f"{case.id}: {words(*case.reasons)}"
            for case in cases
            if case.speed and case.verdict is Verdict.PASS
            if abs(case.speed.change) > case.speed.threshold
        ]
        return Finding(
            claim,
            f"{len(alarms)} in {len(cases)} verdicts; "
            f"{len(laid_to_card)} beyond the threshold were laid to the card",
            not alarms,
            {"runs": [run.id for run in runs], "alarms": alarms, "laid_to_card": laid_to_card}
            | {"changes": [(one.id, one.speed.change) for one in cases if one.speed]},
        )

    def with_peers(self) -> Finding:
        run, seconds = self._bench()
        status = judge(run, self.baseline, self.settings).status
        return Finding(
            f"At most {_MOST_SECONDS_WITH_PEERS} s with peers",
            f"{seconds:.0f} s, and it {status.value}",
            seconds <= _MOST_SECONDS_WITH_PEERS and status is Status.PASSED,
        )

    def slowdowns(self, unchanged: Run) -> tuple[list[Finding], Run]:
        """Each case is made slower than it just was on this card."""
        times, shares = self._planned_slowdowns(unchanged)
        extra_us = {case_id: shares[case_id] * times[case_id] for case_id in times}
        with self.worker("slowdown", extra_us=extra_us) as worker:
            first = self.measure(worker, requests.WITHOUT_PEERS, "slowdown")
            second = confirm(first, self.baseline, worker, PLANTED_CASES, self.settings)
        grown = {
            case.id: case.time.median_us / times[case.id] - 1 for case in first.cases if case.time
        }
        # `bench` would have made some of the night's retrials.
        pairs = pair_up(first, self.baseline)
        own = {name: one for name, one in second.retrials.items() if pairs[name].is_unsettled}
        by_bench = self._not_called_slower(replace(second, retrials=own))
        by_nightly = self._not_called_slower(second)
        findings = []
        for share in sorted(set(shares.values())):
            ids = [case_id for case_id in shares if shares[case_id] == share]
            missed = [
                {one: misses[one] for one in ids if one in misses}
                for misses in (by_bench, by_nightly)
            ]
            caught = [len(ids) - len(misses) for misses in missed]
            sizes = {one: round(grown[one], 4) for one in ids if one in grown}
            findings.append(
                Finding(
                    f"{LEAST_CAUGHT_SHARE:.0%} of {share:.0%} slowdowns are caught",
                    f"{caught[1]} of {len(ids)} by nightly, {caught[0]} by bench alone; "
                    f"their median size was {statistics.median(sizes.values() or [0]):.1%}",
                    min(caught) >= LEAST_CAUGHT_SHARE * len(ids),
                    {"missed_by_bench": missed[0], "missed_by_nightly": missed[1], "sizes": sizes}
                    | {"retrials": {one: second.retrials.get(one) for one in ids}},
                )
            )
        return findings, first

    def _planned_slowdowns(self, unchanged: Run) -> tuple[dict[str, float], dict[str, float]]:
        """Give each case's time, and the share to add to it."""
        times, shares = {}, {}
        for case_id, pair in pair_up(unchanged, self.baseline).items():
            if pair.now.time and pair.before.time:
                times[case_id] = pair.now.time.median_us
                shares[case_id] = (
                    _SLOWDOWN if is_memory_bound(pair.before) else _COMPUTE_BOUND_SLOWDOWN
                )
                if pair.before.time.median_us < SHORT_CASE_US:
                    shares[case_id] = _SHORT_SLOWDOWN
        return times, shares

    def creep(self, unchanged: Run, slowed: Run) -> Finding:
        """The same slowdown in two halves, with a routine `accept` between them."""
        times, shares = self._planned_slowdowns(unchanged)
        halves = {case_id: shares[case_id] * times[case_id] / 2 for case_id in times}
        half = self.run("slowdown", requests.WITHOUT_PEERS, extra_us=halves)
        start = as_baseline(unchanged)
        passed = {
            case.id
            for case in judge(half, start, self.settings).cases
            if case.verdict is Verdict.PASS
        }
        moved = accept(half, start, "Routine", settings=self.settings).baseline
        verdicts = [case for case in judge(slowed, moved, self.settings).cases if case.id in passed]
        missed = [
            f"{one.id}: {words(*one.reasons)}"
            for one in verdicts
            if one.verdict is not Verdict.SLOWER
        ]
        return Finding(
            f"{LEAST_CAUGHT_SHARE:.0%} are still caught if half was accepted first",
            f"{len(passed) - len(missed)} of the {len(passed)} whose first half passed",
            bool(passed) and len(missed) <= (1 - LEAST_CAUGHT_SHARE) * len(passed),
            {"missed": missed},
        )

    def more_memory(self) -> Finding:
        extra_bytes = {
            case.id: int(_MORE_MEMORY * max(case.peak_bytes, _LEAST_PEAK_BYTES))
            for case in self.baseline.cases
            if case.peak_bytes is not None
        }
        run = self.run("more memory", requests.GLANCE, extra_bytes=extra_bytes)
        cases = list(pair_up(run, self.baseline).values())
        costs = {one.now.id: cost_of(MEMORY, one.now, one.before, self.settings) for one in cases}
        missed = [case_id for case_id, cost in costs.items() if not (cost and cost.is_worse)]
        claim = f"Always caught: {_MORE_MEMORY:.0%} more memory"
        return Finding(
            claim, f"{len(cases) - len(missed)} of {len(cases)}", not missed, {"missed": missed}
        )

    def wrong_result(self, fault: str, run: Run) -> Finding:
        cases = run.cases
        missed = [
            f"{one.id}: {one.outcome} {one.message}" for one in cases if one.outcome != "wrong"
        ]
        measured = f"{len(cases) - len(missed)} of {len(cases)}"
        return Finding(f"Always called wrong: {fault}", measured, not missed, {"missed": missed})

    def wrong_set_ups(self) -> Finding:
        bench = [sys.executable, "-m", "kernelgate", "bench", str(self.path), "--no-peers"]
        set_ups = {
            "a lost GPU": (["--require-gpu"], {"CUDA_VISIBLE_DEVICES": ""}),
            "a store that is not there": ([f"--store={prepare_local_folder() / 'absent'}"], {}),
        }
        codes = {
            name: subprocess.run(
                [*bench, *flags], env=os.environ | variables, capture_output=True
            ).returncode
            for name, (flags, variables) in set_ups.items()
        }
        measured = ", ".join(f"{code} for {name}" for name, code in codes.items())
        return Finding("A wrong set-up exits with 2", measured, set(codes.values()) == {2})

    def precision_fault(self, fault: str, runs: Mapping[str, Run]) -> Finding:
        # Only a control tells what the fault changed: the baseline may have other bits anyway.
        run, control = runs[fault], as_baseline(runs[_MASK if _MASK in fault else _SOUND])
        baseline = control if _MASK in fault else self.baseline  # which has no masked cases
        pairs = pair_up(run, control)
        outcomes: dict[str, list[str]] = {"caught": [], "missed": [], "wrong": [], "same bits": []}
        for case in judge(run, baseline, self.settings).cases:
            pair = pairs.get(case.id)
            if case.verdict in (Verdict.DRIFT, Verdict.WRONG):
                outcome = "caught" if case.verdict is Verdict.DRIFT else "wrong"
            else:
                is_same = pair and case.verdict is not Verdict.CRASHED and not pair.has_other_bits
                outcome = "same bits" if is_same else "missed"
            outcomes[outcome].append(f"{case.id}: {words(*case.reasons)}")
        caught, missed, wrong, same = map(len, outcomes.values())
        return Finding(
            f"Inside tolerance, always caught: {fault}",
            f"{caught} of {caught + missed}; {wrong} more left tolerance, {same} kept their bits",
            caught > 0 and not missed,
            outcomes,
        )

    def _bench(self, *options: str) -> tuple[Run, float]:
        command = [sys.executable, "-m", "kernelgate", "bench", str(self.path), *self.bench_options]
        start = time.monotonic()
        done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
        seconds = time.monotonic() - start
        last_line = "".join((done.stdout or done.stderr).splitlines()[-1:])
        print_line(f"bench took {seconds:.0f} s. {last_line}")
        return read_run(latest_local_run()), seconds

    def _not_called_slower(self, run: Run) -> dict[str, str]:
        cases = judge(run, self.baseline, self.settings).cases
        return {
            one.id: f"{one.verdict}: {words(*one.reasons)}"
            for one in cases
            if one.verdict is not Verdict.SLOWER
        }
