"""The thresholds and tolerances that a case is held to, and which of them a branch has loosened."""

from collections.abc import Mapping
from typing import NamedTuple

from kernelgate.records.schema import CaseResult, Device
from kernelgate.settings import Settings

Limits = Mapping[str, float]  # by name; a larger one lets more pass, and an absent one anything

_ON_A_GPU = "card_spread", "memory_threshold", "host_cost_threshold"


class LimitChange(NamedTuple):
    limit: str
    before: float | None  # None is no limit
    now: float | None

    @property
    def is_looser(self) -> bool:
        return self.before is not None and (self.now is None or self.now > self.before)


def set_threshold(accepted: CaseResult, device: Device, settings: Settings) -> float:
    """Give the time's threshold as the settings have it, before noise widens it."""
    assert accepted.time
    if (chosen := settings.override(accepted.id, "time_threshold")) is not None:
        return chosen
    if device.is_host:
        return settings.host_time_threshold
    is_short = accepted.time.median_us / max(accepted.relaunches, 1) < settings.short_case_us
    return settings.short_time_threshold if is_short else settings.time_threshold


def has_exact_threshold(result: CaseResult, settings: Settings) -> bool:
    """Whether an override sets its time's threshold, which no noise then widens."""
    return settings.override(result.id, "time_threshold") is not None


def thresholds_of(result: CaseResult, device: Device, settings: Settings) -> Limits:
    """Give the thresholds that apply on this device."""
    names = [] if device.is_host else ["error_threshold", *(_ON_A_GPU if device.is_gpu else ())]
    limits = {name: settings.for_case(result.id, name) for name in names}
    if result.time and not device.is_interpreter:
        is_exact = has_exact_threshold(result, settings)
        limits["time_threshold"] = set_threshold(result, device, settings)
        limits["noise_factor"] = 0 if is_exact else settings.noise_factor
    return limits


def limit_changes(before: Limits, now: Limits) -> list[LimitChange]:
    changes = [LimitChange(name, before.get(name), now.get(name)) for name in {**before, **now}]
    return [one for one in changes if one.before != one.now]


def tolerance_changes(before: CaseResult, now: CaseResult) -> list[LimitChange]:
    return limit_changes(_tolerances_of(before, now), _tolerances_of(now, before))


def _tolerances_of(result: CaseResult, beside: CaseResult) -> Limits:
    """Give the limits that both results record, for the outputs that both have."""
    found: dict[str, float] = {}
    for name, one in result.outputs.items():
        if other := beside.outputs.get(name):
            more = one.other_limits if other.other_limits is not None else None
            limits = {"rtol": one.rtol, "atol": one.atol} | (more or {})
            found |= {f"{name}'s {limit}": value for limit, value in limits.items()}
    return found
