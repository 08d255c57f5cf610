from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest

from kernelgate.dashboard.data.archive import Archive
from kernelgate.gate.verdicts import judge
from kernelgate.history.standing import standing_of
from kernelgate.records.git import describe_commit
from kernelgate.records.schema import HOST_ARCH, Device, NightStep, Package, Selection
from kernelgate.report.wording import explain
from tests.dashboard.support import (
    CRASH,
    box,
    charts,
    choose,
    findings,
    html_of,
    marks,
    night,
    show,
    statuses,
    table,
    texts,
    titles,
    verdicts,
)
from tests.support import (
    H100,
    H200,
    INTERPRETER,
    clocks,
    commit,
    commit_everything,
    launch,
    only_baseline,
    result,
    timing,
)

SUBSET = Selection(path="cases", keyword="some")


def test_it_says_what_failed_on_which_card_at_which_commit_and_why(store):
    night(store, 1, result(), reason="First")
    night(store, 1, result(launches=[launch()]), device=H200, reason="First")
    night(store, 2, result(launches=[launch()]), device=H200)
    for number in (3, 4):
        night(store, number, result(us=21.0, launches=[launch(registers=72)]), device=H200)
    app = show()
    assert verdicts(app) == ["failed", "passed"]
    assert statuses(app)[0][1].startswith("Failed NVIDIA H200 (sm_90) · Triton 3.6 1 slower")
    assert "Since 0000003 “Change 3”. Cause: code." in findings(app)
    assert "(+5.0%, threshold 2%)" in findings(app)
    assert "registers 40 → 72" in findings(app)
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
        "broken",
        "gone",
        "drift",
        "much slower",
        "slower",
        "added",
        "faster",
        "same",
        "spared",
    ]
    assert [row[0] for row in rows] == order
    judged = judge(made, only_baseline(store, H100)).cases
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
    ((status, line),) = statuses(app)
    assert (status, "1 pass, 1 slower" in line, "some cases" in line) == ("failed", True, True)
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


@pytest.mark.parametrize(
    ("fault", "between"),
    [
        (result(us=30.0), result(**CRASH)),
        (result(us=30.0), result(outcome="misdeclared", time=None)),
        (result(us=30.0), result(us=30.0, error=2e-3)),
        (result(us=30.0), result("another")),
        (result(error=2e-3), result(outcome="wrong")),
        (result(outcome="wrong"), result(**CRASH)),
        (result(peak_bytes=10**7), result(peak_bytes=10**7, us=30.0)),
    ],
)
def test_a_night_with_another_fault_does_not_end_a_series(store, fault, between):
    night(store, 1, result(peak_bytes=10**6), reason="First")
    for number, case in enumerate([fault, fault, between, fault], start=2):
        night(store, number, case)
    assert table(show(), "Since") == ["0000002"]


def test_nights_that_could_not_be_judged_are_counted(store):
    night(store, 1, result(), reason="First")
    for number in (2, 3):
        night(store, number, result(us=30.0, clocks=clocks(throttle_reasons=4)))
    night(store, 4, result(us=30.0))
    expected = "after 0000001, up to 0000004. The 2 runs between them could not be judged"
    assert expected in findings(show())


def test_each_failing_case_has_a_link_to_the_charts_of_its_fault(store):
    names = ["a", "b", "c", "rough", "large"]
    night(store, 1, *(result(name, peak_bytes=10**6) for name in names), reason="First")
    slower = [result(name, us=30.0) for name in "abc"]
    night(store, 2, *slower, result("rough", error=2e-3), result("large", peak_bytes=2 * 10**6))
    links = [link for one in html_of(show()).find("finding") for link in one.links]
    found = [(query["case"], page, query.get("show")) for _, page, query in links]
    assert sorted(found) == [
        *((name, "speed", None) for name in "abc"),
        ("large", "speed", "costs"),
        ("rough", "precision", None),
    ]


