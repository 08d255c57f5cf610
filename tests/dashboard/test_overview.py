from datetime import UTC, datetime, timedelta

import pytest

from kernelgate.gate.verdicts import judge
from kernelgate.records.schema import Selection
from kernelgate.report.wording import explain
from tests.dashboard.support import box, choose, night, show, table, texts, titles
from tests.support import H100, H200, INTERPRETER, clocks, commit, launch, result, timing

SUBSET = Selection(path="cases", keyword="some")
CRASH = {"outcome": "crashed", "message": "boom", "time": None, "outputs": {}, "peers": {}}


def test_it_says_what_failed_on_which_card_at_which_commit_and_why(store):
    night(store, 1, result(), reason="First")
    night(store, 1, result(launches=[launch()]), device=H200, reason="First")
    night(store, 2, result(launches=[launch()]), device=H200)
    for number in (3, 4):
        night(store, number, result(us=21.0, launches=[launch(registers=72)]), device=H200)
    app = show()
    banners = [one for one in app.main if one.type in ("error", "success")]
    assert [banner.type for banner in banners] == ["error", "success"]
    assert "**Failed: 1 slower** on `NVIDIA H200 (sm_90)`" in banners[0].value
    assert "Since 0000003 “Change 3”. The run before it was at 0000002" in texts(app.text)
    assert "(+5.0%, threshold 2%)" in texts(app.text)
    assert "registers 40 → 72" in texts(app.text)
    assert box(app, "Card").value == H200.label


def test_verdicts_are_the_gates_with_failures_first(store, tmp_path):
    names = ["same", "faster", "slower", "much slower", "drift", "gone", "broken", "spared"]
    night(store, 1, *map(result, names), reason="First")
    (tmp_path / "pyproject.toml").write_text(
        "[tool.kernelgate.overrides.spared]\ntime_threshold = 0.5"
    )
    cases = [
        result("same"),
        result("faster", us=19.0),
        result("slower", us=21.0),
        result("much slower", us=30.0),
        result("drift", error=2e-3),
        result("broken", **CRASH),
        result("added"),
    ]
    made = night(store, 2, *cases, result("spared", us=25.0))
    rows = table(show(), "Case", "Verdict", "Why")
    order = [
        "drift",
        "broken",
        "gone",
        "much slower",
        "slower",
        "added",
        "faster",
        "same",
        "spared",
    ]
    assert [row[0] for row in rows] == order
    judged = judge(made, store.read_baseline(H100)).cases
    expected = [[one.id, one.verdict, explain(one)] for one in judged if one.id != "spared"]
    assert (sorted(rows[:-1]), rows[-1][1]) == (sorted(expected), "pass")


def test_a_row_has_the_time_the_speedups_and_the_errors(store):
    night(store, 1, result(us=25.0), reason="First")
    night(store, 2, result(us=20.0, error=5e-4))
    columns = ["µs", "Change %", "% of copy", "vs compile", "vs eager", "Rel. L2 error"]
    (row,) = table(show(), *columns, "Eager's error")
    assert row == pytest.approx([20, -20, 90, 2, 10, 5e-4, 1e-3])


def test_a_sparkline_has_one_scale_and_only_comparable_committed_runs(store, local):
    night(store, 1, result(us=19.0), method="graph/0")
    night(store, 2, result(us=19.0, input_digest="other"))
    night(store, 3, result(us=40.0))
    night(store, 4, result(us=21.0, error=0.98e-3))
    night(local, 5, result(us=19.0))
    night(store, 6, result(us=20.0))
    ((times, errors),) = table(show(), "Time trend", "Error trend")
    assert (list(times), list(errors)) == (pytest.approx([10, 5, 0]), pytest.approx([0, -2, 0]))


def test_a_run_without_peers_is_held_against_the_last_that_were_timed(store):
    night(store, 1, result(us=20.0))
    night(store, 2, result(us=40.0, peers={"copy": timing(18.0)}))
    assert table(show(), "vs compile", "Peers from") == [[1, "0000001"]]
    night(store, 3, result(peers={"copy": timing(18.0)}), versions={"triton": "3.7.0"})
    assert "vs compile" not in titles(show())


def test_an_impossible_time_is_no_speedup(store):
    night(store, 1, result(us=1.0))
    app = show()
    assert table(app, "Verdict") == ["not comparable"]
    assert not {"vs compile", "% of copy"} & titles(app)


@pytest.mark.parametrize("selection", [SUBSET, Selection(path="cases/b.py")])
def test_a_subset_does_not_hide_an_earlier_failure(store, selection):
    a, b = result("a", file="cases/a.py"), result("b", file="cases/b.py")
    night(store, 1, a, b, reason="First")
    night(store, 2, result("a", us=30.0, file="cases/a.py"), b)
    night(store, 3, b, selection=selection)
    app = show()
    assert "**Failed: 1 pass, 1 slower**" in app.error[0].value
    assert "some cases" in app.error[0].value
    assert table(app, "Case", "Commit") == [["a", "0000002"], ["b", "0000003"]]


