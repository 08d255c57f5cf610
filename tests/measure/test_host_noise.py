"""Host cost on a host that other work slows for a few milliseconds at a time."""

from types import SimpleNamespace

import pytest
import torch

from kernelgate.measure.timing import costs

ADD_US, OWN_US = 7, 35
WHOLE_US = 10_000  # longer than all the calls take, undisturbed


def measured(monkeypatch, own_us, slow_from_us, slow_for_us):
    now_us = 0

    def spend(us):
        nonlocal now_us
        now_us += us * (2.5 if slow_from_us <= now_us < slow_from_us + slow_for_us else 1)

    monkeypatch.setattr(costs, "time", SimpleNamespace(perf_counter=lambda: now_us / 1e6))
    monkeypatch.setattr(torch, "add", lambda *_, out: spend(ADD_US))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    return costs.host_cost(lambda: spend(own_us), {}, torch.device("cpu"))


@pytest.mark.parametrize("slow_for_us", [2_000, 6_000, 12_000, 20_000, 100_000])
def test_a_slow_spell_is_not_laid_to_the_call_wherever_it_falls(monkeypatch, slow_for_us):
    for slow_from_us in range(-slow_for_us, WHOLE_US, (slow_for_us + WHOLE_US) // 97):
        own, add = measured(monkeypatch, OWN_US, slow_from_us, slow_for_us)
        assert OWN_US <= own <= OWN_US * add / ADD_US, slow_from_us


def test_a_call_that_really_costs_more_shows_it_beside_a_slow_spell(monkeypatch):
    assert measured(monkeypatch, 2 * OWN_US, 5_000, 9_000) == (2 * OWN_US, ADD_US)
