"""How the proof counts what the gate caught. Its trials themselves need a GPU."""

from pathlib import Path

from msgspec.structs import replace

from kernelgate.gate.accept import as_baseline
from kernelgate.proof.trials import Trials
from kernelgate.settings import Settings
from tests.support import result, run, timing


def with_errors(**errors):
    return run(*(result(name, error=error * 1e-3) for name, error in errors.items()))


def test_a_precision_fault_counts_where_it_changed_the_bits_of_this_machine():
    trials = Trials(Path(), as_baseline(with_errors(spoilt=1, slightly=1, spared=1)), Settings())
    runs = {
        "none": with_errors(spoilt=1, slightly=1, spared=1.001),
        "fault": with_errors(spoilt=2, slightly=1.001, spared=1.001),
    }
    found = trials.precision_fault("fault", runs)
    names = {kind: [one.partition(":")[0] for one in own] for kind, own in found.details.items()}
    assert names == {
        "caught": ["spoilt"],
        "missed": ["slightly"],
        "wrong": [],
        "same bits": ["spared"],
    }
    assert not found.holds


def test_only_a_time_beyond_its_threshold_is_laid_to_the_card():
    def on(card, us):
        noisy = result("noisy", work_digest="work", time=replace(timing(20.0), iqr_us=0.5))
        return run(noisy, result("moved", us=us, work_digest="work"), card_id=card)

    trials = Trials(Path(), as_baseline(on("first", 20.0)), Settings())
    found = trials._false_alarms("None", [on("second", 20.7)])
    assert found.measured == "0 in 2 verdicts; 1 beyond the threshold were laid to the card"