def test_a_case_that_was_removed_on_purpose_is_not_brought_back(store):
    night(store, 1, result("a"), result("old"), reason="First")
    night(store, 2, result("a"), reason="No more old")
    night(store, 3, result("a"), selection=SUBSET)
    assert table(show(), "Case", "Verdict") == [["a", "pass"]]


def test_the_onset_is_that_of_the_last_line_of_failures_and_skips_a_busy_night(store):
    night(store, 1, result(), reason="First")
    for number, us in enumerate([30.0, 20.0, 20.0, 30.0], start=2):
        night(store, number, result(us=us))
    night(store, 6, result(us=30.0, clocks=clocks(throttle_reasons=4)))
    night(store, 7, result(us=30.0))
    assert table(show(), "Since") == ["0000005"]


def test_a_missing_case_has_been_missing_since_the_run_that_lost_it(store):
    night(store, 1, result("a"), result("b"), reason="First")
    night(store, 2, result("a"), selection=SUBSET)
    night(store, 3, result("a"))
    night(store, 4, result("a"))
    assert table(show(), "Case", "Verdict", "Since")[0] == ["b", "missing", "0000003"]


@pytest.mark.parametrize(
    ("number", "expected"),
    [(9, "Since a commit after 0000001, up to 0000009"), (1, "had been measured before")],
)
def test_no_commit_is_blamed_that_may_be_innocent(store, number, expected):
    first = night(store, 1, result(), reason="First")
    night(store, number, result(us=30.0), measured_at=first.measured_at + timedelta(hours=1))
    assert expected in texts(show().text)


def test_a_backfilled_commit_is_not_the_latest(store):
    night(store, 5, result(), reason="First")
    night(store, 1, result(us=30.0), measured_at=datetime.now(UTC))
    assert "Passed" in show().success[0].value


@pytest.mark.parametrize(
    ("hours", "age", "is_stale"), [(0.5, "30 min", False), (9, "9 h", False), (80, "3 days", True)]
)
def test_a_verdict_has_its_age(store, hours, age, is_stale):
    measured_at = datetime.now(UTC) - timedelta(hours=hours)
    night(store, 1, result(), reason="First", measured_at=measured_at)
    banner = show().success[0].value
    assert (f"measured {age} ago" in banner, "stale" in banner) == (True, is_stale)


def test_local_and_dirty_runs_never_give_a_cards_verdict(store, local):
    night(store, 1, result(), reason="First")
    night(store, 2, result(us=30.0))
    dirty = night(store, 3, result(), commit=commit(3, dirty=True))
    everyday = night(local, 4, result())
    app = show()
    assert (len(app.error), len(app.success)) == (1, 0)
    for made, origin in ((dirty, "dirty tree"), (everyday, "local run")):
        choose(app, "Run", made.id)
        assert f"**{origin}**, and is no committed result" in app.warning[0].value
        assert table(app, "Verdict", "Run") == [["pass", origin]]
        assert (len(app.error), len(app.success)) == (1, 0)


def test_a_card_with_only_local_runs_has_no_verdict_and_still_shows_them(store, local):
    night(local, 1, result())
    app = show()
    assert "No committed run" in app.info[0].value
    assert (table(app, "Run"), len(app.success)) == (["local run"], 0)


def test_a_run_that_is_both_local_and_recorded_is_committed(store, local):
    local.add_run(night(store, 1, result(), reason="First"))
    app = show()
    assert (table(app, "Run"), len(box(app, "Run").options)) == (["committed run"], 2)


def test_the_interpreter_is_marked_and_has_no_speedups(store):
    night(store, 1, result(), device=INTERPRETER, reason="First")
    app = show()
    assert "no GPU" in app.success[0].value
    assert titles(app) & {"µs", "Interpreter ms", "vs eager", "% of copy"} == {"Interpreter ms"}


def test_an_older_pass_does_not_stand_in_for_a_damaged_run(store):
    older = night(store, 1, result())
    night(store, 2, result(), reason="First")
    store.run_path(older).write_text("{")
    assert len(show().success) == 1
    store.run_path(night(store, 3, result(us=30.0))).write_text("{")
    app = show()
    assert (len(app.success), "Could not judge" in texts(app.warning)) == (0, True)


@pytest.mark.parametrize("damaged", ["pyproject.toml", "baselines/sm_90/*/baseline.json"])
def test_unreadable_rules_give_no_pass_and_leave_the_figures(store, tmp_path, damaged):
    night(store, 1, result(), reason="First")
    (path,) = tmp_path.glob(damaged)
    path.write_text("[")
    app = show()
    assert path.name in app.warning[0].value
    assert (table(app, "Verdict", "µs"), len(app.success)) == ([["not comparable", 20]], 0)