def test_cases_are_grouped_by_operation_or_file_and_can_be_searched(store):
    names = ["rope-1", "norm-1", "rope-2", "a.py::test_it[x-1]", "norm-2"]
    night(store, 1, *map(result, names), reason="First")
    night(store, 2, *map(result, names[:-1]), result("norm-2", us=36.0))
    app = show()
    assert table(app, "Case") == ["norm-2", "a.py::test_it[x-1]", "norm-1", "rope-1", "rope-2"]
    assert table(app, "Operation or file", "Verdicts", "Lowest % of copy") == [
        ["norm", "1 slower, 1 pass", 50],
        ["a.py", "1 pass", 90],
        ["rope", "2 pass", 90],
    ]
    assert table(choose(app, "Operation or file", "rope"), "Case") == ["rope-1", "rope-2"]
    assert table(show(search="PASS norm"), "Case") == ["norm-1"]
    assert "No case matches" in texts(show(search="nothing").info)


def test_the_weeks_largest_moves_are_listed_even_if_they_were_accepted(store):
    def cases(old, faster, slower):
        return result("old", us=old), result("faster", us=faster), result("slower", us=slower)

    night(store, 1, *cases(90.0, 40.0, 20.0))
    night(store, 2, *cases(20.0, 40.0, 20.0))
    night(store, 5, *cases(20.0, 30.0, 20.0))
    night(store, 10, *cases(20.1, 20.0, 22.0), reason="Tuned")
    app = show()
    (moves,) = html_of(app).find("moves")
    assert [one.text for one in moves.find("li")] == [
        "Faster: faster 40.00 → 20.00 µs (-50.0%) since 0000002",
        "Slower: slower 20.00 → 22.00 µs (+10.0%) since 0000002",
    ]


def test_a_nights_failing_tests_fail_its_commit_and_no_later_one(store):
    steps = [
        NightStep(name="build", status="passed"),
        NightStep(name="tests", status="failed", details=("pytest exited with 1",)),
    ]
    night(store, 1, result(), reason="First", steps=steps)
    app = show()
    assert (verdicts(app), "1 pass; tests: failed" in statuses(app)[0][1]) == (["failed"], True)
    assert "tests: failed pytest exited with 1" in findings(app)
    assert "at 0000001: build passed, tests failed." in html_of(app).text
    night(store, 2, result())
    app = show()
    assert (verdicts(app), "That is an earlier commit" in html_of(app).text) == (["passed"], True)


def test_a_case_without_a_reference_is_never_shown_as_checked(store):
    night(store, 1, result(outputs={}, unchecked=True), reason="First")
    app = show()
    assert (table(app, "Precision"), "1 unchecked" in statuses(app)[0][1]) == (["unchecked"], True)
    assert "no reference" in texts(show("precision").info)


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
    assert expected in findings(show())


def test_a_backfilled_commit_is_not_the_latest(store):
    night(store, 5, result(), reason="First")
    night(store, 1, result(us=30.0), measured_at=datetime.now(UTC))
    assert verdicts(show()) == ["passed"]


@pytest.mark.parametrize(
    ("hours", "age", "is_stale"), [(0.5, "30 min", False), (9, "9 h", False), (80, "3 days", True)]
)
def test_a_verdict_has_its_age(store, hours, age, is_stale):
    measured_at = datetime.now(UTC) - timedelta(hours=hours)
    night(store, 1, result(), reason="First", measured_at=measured_at)
    ((_, line),) = statuses(show())
    assert (f"{age} ago" in line, "stale" in line) == (True, is_stale)


def test_local_and_dirty_runs_never_give_a_cards_verdict(store, local):
    night(store, 1, result(), reason="First")
    night(store, 2, result(us=30.0))
    dirty = night(store, 3, result(), commit=commit(3, dirty=True))
    everyday = night(local, 4, result())
    app = show()
    assert verdicts(app) == ["failed", "neutral"]
    for made, origin in ((dirty, "dirty tree"), (everyday, "local run")):
        choose(app, "Run", made.id)
        assert f"**{origin}**, and is no committed result" in app.warning[0].value
        assert table(app, "Verdict", "Run") == [["pass", origin]]
        assert verdicts(app) == ["failed", "neutral"]


def test_a_card_with_only_local_runs_has_no_verdict_and_still_shows_them(store, local):
    night(local, 1, result())
    app = show()
    assert "No committed run" in app.info[0].value
    assert (table(app, "Run"), verdicts(app)) == (["local run"], ["neutral"])


def test_a_run_that_is_both_local_and_recorded_is_committed(store, local):
    local.add_run(night(store, 1, result(), reason="First"))
    app = show()
    assert (table(app, "Run"), len(box(app, "Run").options)) == (["committed run"], 2)


