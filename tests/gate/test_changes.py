import json
import random

import pytest

from kernelgate.cli import main
from kernelgate.gate.steps import find_steps
from tests.support import AWKWARD_TEXT, H200, commit, result, run


def places(times):
    return [step.first_after for step in find_steps(times, 0.02)]


@pytest.mark.parametrize("seed", range(10))
def test_steps_of_three_per_cent_are_found_in_noise_and_nothing_else_is(seed):
    draw = random.Random(seed)
    levels = [20.0] * 100 + [20.6] * 50 + [20.7] * 100 + [19.0] * 115
    times = [level * draw.gauss(1, 0.003) for level in levels]
    times[30] = times[200] = 40.0
    assert places(times) == [100, 250]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([], []),
        ([20], []),
        ([20] * 8, []),
        ([20, 20, 30, 30], [2]),
        ([20, 20, 30, 30, 20, 20], [2, 4]),
        ([20, 20, 20, 30, 20], []),
        ([20, 20, 20, 20, 30], []),
        ([20, 30] * 5, []),
    ],
)
def test_a_step_needs_two_runs_on_each_side(times, expected):
    assert places(times) == expected


def test_the_command_lists_steps_by_commit_within_one_card_and_method(store, tmp_path, capsys):
    for number in reversed(range(1, 9)):
        source = {"own_source_digest": str(number >= 4)}
        cases = (
            result("slowed", 20.0 + (number >= 4), **source),
            result("roughened", error=1e-3 * (1 + (number >= 6))),
        )
        store.add_run(run(*cases, commit=commit(number, subject=AWKWARD_TEXT)))
    for apart in ({"device": H200}, {"method": "graph/2"}, {"commit": commit(9, dirty=True)}):
        for _ in range(2):
            store.add_run(run(result("slowed", 50.0), **{"commit": commit(9)} | apart))

    assert main(["changes", "--json=steps.json"]) == 0
    assert capsys.readouterr().out.count(AWKWARD_TEXT) == 2
    found = [
        (one["case"], one["commit"]["depth"], one["before"], one["after"], one["changed"])
        for one in json.loads((tmp_path / "steps.json").read_text())["changes"]
    ]
    assert found == [("slowed", 4, 20, 21, ["kernel source"]), ("roughened", 6, 1e-3, 2e-3, [])]
    assert (main(["changes", "--case=r*"]), "slowed" in capsys.readouterr().out) == (0, False)
    assert main(["changes", "--case=typo"]) == 2


def test_no_history_is_no_pass(store, capsys):
    assert (main(["changes"]), "no runs in" in capsys.readouterr().err) == (2, True)
