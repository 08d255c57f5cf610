"""Resting until the card has left its power cap."""

import itertools
from unittest.mock import Mock, patch

import pytest
import torch

from kernelgate.measure.timing import power_cap, steps
from kernelgate.records import requests
from kernelgate.records.schema import Clocks
from tests.measure.simulated_graphs import simulated_graphs
from tests.measure.support import result_of
from tests.measure.test_methods import negating

IDLE, CAPPED, HOT = (Clocks(sm_mhz=1500, memory_mhz=2619, throttle_reasons=x) for x in (1, 4, 32))


@pytest.fixture
def rests(monkeypatch):
    """Give a function that says how long each of two cases rests, on a card with these readings."""
    slept = []
    monkeypatch.setattr(power_cap, "_is_always_capped", False)
    monkeypatch.setattr(power_cap.time, "sleep", slept.append)
    monkeypatch.setattr(power_cap.time, "monotonic", lambda: sum(slept))

    def rest():
        before = sum(slept)
        power_cap.rest_while_capped(torch.device("cpu"))
        return sum(slept) - before

    def with_readings(readings):
        monkeypatch.setattr(power_cap, "read_clocks", lambda device: next(readings))
        return [rest(), rest()]

    return with_readings


def test_each_case_rests_for_as_long_as_the_cap_lasts(rests):
    readings = iter([*[CAPPED] * 20, IDLE, *[CAPPED] * 5, IDLE])
    assert rests(readings) == pytest.approx([0.4, 0.1])


@pytest.mark.parametrize("reading", [IDLE, HOT, None], ids=["idle", "hot", "unknown"])
def test_no_other_state_is_waited_for(rests, reading):
    assert rests(itertools.repeat(reading)) == [0, 0]


def test_a_card_that_is_always_capped_is_waited_for_once(rests):
    assert rests(itertools.repeat(CAPPED)) == pytest.approx([3, 0], abs=0.03)


@pytest.mark.parametrize("readings", [[IDLE], [CAPPED, IDLE], [CAPPED, CAPPED]])
def test_a_capped_timing_is_taken_once_more_and_the_last_one_is_checked(readings):
    read_clocks, readings_before_a_check = Mock(side_effect=readings), []
    with (
        simulated_graphs(),
        patch.object(power_cap, "_is_always_capped", False),
        patch.multiple(
            steps,
            read_clocks=read_clocks,
            check_timed_calls=lambda *_: readings_before_a_check.append(read_clocks.call_count),
        ),
    ):
        result = result_of(negating(64), torch.device("cpu"), requests.WITHOUT_PEERS)
    assert (result.outcome, result.clocks) == ("ok", readings[-1])
    assert readings_before_a_check == [len(readings)]
