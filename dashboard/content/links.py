"""Where names lead. The app has pages with queries, and the site one page with fragments."""

from typing import Literal, Protocol

from kernelgate.gate.judgement import Verdict
from kernelgate.gate.metrics import COSTS
from kernelgate.records.schema import Device
from kernelgate.records.toolchains import Toolchain

Topic = Literal["speed", "costs", "precision"]


class Links(Protocol):
    def case(self, device: Device, toolchain: Toolchain, case_id: str, topic: Topic) -> str: ...

    def cases(self, device: Device, toolchain: Toolchain) -> str: ...

    def comparison(self, device: Device, toolchain: Toolchain, against: Toolchain) -> str: ...


def topic_of(verdict: str | None, device: Device) -> Topic:
    """Name the charts that show what is behind the verdict."""
    if verdict in (Verdict.DRIFT, Verdict.WRONG) or device.is_interpreter:
        return "precision"
    return "costs" if verdict in [metric.worse for metric in COSTS] else "speed"
