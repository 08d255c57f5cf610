"""What is gated besides precision. The gate, the reports and the dashboard loop over this table."""

from collections.abc import Callable
from dataclasses import dataclass

from kernelgate.gate.judgement import Verdict
from kernelgate.records.schema import CaseResult


def _none(result: CaseResult) -> None:
    return None


@dataclass(frozen=True)
class Metric:
    """Less is better, for each of them."""

    key: str  # in reports' JSON and in links
    name: str
    unit: str
    digits: int  # to show after the point
    worse: Verdict
    setting: str  # that holds its threshold
    fields: tuple[str, ...]  # of a result, which hold it
    value: Callable[[CaseResult], float | None]
    least_growth: float = 0  # in its unit; less is never a regression
    # Measured beside it on the same host. Growth counts only as far as it exceeds this one's.
    yardstick: Callable[[CaseResult], float | None] = _none

    @property
    def title(self) -> str:
        return f"{self.name.capitalize()} {self.unit}"

    @property
    def depends_on_the_host(self) -> bool:
        return self.yardstick is not _none

    def show(self, value: float) -> str:
        return f"{value:,.{self.digits}f}"


# `speed.py` judges this one, since a card can be the cause of a slower time.
TIME = Metric(
    key="time_us",
    name="time",
    unit="µs",
    digits=2,
    worse=Verdict.SLOWER,
    setting="time_threshold",
    fields=("time",),
    value=lambda result: result.time.median_us if result.time else None,
)
MEMORY = Metric(
    key="peak_mb",
    name="peak memory",
    unit="MB",
    digits=3,
    worse=Verdict.MORE_MEMORY,
    setting="memory_threshold",
    fields=("peak_bytes",),
    value=lambda result: None if result.peak_bytes is None else result.peak_bytes / 1e6,
    least_growth=0.001,  # so that a first scalar or counter is no failure
)
HOST_COST = Metric(
    key="host_us",
    name="host cost",
    unit="µs",
    digits=1,
    worse=Verdict.MORE_HOST_COST,
    setting="host_cost_threshold",
    fields=("host_us", "add_host_us"),
    value=lambda result: result.host_us,
    yardstick=lambda result: result.add_host_us,
)

COSTS = MEMORY, HOST_COST
