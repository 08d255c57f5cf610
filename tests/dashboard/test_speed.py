import pytest

from kernelgate.history.changes import find_changes
from kernelgate.records.history import read_history
from kernelgate.records.schema import HOST_ARCH, Device
from kernelgate.settings import DEFAULTS
from tests.dashboard.support import (
    again,
    box,
    charts,
    choose,
    findings,
    marks,
    night,
    show,
    table,
    texts,
    y_axis,
)
from tests.support import H100, H200, INTERPRETER, commit, result, timing


def test_time_and_speedup_are_charted_in_commit_order(store):
    night(store, 2, result(us=25.0), measured_at=commit(0).date)
    night(store, 1, result(us=20.0))
    app = show("speed")
    time, speedup = charts(app)
    expected = [("0000001 Change 1", 20), ("0000002 Change 2", 25)]
    assert marks(time, "points", "commit", "value") == expected
    assert marks(speedup, "points", "value") == [2, 1.6]
    assert y_axis(speedup)["title"] == "Speedup over torch.compile (×)"
    for peer, values in (("eager", [10, 8]), ("copy", [0.9, 0.72])):
        assert marks(charts(choose(app, "Speedup against", peer))[1], "line", "value") == values


def test_any_recorded_peer_can_be_chosen(store):
    night(store, 1, result(peers={"copy": timing(18.0), "sdpa": timing(30.0)}))
    assert marks(charts(show("speed", against="sdpa"))[1], "points", "value") == [1.5]


def test_the_line_is_a_commits_median_and_the_band_covers_its_runs(store):
    for us in (20.0, 21.0, 25.0):
        night(store, 1, result(time=timing(us, iqr_us=1.0)))
    time = charts(show("speed"))[0]
    assert marks(time, "band", "low", "value", "high") == [(19.5, 21, 25.5)]


def test_each_baseline_and_threshold_reaches_to_the_next(store):
    night(store, 1, result(us=30.0))
    night(store, 2, result(us=25.0), reason="First")
    night(store, 3, result(us=25.1))
    night(store, 4, result(us=20.0), reason="Loads the weights once")
    night(store, 5, result(us=20.1))
    time, speedup = charts(show("speed"))
    assert sorted(marks(time, "levels", "mark", "place", "end", "value")) == [
        ("baseline", 0.5, 2.5, 25),
        ("baseline", 2.5, 4.5, 20),
        ("threshold", 0.5, 2.5, 25.5),
        ("threshold", 2.5, 4.5, 20.4),
    ]
    assert ("threshold", 2 / 1.02) in marks(speedup, "levels", "mark", "value")
    accepted = (3, "baseline accepted", "Loads the weights once")
    assert accepted in marks(time, "events", "place", "mark", "text")


def test_the_baseline_shows_even_if_its_run_is_gone(store):
    night(store, 1, result())
    store.run_path(night(store, 2, result(us=25.0), reason="First")).unlink()
    night(store, 3, result())
    assert ("baseline", 0.5, 25) in marks(
        charts(show("speed"))[0], "levels", "mark", "place", "value"
    )


def test_change_points_are_those_of_kernelgate_changes_whatever_is_shown(store):
    for number in range(1, 41):
        triton = "3.6.0" if number < 11 else "3.7.0"
        case = result(us=20.0 if number < 11 else 22.0, work_digest="same")
        night(store, number, case, versions={"triton": triton})
    (change,) = find_changes(read_history(store).runs, {"norm"}, DEFAULTS)
    for commits in ("30", "all"):  # the step is at the first of the 30
        assert table(show("speed", commits=commits), "Event", "Commit", "Details") == [
            ["toolchain or package changed", "000000b", "Triton 3.6.0 → 3.7.0"],
            [
                "change point",
                change.pair.run.commit.label,
                "time: 20.00 → 22.00 µs (+10.0%). Cause: toolchain. "
                "Changed with it: Triton 3.6.0 → 3.7.0",
            ],
        ]


def test_no_line_joins_other_methods_or_other_inputs(store):
    night(store, 1, result(), method="graph/0")
    night(store, 2, result())
    night(store, 3, result())
    night(store, 4, result(input_digest="other"))
    for chart in charts(show("speed")):
        assert marks(chart, "line", "stretch") == [0, 1, 1, 2]
        assert marks(chart, "events", "place") == [1, 3]


def test_local_and_dirty_runs_are_marked_and_stay_off_the_line(store, local):
    night(store, 1, result())
    night(store, 2, result(us=30.0), commit=commit(2, dirty=True))
    night(local, 3, result(us=30.0))
    app = show("speed")
    time = charts(app)[0]
    assert marks(time, "points", "mark") == ["committed run", "dirty tree", "local run"]
    assert marks(time, "line", "value") == [20]
    app.toggle[0].set_value(False)
    assert marks(charts(again(app))[0], "points", "mark") == ["committed run"]


def test_a_crash_or_an_impossible_time_is_flagged_and_not_drawn(store):
    night(store, 1, result())
    night(store, 2, result(outcome="crashed", message="boom", time=None, outputs={}, peers={}))
    night(store, 3, result(us=0.0))
    for chart in charts(show("speed")):
        assert marks(chart, "points", "place") == [0]
        crash, flaw = marks(chart, "events", "text")
        assert ("boom" in crash, "far below the copy floor" in flaw) == (True, True)


