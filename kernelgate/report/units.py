"""Times are stored in microseconds, and shown in a unit that suits their size."""

from typing import NamedTuple

_MOST_IN_A_UNIT = 10_000


class TimeUnit(NamedTuple):
    name: str
    us: float


MICROSECONDS, _MILLISECONDS, _SECONDS = TimeUnit("µs", 1), TimeUnit("ms", 1e3), TimeUnit("s", 1e6)


def unit_for(time_us: float) -> TimeUnit:
    if time_us < _MOST_IN_A_UNIT:
        return MICROSECONDS
    return _MILLISECONDS if time_us < _SECONDS.us else _SECONDS


def describe_time(time_us: float) -> str:
    unit = unit_for(time_us)
    return f"{time_us / unit.us:.{_digits(time_us)}f} {unit.name}"


def describe_step(before_us: float, now_us: float) -> str:
    unit, digits = unit_for(least := min(before_us, now_us)), _digits(least)
    return f"{before_us / unit.us:.{digits}f} → {now_us / unit.us:.{digits}f} {unit.name}"


def _digits(time_us: float) -> int:
    return 4 if time_us < 1 else 3 if time_us >= _SECONDS.us else 2
