"""Whether two results of a case can be compared. Everything that compares them asks here."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelgate.records.schema import Baseline, CaseResult, Device, Run


class Conditions(NamedTuple):
    """What a result was measured under."""

    device: Device | None
    method: str
    inputs: str
    outputs: frozenset[str]
    host: tuple[str, ...]  # for a host's times, its Python and machine; "" where a record lacks one

    @classmethod
    def of_time(cls, where: Run | Baseline, result: CaseResult) -> "Conditions":
        method, outputs = result.method or where.method, frozenset(result.outputs)
        host = _host_of(where, result.id) if where.device.is_host else ()
        return cls(where.device, method, result.input_digest, outputs, host)

    @classmethod
    def of_error(cls, where: Run | Baseline, result: CaseResult) -> "Conditions":
        """An error does not depend on how the case is timed."""
        return cls.of_time(where, result)._replace(method="")

    def on_any_card(self) -> "Conditions":
        """For a comparison whose very purpose is two kinds of card."""
        return self._replace(device=None)


def why_incomparable(
    now: Conditions, before: Conditions, *, before_name: str = "the baseline"
) -> str:
    """Empty if they are comparable."""
    if now.device != before.device and before.device:
        return f"{before_name} is for {before.device.label}"
    if now.inputs != before.inputs:
        return f"its inputs differ from {before_name}'s"
    if now.outputs != before.outputs:
        return f"its outputs are {sorted(now.outputs)}, {before_name}'s {sorted(before.outputs)}"
    if now.method != before.method:
        return f"timed by {now.method}, but {before_name} by {before.method}"
    for ours, theirs in zip(now.host, before.host, strict=False):
        if ours and theirs and ours != theirs:
            return f"timed with {ours}, but {before_name} with {theirs}"
    return ""


def comparable_series(
    results: Sequence[tuple[Run, CaseResult]],
    conditions_of: Callable[[Run, CaseResult], Conditions],
) -> list[int]:
    """For results of one case, a number each, which is shared by those that form one history."""
    # Host times also differ between machines of one kind. One that is seen only once, as a hosted
    # CI runner is, can have no history of its own.
    visits = Counter(run.card_id for run, _ in results if run.device.is_host)
    latest: list[tuple[str, Conditions]] = []
    numbers = []
    for run, result in results:
        machine, now = run.card_id * (visits[run.card_id] > 1), conditions_of(run, result)
        fitting = (
            number
            for number, (known, before) in enumerate(latest)
            if known == machine and not why_incomparable(now, before)
        )
        numbers.append(number := next(fitting, len(latest)))
        latest[number : number + 1] = [(machine, now)]
    return numbers


def _host_of(where: Run | Baseline, case_id: str) -> tuple[str, ...]:
    origins = (
        [where]
        if isinstance(where, Run)
        else [one for one in where.acceptances if case_id in one.cases]
    )
    versions = origins[-1].versions if origins else {}
    release = ".".join(versions.get("python", "").split(".")[:2])
    named = (
        versions.get(name, "") for name in ("implementation", "system", "architecture", "cpus")
    )
    return release and f"Python {release}", *named
