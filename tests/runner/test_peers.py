"""Who times which peer, and when. The workers are scripted."""

from contextlib import nullcontext

import pytest

from kernelgate.errors import CannotJudge
from kernelgate.records.messages import Entry, Measurement, PeerTimes
from kernelgate.records.methods import TRACED
from kernelgate.runner.peers import with_peers
from tests.support import ROOT, result, run, timing

IDS = [f"case-{number}" for number in range(9)]


class Scripted(nullcontext):
    rig = run()

    def __init__(self, room, fault="", on_the_card=None, name="worker"):
        super().__init__(self)
        self.room, self.fault, self.name = room, fault, name
        self.on_the_card = [] if on_the_card is None else on_the_card

    def stop(self):
        pass

    import_compiler = stop

    def room_for_helpers(self, entries, with_references):
        return self.room

    def helper(self):
        return Scripted(0, self.fault, self.on_the_card, "helper")

    def reload(self):
        if self.fault == "no card":
            raise CannotJudge("the card admits one process")

    def time_peers(self, entry, which, turns=None):
        names = list(filter(which.include, ("sdpa", "compile", "eager")))
        if self.fault == "full" and turns and entry.id == IDS[4]:
            return PeerTimes.failed(names[0], "out of memory")
        found = PeerTimes(dict.fromkeys(names, timing(50.0)))
        if self.fault == "fails" and entry.id == IDS[4] and found.times.pop("compile", None):
            found.note("compile", "a graph break")
        self.on_the_card += [(turns, self.name, x, entry.id) for x in names]
        return found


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


def test_all_processes_share_one_lock():
    timed(worker := Scripted(4))
    (turns,) = {turns for turns, *_ in worker.on_the_card}
    assert turns is not None


def test_peers_that_found_no_room_beside_the_others_are_timed_alone():
    cases = timed(worker := Scripted(4, "full"))
    assert list(cases[4].peers) == ["copy", "eager", "compile", "sdpa"]
    assert not cases[4].peer_notes
    assert {turns for turns, _, _, case in worker.on_the_card if case == IDS[4]} == {None}


def test_a_compiler_that_fails_costs_only_that_peer_of_that_case():
    cases = timed(Scripted(4, "fails"))
    assert {case.id: case.peer_notes for case in cases if case.peer_notes} == {
        IDS[4]: {"compile": "a graph break"}
    }
    assert (cases[4].outcome, list(cases[4].peers)) == ("ok", ["copy", "eager", "sdpa"])


def test_traced_cases_come_last_and_failed_ones_not_at_all():
    results = [result("traced", method=TRACED), result("wrong", outcome="wrong"), result("plain")]
    timed(worker := Scripted(1), results)
    assert [case for _, _, what, case in worker.on_the_card if what == "eager"] == [
        "plain",
        "traced",
    ]
