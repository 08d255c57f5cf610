"""Who times which peer, and when. The workers are scripted."""

import threading
from contextlib import nullcontext

import pytest

from kernelgate.records.messages import Entry, Measurement, PeerTimes
from kernelgate.records.methods import TRACED
from kernelgate.runner.peers import with_peers
from tests.support import ROOT, result, run, timing

IDS = [f"case-{number}" for number in range(9)]


class Scripted(nullcontext):
    rig = run()

    def __init__(self, room, fault="", on_the_card=None, name="worker"):
        super().__init__(self)
        self.room, self.fault, self.name, self.prepared = room, fault, name, None
        self.on_the_card = [] if on_the_card is None else on_the_card

    def stop(self):
        self.prepared = None

    def room_for_helpers(self, entries):
        return self.room

    def helper(self):
        return Scripted(0, self.fault, self.on_the_card, "helper")

    def prepare_peer(self, entry):
        self.on_the_card.append((threading.current_thread(), self.name, "arguments", entry.id))
        self.prepared = entry.id
        return self.fault != "no card"

    def compile_peer(self):
        if self.fault == "dies" and self.prepared == IDS[4]:
            return PeerTimes.failed("compile", "its process died")
        return PeerTimes()

    def time_peers(self, entry, which):
        names = list(filter(which.include, ("sdpa", "compile", "eager")))
        self.on_the_card += [(threading.current_thread(), self.name, x, entry.id) for x in names]
        return PeerTimes(dict.fromkeys(names, timing(50.0)))


def timed(worker, results=None):
    results = results or [result(name, peers={"copy": timing(18.0)}) for name in IDS]
    entries = [Entry(one.id, ROOT, "", 0, (), True) for one in results]
    return [one.result for one in with_peers(worker, entries, list(map(Measurement, results)))]


@pytest.mark.parametrize(
    ("room", "fault", "compiled_by"),
    [(1, "", "worker"), (4, "", "helper"), (4, "no card", "worker")],
)
def test_every_case_gets_each_peer_once(room, fault, compiled_by):
    worker = Scripted(room, fault)
    found = {case.id: list(case.peers) for case in timed(worker)}
    assert found == dict.fromkeys(IDS, ["copy", "eager", "compile", "sdpa"])  # noqa: RUF024
    assert [who for _, who, what, _ in worker.on_the_card if what == "compile"] == [compiled_by] * 9


def test_one_thread_asks_for_all_the_cards_work():
    timed(worker := Scripted(4))
    assert {thread for thread, *_ in worker.on_the_card} == {threading.current_thread()}


def test_a_compiler_that_dies_costs_only_that_peer_of_that_case():
    cases = timed(Scripted(4, "dies"))
    assert {case.id: case.peer_notes for case in cases if case.peer_notes} == {
        IDS[4]: {"compile": "its process died"}
    }
    assert (cases[4].outcome, list(cases[4].peers)) == ("ok", ["copy", "eager", "sdpa"])


def test_traced_cases_come_last_and_failed_ones_not_at_all():
    results = [result("traced", method=TRACED), result("wrong", outcome="wrong"), result("plain")]
    timed(worker := Scripted(1), results)
    assert [case for _, _, what, case in worker.on_the_card if what == "eager"] == [
        "plain",
        "traced",
    ]
