"""When samples decide a change."""

import random

import pytest

from kernelgate.gate.intervals import interval_of, is_decided, sampled_speed, sampled_threshold
from kernelgate.gate.judgement import Verdict
from kernelgate.gate.reasons import Why
from kernelgate.records.methods import PACED
from kernelgate.records.schema import Interval
from kernelgate.settings import DEFAULTS, Override, Settings
from tests.support import H100, result, whys


@pytest.mark.parametrize(
    ("count", "ends"), [(6, (1, 6)), (9, (2, 8)), (20, (6, 15)), (30, (10, 21))]
)
def test_the_ends_are_the_order_statistics_of_the_sign_test(count, ends):
    interval = interval_of(range(count, 0, -1))
    assert (interval.low, interval.high, interval.change) == (*ends, (count + 1) / 2)


def test_it_holds_the_true_change_in_95_of_100_even_with_outliers():
    draw = random.Random(0)
    intervals = [
        interval_of([draw.gauss(0.01, 0.002 if draw.random() < 0.9 else 0.1) for _ in range(12)])
        for _ in range(2000)
    ]
    assert sum(one.low <= 0.01 <= one.high for one in intervals) >= 1900


@pytest.mark.parametrize(
    ("per_cents", "decided", "verdict", "last_reason"),
    [
        ((0.8, 1.0, 1.2), True, Verdict.SLOWER, [Why.SAMPLED_TIME]),
        ((-0.2, 0.1, 0.4), True, Verdict.PASS, []),
        ((-1.2, -1.0, -0.8), True, Verdict.FASTER, [Why.SAMPLED_TIME]),
        ((-0.5, 0.6, 1.5), False, Verdict.PASS, [Why.HELD_TO_THE_USUAL]),
        ((-3.0, 0.1, 4.0), False, Verdict.NOT_COMPARABLE, [Why.TOO_NOISY]),
    ],
)
def test_verdicts(per_cents, decided, verdict, last_reason):
    interval = Interval(*(one / 100 for one in per_cents), 6)
    speed = sampled_speed(interval, result(), H100, DEFAULTS)
    assert is_decided(interval, 0.005) == decided
    assert speed.verdict == verdict
    assert whys(speed.reasons)[-1:] == last_reason


def test_only_steady_cases_get_the_lower_threshold():
    overridden = Settings(overrides={"*": Override(time_threshold=0.1)})
    assert sampled_threshold(result(), H100, DEFAULTS) == 0.005
    assert sampled_threshold(result(), H100, overridden) == 0.1
    assert sampled_threshold(result(us=5.0), H100, DEFAULTS) == 0.07
    assert sampled_threshold(result(method=PACED), H100, DEFAULTS) >= 0.02
