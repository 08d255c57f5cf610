"""How far each case is from the speed of a copy, and how much it computes."""

from collections.abc import Iterable
from dataclasses import dataclass

from kernelgate.gate.speed import time_flaw
from kernelgate.records.schema import COPY, CaseResult, Device


@dataclass(frozen=True)
class Headroom:
    case_id: str
    megabytes: float
    time_us: float
    copy_us: float
    is_warm: bool
    flops: int  # 0 if the case declares none
    least_us: float  # of the kernel and the peers that compute the same
    matmul_tflop_per_s: float  # 0 if its run timed no matmul

    @property
    def tflop_per_s(self) -> float:
        return self.flops / self.time_us / 1e6

    @property
    def flops_per_byte(self) -> float:
        return self.flops / self.megabytes / 1e6

    @property
    def gb_per_s(self) -> float:
        return 1e3 * self.megabytes / self.time_us

    @property
    def copy_gb_per_s(self) -> float:
        return 1e3 * self.megabytes / self.copy_us


def headroom_of(results: Iterable[CaseResult], device: Device) -> list[Headroom]:
    """The furthest from a copy first. A wrong result or an impossible time earns no bandwidth."""
    found = [
        Headroom(
            result.id,
            result.bytes_moved / 1e6,
            result.time.median_us,
            result.peers[COPY].median_us,
            bool(result.rotation and result.rotation.warm),
            result.flops,
            min(
                one.median_us
                for name, one in [("", result.time), *result.peers.items()]
                if name != COPY and one.median_us > 0
            ),
            result.matmul_tflop_per_s or 0,
        )
        for result in results
        if device.is_gpu
        and result.outcome == "ok"
        and result.time
        and result.bytes_moved > 0
        and COPY in result.peers
        and not time_flaw(result, device)
    ]
    return sorted(found, key=lambda case: case.copy_us / case.time_us)
