"""The words for the gate's reasons."""

from kernelgate.gate.intervals import sampled_speed
from kernelgate.gate.reasons import TimeStep, Why
from kernelgate.records.schema import Interval
from kernelgate.report.sentences import TEMPLATES, words
from kernelgate.settings import DEFAULTS
from tests.gate.test_builds import kernel
from tests.support import H100, result


def test_every_reason_has_words():
    assert TEMPLATES.keys() == set(Why)


def test_reasons_join_into_one_sentence():
    time = Why.TIME(step=TimeStep(20.0, 20.7), marks=["paced"], threshold=0.02)
    retried = Why.RETRIED(found=[Why.TIME_STEP(step=TimeStep(20.7, 20.7))])
    assert words(time, retried, Why.CAUSE_IS_THE_CARD()) == (
        "20.00 → 20.70 µs (paced, +3.5%, threshold 2%); in turn with the baseline's commit on this "
        "card, 20.70 → 20.70 µs (+0.0%): the difference is the card's"
    )


def test_a_sampled_time_shows_its_interval():
    speed = sampled_speed(Interval(0.008, 0.01, 0.012, 6), result(), H100, DEFAULTS)
    assert words(*speed.reasons) == (
        "time +1.00% (95% interval +0.80% to +1.20%, from 6 pairs; threshold 0.5%)"
    )


def test_worse_code_lists_its_faults():
    faults = [
        Why.NARROWER_ACCESS(access="load", before=16, now=4),
        Why.MORE_SPILLS(before=0, now=8),
    ]
    assert words(Why.WORSE_CODE(before=kernel(), now=kernel(registers=64), faults=faults)) == (
        "_norm: its widest load narrowed from 16 to 4 bytes; spills grew from 0 to 8 bytes "
        "(registers 40 → 64)"
    )


def test_braces_in_a_users_text_stay_text():
    assert words("{a}", Why.ACCEPTED_IN_BRANCH(text="{text!r}")) == (
        "{a}; accepted in this branch: “{text!r}”"
    )
