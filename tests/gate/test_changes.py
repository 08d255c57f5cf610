import json
import random

import pytest

from kernelgate.cli import main
from kernelgate.history.change_points import find_steps
from kernelgate.history.changes import CaseHistory, find_changes
from kernelgate.records.history import read_history
from kernelgate.records.store import Store
from kernelgate.settings import DEFAULTS
from tests.support import AWKWARD_TEXT, H100, H200, ROOT, clocks, commit, precision, result, run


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


@pytest.mark.parametrize("seed", range(5))
def test_bursts_of_a_few_runs_in_a_long_history_are_no_steps(seed):
    draw = random.Random(seed)
    times = [level * draw.gauss(1, 0.01) for level in [20.0] * 200 + [22.0] * 200]
    for start, runs in ((40, 2), (90, 7), (260, 4), (330, 3)):
        times[start : start + runs] = [1.3 * time for time in times[start : start + runs]]
    assert places(times) == [200]


def steps_in(*nights):
    """Each night is a time, the code, the card and, if it likes, more of the case's fields."""
    results = []
    for number, (us, code, card, *more) in enumerate(nights):
        case = result(us=us, work_digest=code, **dict(*more))
        results.append((run(commit=commit(number), card_id=card), case))
    return [
        (one.pair.run.commit.depth, one.cause) for one in CaseHistory(results, DEFAULTS).changes
    ]


OLD = (20.0, "old", "a")


@pytest.mark.parametrize(
    ("nights", "expected"),
    [
        ([OLD, (21.0, "new", "a")], [(1, "code")]),
        ([OLD, (18.0, "new", "a"), (16.0, "newer", "a")], [(1, "code"), (2, "code")]),
        ([OLD, (30.0, "new", "a"), OLD], [(1, "code"), (2, "code")]),
        ([OLD, (30.0, "new", "b")], [(1, "code")]),
        ([OLD, (20.6, "new", "b")], []),  # cards differ by as much
        ([OLD, OLD, (20.6, "new", "b"), (20.6, "new", "b")], [(2, "code or card")]),
        ([OLD, OLD, (20.6, "old", "b"), (20.6, "old", "b")], [(2, "card")]),
        ([OLD, OLD, (30.0, "old", "a")], []),
        ([OLD, OLD, (30.0, "old", "a"), (30.0, "old", "a")], [(2, "unknown")]),
        ([OLD, OLD, (30.0, "new", "a"), (20.0, "new", "a"), (20.0, "new", "a")], []),
        ([OLD, (30.0, "new", "a", {"clocks": clocks(throttle_reasons=4)})], []),
        ([(30.0, "old", "a", {"clocks": clocks(throttle_reasons=4)}), (20.0, "new", "a")], []),
    ],
)
def test_a_step_where_the_code_changed_needs_no_second_run(nights, expected):
    assert steps_in(*nights) == expected


def test_noise_is_no_step_even_if_every_commit_changes_the_code():
    draw = random.Random(0)
    levels = [20.0] * 100 + [24.0] * 100
    nights = [(us * draw.gauss(1, 0.02), str(place), "a") for place, us in enumerate(levels)]
    assert steps_in(*nights) == [(100, "code")]


def test_the_committed_history_credits_the_commits_that_tuned_nvfp4(tmp_path):
    history = read_history(Store(ROOT / "baselines"), project=tmp_path)
    runs = [one for one in history.runs if one.head.device == H100]
    cases = {"nvfp4_kv-2x8x512x128-bf16", "nvfp4-1x24x4096x128-bf16"}
    found = find_changes(runs, cases, DEFAULTS)
    assert [(one.pair.now.id, one.pair.run.commit.label) for one in found[:2]] == [
        ("nvfp4_kv-2x8x512x128-bf16", "a977082"),
        ("nvfp4-1x24x4096x128-bf16", "0acb89e"),
    ]
    assert found[0].after / found[0].before == pytest.approx(0.53, abs=0.005)


def test_a_step_in_error_names_the_figure_that_moved_whatever_the_timing_method(store):
    store.add_run(run(result(), commit=commit(1)))
    outlier = result(outputs={"out": precision(max_abs=0.028)})
    store.add_run(run(outlier, commit=commit(2), method="graph/2"))
    store.add_run(run(result(), commit=commit(3), method="graph/2"))
    found = find_changes(read_history(store).runs, {"norm"}, DEFAULTS)
    assert [(one.figure, one.before, one.after) for one in found] == [
        ("max error of out", 0.008, 0.028),
        ("max error of out", 0.028, 0.008),
    ]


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
    assert json.loads((tmp_path / "steps.json").read_text())["changes"][0]["cause"] == "code"
    assert (main(["changes", "--case=r*"]), "slowed" in capsys.readouterr().out) == (0, False)
    assert main(["changes", "--case=typo"]) == 2


def test_no_history_is_no_pass(store, capsys):
    assert (main(["changes"]), "no runs in" in capsys.readouterr().err) == (2, True)