def test_the_interpreter_is_marked_and_has_no_speedups(store):
    night(store, 1, result(), device=INTERPRETER, reason="First")
    app = show()
    assert "precision only" in statuses(app)[0][1]
    assert titles(app) & {"µs", "Interpreter ms", "vs eager", "% of copy"} == {"Interpreter ms"}


def test_an_older_pass_does_not_stand_in_for_a_damaged_run(store):
    older = night(store, 1, result())
    night(store, 2, result(), reason="First")
    store.run_path(older).write_text("{")
    assert verdicts(show()) == ["passed"]
    store.run_path(night(store, 3, result(us=30.0))).write_text("{")
    assert verdicts(show()) == ["unjudged"]


@pytest.mark.parametrize("known_from", ["another run", "git"])
def test_a_damaged_run_of_an_older_commit_leaves_the_verdict(store, tmp_path, known_from):
    commit_everything(tmp_path)
    older = describe_commit(tmp_path, "HEAD") if known_from == "git" else commit(1)
    if known_from != "git":
        night(store, 1, result())
    night(store, 2, result(), reason="First", commit=commit(2, date=older.date + timedelta(days=1)))
    backfilled = night(store, 3, result(), commit=older)
    store.run_path(backfilled).write_text("{")
    app = show()
    assert (verdicts(app), backfilled.id in app.warning[0].value) == (["passed"], True)


@pytest.mark.parametrize("has_another_card", [True, False])
def test_a_card_whose_runs_are_all_damaged_cannot_be_judged(store, has_another_card):
    if has_another_card:
        night(store, 1, result(), reason="First")
    store.run_path(night(store, 1, result(), device=H200, reason="First")).write_text("{")
    app = show()
    assert statuses(app)[0][1].startswith("Could not judge sm_90/nvidia-h200")
    assert (verdicts(app)[1:], "No runs" in texts(app.info)) == (
        ["passed"] * has_another_card,
        False,
    )


@pytest.mark.parametrize("damaged", ["pyproject.toml", "baselines/sm_90/*/baseline.json"])
def test_unreadable_rules_give_no_pass_and_leave_the_figures(store, tmp_path, damaged):
    night(store, 1, result(), reason="First")
    (path,) = tmp_path.glob(damaged)
    path.write_text("[")
    app = show()
    assert path.name in app.warning[0].value
    assert (table(app, "Verdict", "µs"), verdicts(app)) == ([["not comparable", 20]], ["unjudged"])


def with_triton(version):
    return {"versions": {"triton": version}}


def card_of(store):
    (card,) = Archive(store.root).snapshot().cards
    return card


def test_each_run_is_judged_against_its_own_toolchains_baseline(store):
    night(store, 1, result(us=20.0), reason="First")
    night(store, 1, result(us=30.0), reason="Upgrade", **with_triton("3.9.0"))
    card = card_of(store)
    assert [card.judge(run.whole()).status.value for run in card.runs] == ["passed", "passed"]


@pytest.mark.parametrize("has_own_baseline", [True, False])
def test_a_pass_with_one_toolchain_does_not_hide_anothers_failure(store, has_own_baseline):
    night(store, 1, result(), reason="First")
    night(store, 1, result(), reason="Upgrade" * has_own_baseline, **with_triton("3.9.0"))
    night(store, 2, result(us=30.0), **with_triton("3.9.0"))
    night(store, 2 + has_own_baseline, result(), measured_at=datetime(2026, 6, 1, tzinfo=UTC))
    judgement = standing_of(card_of(store)).judgement
    assert (judgement.status.value, judgement.run.versions["triton"]) == ("failed", "3.9.0")


def test_a_toolchain_that_was_tried_once_does_not_fail_the_card_for_ever(store):
    night(store, 1, result(), reason="First")
    night(store, 2, result(us=30.0), **with_triton("3.9.0"))
    night(store, 3, result())
    assert standing_of(card_of(store)).judgement.status.value == "passed"


