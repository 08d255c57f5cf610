"""Whether two results of a case can be compared. Everything that compares them asks here."""

from typing import NamedTuple

from kernelgate.records.schema import Baseline, CaseResult, Device, Run


class Conditions(NamedTuple):
    """What a result was measured under. Results are comparable just when these are equal."""

    device: Device | None
    method: str
    inputs: str
    outputs: frozenset[str]

    @classmethod
    def of_time(cls, where: Run | Baseline, result: CaseResult) -> "Conditions":
        return cls(where.device, where.method, result.input_digest, frozenset(result.outputs))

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
    return ""