def test_a_long_history_is_thinned_and_keeps_its_spikes(store):
    for number in range(1, 901):
        night(store, number, result(us={333: 50.0, 700: 12.0}.get(number, 20 + number % 7 / 100)))
    app = show("speed", commits="all")
    for name in ("points", "line"):
        values = marks(charts(app)[0], name, "value")
        assert (len(values) <= 401, min(values), max(values)) == (True, 12, 50)
    assert len(table(app, "µs")) == 900


def test_it_opens_on_the_worst_failure(store):
    night(store, 1, result("a", us=90.0), result("b"), result("c"), reason="First")
    assert box(show("speed"), "Case").value == "a"
    night(store, 2, result("a", us=90.0), result("b", us=21.0), result("c", us=25.0))
    assert box(show("speed"), "Case").value == "c"


def test_several_cases_share_a_chart(store, local):
    night(store, 1, result("a"), result("b", us=40.0), result("c"))
    night(local, 2, result("a", us=10.0))
    (chart,) = charts(show("speed", show="several", cases=["a", "b"]))
    assert marks(chart, "points", "mark", "value") == [("a", 2), ("b", 1)]


@pytest.mark.parametrize("tab", ["one", "several"])
def test_the_interpreters_times_are_never_charted(store, tab):
    night(store, 1, result(), device=INTERPRETER)
    app = show("speed", show=tab)
    assert (charts(app), "GPU" in texts(app.info)) == ([], True)


def test_a_step_of_the_card_alone_is_no_change_point(store):
    for number, (card, us) in enumerate([("a", 20.0)] * 2 + [("b", 20.8)] * 2):
        night(store, number, result(us=us, work_digest="same"), card_id=card)
    assert table(show("speed"), "Event", "Commit") == [["step of the card alone", "0000002"]]


def test_an_open_page_keeps_its_case_when_a_failing_run_arrives(store):
    for device in (H100, H200):
        night(store, 1, result("a", us=90.0), result("b"), device=device, reason="First")
    app = show("speed")
    night(store, 2, result("a", us=90.0), result("b", us=30.0), device=H200)
    views = again(app), show("speed")
    chosen = [(box(one, "Card").value, box(one, "Case").value) for one in views]
    assert chosen == [(H100.label, "a"), (H200.label, "b")]


def test_a_line_that_ends_early_says_why(store):
    night(store, 1, result())
    for number in (2, 3):
        night(store, number, result(peers={"copy": timing(18.0)}))
    assert "ends at 0000001. Later runs that lack a time for both" in texts(show("speed").caption)
    assert "Lines that end early" in texts(show("speed", show="several").caption)
    for number in (4, 5):
        night(store, number, result(), commit=commit(number, dirty=True))
    assert "The last 2 points are each from a dirty tree" in texts(show("speed").caption)


def test_seconds_are_shown_as_seconds(store):
    night(store, 1, result(us=2_969_899.0), reason="First")
    night(store, 2, result(us=3_200_000.0))
    app = show("speed")
    assert y_axis(charts(app)[0])["title"].startswith("Time (s;")
    assert marks(charts(app)[0], "points", "text") == ["2.9699 s", "3.2 s"]
    assert "2.970 → 3.200 s" in findings(show())
    shown = app.dataframe[-1].proto.arrow_data.styler.display_values
    assert (b"2.970 s" in shown, table(app, "µs")) == (True, [3_200_000, 2_969_899])


def test_peak_memory_and_host_cost_are_charted_beside_their_thresholds(store):
    night(store, 1, result())
    night(store, 2, result(peak_bytes=10**7, host_us=20.0), reason="First")
    night(store, 3, result(peak_bytes=2 * 10**7, host_us=22.0))
    memory, host = charts(show("speed", show="costs"))
    assert marks(memory, "points", "place", "value") == [(1, 10), (2, 20)]
    assert marks(memory, "levels", "mark", "value") == [("threshold", 10.2), ("baseline", 10)]
    assert (marks(host, "line", "value"), marks(host, "levels", "value")) == ([20, 22], [30, 20])


def test_a_step_is_not_pinned_on_the_last_commit_of_a_range(store):
    night(store, 1, result(us=30.0, work_digest="old"))
    night(store, 5, result(work_digest="new"))
    app = show("speed")
    assert table(app, "Event", "Commit") == [["change point", "0000001..0000005"]]
    assert marks(charts(app)[0], "events", "place", "commit") == [(0.5, "one of 0000001..0000005")]


def test_toolchains_side_by_side_are_labelled_lines_with_no_events_between_them(store):
    for number in (1, 2):
        for us, triton in ((20.0, "3.6.0"), (30.0, "3.9.0")):
            night(store, number, result(us=us), versions={"triton": triton})
    chart = charts(show("speed"))[0]
    assert set(marks(chart, "line", "mark", "value")) == {("Triton 3.6", 20), ("Triton 3.9", 30)}
    assert marks(chart, "events", "mark") == []


def test_a_hosted_runners_name_that_comes_back_does_not_split_the_line(store):
    host = {"device": Device(arch=HOST_ARCH, name="A CPU"), "versions": {"python": "3.10.0"}}
    for number, (name, us) in enumerate([("a", 900.0), ("b", 20.0), ("b", 20.0), ("c", 20.0)], 1):
        night(store, number, result(us=us, outputs={}), card_id=name, **host)
    app = show("speed")
    assert marks(charts(app)[0], "line", "stretch") == [0] * 4
    assert table(app, "Event", "Commit") == [["change point", "0000002"]]