def test_each_toolchain_with_a_baseline_has_a_line_even_if_another_ran_later(store):
    night(store, 1, result(), reason="First")
    night(store, 2, result(us=30.0))
    night(store, 3, result(), reason="Upgrade", **with_triton("3.9.0"))
    lines = [(status, line.split(" · ")[1][:10]) for status, line in statuses(show())]
    assert lines == [("failed", "Triton 3.6"), ("passed", "Triton 3.9")]


def test_a_line_links_to_what_its_toolchain_costs(store):
    for number in (1, 2):
        night(store, number, result(), reason="First")
    night(store, 1, result(us=22.0), reason="Upgrade", **with_triton("3.9.0"))
    (query,) = (query for _, page, query in html_of(show()).links if page == "compare")
    assert table(show("compare", **query), "A µs", "B µs", "Verdict") == [[20, 22, "slower"]]


def test_cases_that_share_a_cause_are_one_finding(store):
    def cases(version, us, error, digest):
        packages = {"packages": {"fastops": Package(version)}, "source_digest": "same"}
        slow, rough = result("slow", us=us, **packages), result("rough", error=error, **packages)
        return slow, rough, result("edited", us=us, own_source_digest=digest)

    night(store, 1, *cases("1", 20.0, 1e-3, "a"), reason="First")
    night(store, 2, *cases("2", 30.0, 2e-3, "b"))
    found = html_of(show()).find("finding")
    causes = [(one.find("p")[2].text, [text for text, _, _ in one.links]) for one in found]
    assert causes == [
        ("Cause: fastops 1 → 2.", ["rough", "slow"]),
        ("Cause: code. Changed with it: kernel source.", ["edited"]),
    ]


def test_a_finding_names_what_changed_at_its_onset_and_not_since_the_baseline(store):
    night(store, 1, result(launches=[launch(registers=32)]), reason="First")
    night(store, 2, result(launches=[launch(registers=40)]))
    night(store, 3, result(us=30.0, launches=[launch(registers=72)]))
    assert "registers 40 → 72" in findings(show())


def test_a_loss_with_one_python_is_a_move_though_the_other_ended_last(store):
    host = Device(arch=HOST_ARCH, name="A CPU")
    for number, us in ((1, 20.0), (2, 28.0)):
        for minor, own_us in ((10, us), (11, 15.0)):
            moment = commit(number).date + timedelta(minutes=minor)
            where = {"device": host, "versions": {"python": f"3.{minor}.1"}, "measured_at": moment}
            night(store, number, result(us=own_us, outputs={}), **where)
    (moves,) = html_of(show()).find("moves")
    assert "(+40.0%) since 0000001, with Python 3.10" in moves.text
    assert set(marks(charts(show("speed"))[0], "line", "mark")) == {"Python 3.10", "Python 3.11"}


def test_an_older_run_is_not_judged_by_the_baseline_of_a_lost_one(store):
    night(store, 1, result(us=30.0), reason="First")
    store.run_path(night(store, 2, result(), reason="Tuned")).write_text("{")
    assert table(show(), "Verdict") == ["not comparable"]


def test_two_files_with_one_id_are_pointed_out_unless_they_agree(store):
    path = store.run_path(night(store, 1, result(), reason="First"))
    path.with_name("copy.json").write_text(path.read_text())
    assert len(show().warning) == 0
    path.with_name("copy.json").write_text(path.read_text().replace("20.0", "30.0"))
    assert "copy.json has the id of" in texts(show().warning)


@pytest.mark.parametrize("typed", ["decode attention", "DecodeAttention 4096", "4096, decode"])
def test_search_ignores_case_and_punctuation(store, typed):
    night(store, 1, result("decode_attention-1x4096"), result("attention-1x4096"))
    assert table(show(search=typed), "Case") == ["decode_attention-1x4096"]


def test_a_rows_name_links_to_its_history(store):
    night(store, 1, result("a & b"))
    (link,) = show().dataframe[0].value["Case"]
    assert box(show("speed", **dict(parse_qsl(urlsplit(link).query))), "Case").value == "a & b"


def test_an_age_is_given_once_if_all_cases_have_it(store):
    now = datetime.now(UTC)
    night(
        store, 1, result("a"), result("b"), reason="First", measured_at=now - timedelta(hours=13.2)
    )
    night(store, 2, result("a"), selection=SUBSET, measured_at=now - timedelta(hours=13.1))
    assert statuses(show())[0][1].endswith("Change 2 13 h ago")
