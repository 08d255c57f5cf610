"""Whether two results of a case can be compared. Everything that compares them asks here."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from kernelgate.gate.reasons import Reason, Why
from kernelgate.records.methods import method_of
from kernelgate.records.schema import Baseline, CaseResult, Device, Run
from kernelgate.records.toolchains import lines_of

_LEAST_TURNS, _LEAST_SHARE_OF_TURNS = 3, 0.1


class Conditions(NamedTuple):
    """What a result was measured under."""

    device: Device | None
    method: str
    inputs: str
    outputs: frozenset[str]
    host: tuple[str, ...]  # for a host's times, what ran them; "" where a record lacks a part

    @classmethod
    def of_time(cls, where: Run | Baseline, result: CaseResult) -> "Conditions":
        method, outputs = method_of(result, where), frozenset(result.outputs)
        host = _host_of(where, result.id) if where.device.is_host else ()
        return cls(where.device, method, result.input_digest, outputs, host)

    @classmethod
    def of_error(cls, where: Run | Baseline, result: CaseResult) -> "Conditions":
        """An error does not depend on how the case is timed."""
        host = _host_of(where, result.id) if where.device.is_host else ()
        return cls(where.device, "", result.input_digest, frozenset(result.outputs), host)

    def on_any_card(self) -> "Conditions":
        """Leave the device out, for a comparison of two kinds of card."""
        return self._replace(device=None)


def why_incomparable(
    now: Conditions, before: Conditions, *, before_name: str = "the baseline"
) -> Reason | None:
    if now.device != before.device and before.device:
        return Why.OTHER_DEVICE(other=before_name, device=before.device.label)
    if now.inputs != before.inputs:
        return Why.OTHER_INPUTS(other=before_name)
    if now.outputs != before.outputs:
        outputs = {"now": sorted(now.outputs), "before": sorted(before.outputs)}
        return Why.OTHER_OUTPUTS(other=before_name, **outputs)
    if now.method != before.method:
        return Why.OTHER_METHOD(other=before_name, now=now.method, before=before.method)
    for ours, theirs in zip(now.host, before.host, strict=False):
        if ours and theirs and ours != theirs:
            return Why.OTHER_HOST(other=before_name, now=ours, before=theirs)
    return None


def comparable_series(
    results: Sequence[tuple[Run, CaseResult]],
    conditions_of: Callable[[Run, CaseResult], Conditions],
) -> list[int]:
    """Number one case's results, so that those which form one history share a number."""
    runs = [run for run, _ in results]
    apart = machines_side_by_side(runs)
    lines: dict[Device, Iterator[int]] = {
        device: iter(lines_of([run for run in runs if run.device == device]))
        for device in {run.device for run in runs}
    }
    latest: list[tuple[tuple[str, int], Conditions]] = []
    numbers: list[int] = []
    for run, result in results:
        where = run.card_id if run.card_id in apart else "", next(lines[run.device])
        now = conditions_of(run, result)
        if numbers and latest[numbers[-1]] == (where, now):
            numbers.append(numbers[-1])
            continue
        fitting = (
            number
            for number, (known, before) in enumerate(latest)
            if known == where and not why_incomparable(now, before)
        )
        numbers.append(number := next(fitting, len(latest)))
        latest[number : number + 1] = [(where, now)]
    return numbers


def machines_side_by_side(runs: Sequence[Run]) -> set[str]:
    """Name the hosts that each have a history of their own, since their times differ.

    Those are the ones that keep taking turns. A hosted CI runner's name comes back only by chance.
    """
    hosts = [run.card_id for run in runs if run.device.is_host]
    least = max(_LEAST_TURNS, _LEAST_SHARE_OF_TURNS * len(hosts))
    regulars = [name for name, count in Counter(hosts).items() if count >= least]
    turns = Counter(name for name, _ in groupby(one for one in hosts if one in regulars))
    return set(regulars) if max(turns.values(), default=0) > 1 else set()


def _host_of(where: Run | Baseline, case_id: str) -> tuple[str, ...]:
    origins = (
        [where]
        if isinstance(where, Run)
        else [one for one in where.acceptances if case_id in one.cases]
    )
    versions = origins[-1].versions if origins else {}
    names = "implementation", "system", "architecture", "cpus"
    return tuple(versions.get(name, "") for name in names)
