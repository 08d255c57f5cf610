import pytest

from kernelgate.gate.accept import accept
from kernelgate.records.schema import Selection
from tests.dashboard.support import box, charts, choose, marks, night, show, table, texts, titles
from tests.support import H100, H200, INTERPRETER, commit, launch, precision, result


def key(number):
    return commit(number).id[:12]


def test_the_last_two_commits_are_compared_with_the_largest_change_first(store):
    names = ["same", "slower", "halved", "drift", "gone", "wrong"]
    night(store, 1, result("same", us=90.0))
    night(store, 2, *(result(name, us=40.0, launches=[launch()]) for name in names))
    night(
        store,
        3,
        result("same", us=40.0),
        result("slower", us=64.0, launches=[launch(spill_bytes=8)]),
        result("halved", us=20.0),
        result("drift", us=40.0, error=1.1e-3),
        result("wrong", outcome="wrong", message="3 outside"),
        result("added"),
    )
    app = show("compare")
    assert table(app, "Case", "Verdict", "Time %", "Error %") == [
        ["gone", "missing", None, None],
        ["wrong", "wrong", None, None],
        ["halved", "faster", -50, 0],
        ["slower", "slower", pytest.approx(60), 0],
        ["drift", "precision drift", 0, pytest.approx(10)],
        ["same", "pass", 0, 0],
        ["added", "new", None, None],
    ]
    assert "spilled bytes 0 → 8" in table(app, "Changed with it")[3]
    assert table(app, "Note")[::6] == ["only in A", "only in B"]
    assert marks(charts(app)[0], "bars", "case")[:2] == ["halved", "slower"]


def test_error_in_an_output_that_was_exact_comes_first(store):
    night(store, 1, result("exact", error=0.0), result("slower"))
    night(store, 2, result("slower", us=30.0), result("exact", error=1e-3))
    assert table(show("compare"), "Case") == ["exact", "slower"]


def test_drift_in_any_output_or_figure_comes_before_noise(store):
    def cases(us, small, **changes):
        two = {"large": precision(1e-2), "small": precision(small)}
        outlier = {"out": precision(**changes)}
        return (
            result("noise", us=us),
            result("two", outputs=two),
            result("outlier", outputs=outlier),
        )

    night(store, 1, *cases(20.0, 1e-4))
    night(store, 2, *cases(20.2, 2e-4, max_abs=1.0))
    rows = table(show("compare"), "Case", "Output", "Error %")
    assert rows == [["outlier", "out", 0], ["two", "small", 100], ["noise", "out", 0]]


def test_what_changed_around_it_is_listed(store):
    night(store, 1, result(), card_id="one")
    night(store, 2, result(), reason="A new driver")
    night(store, 3, result(), card_id="two", versions={"triton": "3.7.0"})
    night(store, 4, result())
    app = show("compare", a=key(1), b=key(3))
    assert table(app, "What", "A", "B")[1:] == [
        ["card", "one", "two"],
        ["triton", "3.6.0", "3.7.0"],
    ]
    assert table(app, "Baseline accepted", "Commit") == [
        [None, "0000003"],
        ["A new driver", "0000002"],
    ]


def test_two_cards_are_compared_at_one_commit_and_get_no_verdict(store):
    night(store, 1, result(us=40.0))
    night(store, 2, result(us=50.0))
    night(store, 1, result(us=30.0), device=H200)
    app = choose(show("compare", card=H200.label), "A's card", H100.label)
    assert table(app, "A µs", "B µs", "Time %") == [[40, 30, -25]]
    assert "Verdict" not in titles(app)


@pytest.mark.parametrize(
    ("case", "changes", "note"),
    [
        (result(us=30.0), {"method": "graph/0"}, "graph/0"),
        (result(us=30.0, input_digest="other"), {}, "its inputs differ from A's"),
        (result(us=1.0), {}, "far below the copy floor"),
        (result(us=30.0), {"device": INTERPRETER}, "interpreter"),
    ],
)
def test_times_that_cannot_be_compared_are_not(store, case, changes, note):
    first = night(store, 1, case, **changes)
    night(store, 2, result())
    app = show("compare", card=H100.label, a_card=first.device.label)
    assert ("Time %" in titles(app), charts(app)) == (False, [])
    assert note in table(app, "Note")[0]


def test_a_commits_runs_of_subsets_add_up(store):
    night(store, 1, result("a"), result("b"))
    for name in "ab":
        night(store, 2, result(name, us=22.0), selection=Selection(path="cases", keyword=name))
    assert table(show("compare"), "Verdict") == ["slower", "slower"]


def test_a_local_run_is_compared_only_on_request_and_is_marked(store, local):
    night(store, 1, result())
    night(store, 2, result())
    night(local, 2, result(us=30.0))
    app = show("compare")
    assert (table(app, "Time %"), len(app.warning)) == ([0], 0)
    choose(app, "B, which is judged", f"{key(2)}-local")
    assert "B is from a **local run**" in texts(app.warning)
    assert (table(app, "Time %"), box(app, "A").value) == ([50], key(1))


def test_a_case_that_a_subset_was_not_asked_for_is_not_missing(store):
    night(store, 1, result("a"), result("b"))
    night(store, 2, result("a"), selection=Selection(path="cases", keyword="a"))
    assert table(show("compare"), "Case", "Verdict") == [["a", "pass"], ["b", ""]]


@pytest.mark.parametrize("digits", [7, 12, 40])
def test_a_link_may_give_a_short_hash_and_a_newer_a_is_pointed_out(store, local, digits):
    for number in (1, 2, 3):
        night(store, number, result(us=10.0 * number + 10))
    night(local, 2, result(us=99.0))
    app = show("compare", a=commit(2).id[:digits], b=commit(1).id[:digits])
    assert (table(app, "A µs", "B µs"), len(app.warning)) == ([[30, 20]], 0)
    assert "A is newer than B" in texts(app.info)
    assert (table(show(run=commit(2).id[:digits]), "µs"), len(show("compare").info)) == ([30], 0)


def test_two_toolchains_are_compared_at_the_newest_commit_that_has_both(store):
    for number in (1, 2, 3):
        night(store, number, result(us=20.0 + number))
    for number in (1, 2):
        night(store, number, result(us=40.0 + number), versions={"triton": "3.9.0"})
    app = show("compare", toolchain="Triton 3.9", a_toolchain="Triton 3.6")
    assert (table(app, "A µs", "B µs"), len(app.info)) == ([[22, 42]], 0)
    assert texts(app.text).startswith("Triton 3.9 against Triton 3.6: 1 slower")


def test_nothing_is_said_to_have_become_faster_on_another_card(store):
    night(store, 2, result())
    night(store, 1, result(us=30.0), device=H200)
    assert "faster" not in texts(show("compare", card=H200.label, a_card=H100.label).info)


def test_a_run_that_was_accepted_twice_has_both_reasons(store):
    night(store, 1, result("a"), result("b"), reason="First")
    made = night(store, 2, result("a", us=30.0), result("b", us=30.0))
    for name in "ab":
        store.write_baseline(accept(made, store.baseline_for(made), f"For {name}", [name]).baseline)
    assert table(show("compare"), "Baseline accepted") == ["For a · For b"]


def test_a_link_that_names_no_card_gets_the_one_that_has_its_commits(store):
    night(store, 3, result())
    for number in (1, 2):
        night(store, number, result(us=10.0 * number + 10), device=H200)
    app = show("compare", a="0000001", b="0000002")
    assert (table(app, "A µs", "B µs"), len(app.warning)) == ([[20, 30]], 0)
