"""`gate` and `accept` as a user runs them, on stored runs."""

import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from kernelgate.cli import main
from kernelgate.records.schema import Selection
from kernelgate.records.store import Store
from tests.support import (
    AWKWARD_TEXT,
    H100,
    H200,
    INTERPRETER,
    commit,
    first_baseline_path,
    only_baseline,
    python,
    quantisation_error,
    result,
    run,
)

ACCEPT = ["accept", "--reason", "Tuned"]


def test_the_life_of_a_baseline(store, measure, capsys):
    measure(result())
    assert main(["gate"]) == 2
    assert "kernelgate accept --reason" in capsys.readouterr().out
    assert (main(ACCEPT), main(["gate"])) == (0, 0)
    measure(result(us=21.0))
    assert main(["gate"]) == 1
    assert (main(["accept", "--reason", "Now handles views"]), main(["gate"])) == (0, 0)
    reasons = [acceptance.reason for acceptance in only_baseline(store, H100).acceptances]
    assert reasons == ["Tuned", "Now handles views"]
    assert len(store.run_paths()) == 2
    measure(result(), device=H200)
    assert main(["gate"]) == 2


def test_gate_never_falls_back_to_a_committed_run(store, measure, tmp_path, capsys):
    measure(result())
    main(ACCEPT)
    Store(tmp_path / ".kernelgate").run_paths()[0].unlink()
    assert main(["gate"]) == 2
    assert "Run `kernelgate bench`" in capsys.readouterr().err


def test_commands_find_the_project_from_a_subfolder(store, measure, monkeypatch):
    measure(result())
    monkeypatch.chdir(store.root)
    assert (main(ACCEPT), only_baseline(store, H100) is not None) == (0, True)


def test_another_run_can_be_the_baseline(measure):
    before, slower = measure(result()), measure(result(us=25.0))
    assert main(["gate", slower, "--baseline", before]) == 1
    assert main(["gate", before, "--baseline", slower]) == 0


def test_accepting_a_subset_keeps_the_rest_and_accepting_all_drops_what_is_gone(store, measure):
    def accept(*cases, **changes):
        code = main([*ACCEPT, measure(*cases, **changes)])
        return code, {case.id: case.time.median_us for case in only_baseline(store, H100).cases}

    only_a = Selection(path="cases", keyword="a")
    accept(result("a"), result("b"))
    assert accept(result("a", 19.0), selection=only_a) == (0, {"a": 19, "b": 20})
    assert accept(result("a"), selection=only_a, method="graph/2") == (2, {"a": 19, "b": 20})
    assert accept(result("a"), method="graph/2") == (0, {"a": 20})


@pytest.mark.parametrize(
    ("made", "reason", "cause"),
    [
        (run(result(outcome="wrong", message="3 outside")), "Why", "norm: wrong: 3 outside"),
        (run(result(us=0.1)), "Why", "far below the copy floor"),
        (run(result(), commit=commit(dirty=True)), "Why", "uncommitted changes"),
        (run(), "Why", "no cases"),
        (run(result()), " ", "1 to 2000 characters"),
        (run(result()), "x" * 2001, "has 2001"),
    ],
    ids=["wrong", "too-fast", "dirty", "empty", "no-reason", "long-reason"],
)
def test_accept_refuses_and_writes_nothing(made, reason, cause, store, tmp_path, capsys):
    path = Store(tmp_path / "elsewhere").add_run(made)
    assert main(["accept", str(path), "--reason", reason]) == 2
    assert cause in capsys.readouterr().err
    assert list(store.root.iterdir()) == []


def test_a_damaged_baseline_is_named_and_never_overwritten(store, measure, capsys):
    measure(result())
    main(ACCEPT)
    first_baseline_path(store, H100).write_text('{"kind": "basel')
    assert (main(["gate"]), main(ACCEPT)) == (2, 2)
    assert capsys.readouterr().err.count("baseline.json is damaged") == 2
    assert first_baseline_path(store, H100).read_text() == '{"kind": "basel'


def test_the_table_has_the_same_figures_in_every_form(measure, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    before = measure(result(us=25.0))
    measure(result())
    assert main(["gate", "--baseline", before, "--json=r.json", "--markdown=out/r.md"]) == 0
    cells = ["faster", "20.00", "-20.0%", "2500", "90%", "10.00×", "2.00×", "1.00e-03", "1.00e-03"]
    assert ["norm", *cells] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert f"| `norm` | {' | '.join(cells)} |" in (tmp_path / "out/r.md").read_text()
    report = json.loads((tmp_path / "r.json").read_text())
    (case,) = report["cases"]
    assert (report["status"], case["verdict"], case["time_us"]) == ("passed", "faster", 20)
    assert (case["gb_per_s"], case["share_of_copy_speed"]) == (2500, 0.9)
    assert case["speedups"] == {"eager": 10, "compile": 2}
    assert case["time_change"] == pytest.approx(-0.2)


def test_quantisation_error_has_a_table_of_its_own_and_is_not_gated(measure, tmp_path, capsys):
    before = measure(result(quantisation_errors={"out": quantisation_error(0.01)}))
    measure(result(quantisation_errors={"out": quantisation_error()}))
    assert (
        main(["gate", "--baseline", before, "--verbose", "--json=r.json", "--markdown=r.md"]) == 0
    )
    cells = ["5.00e-01", "7.00e-02", "9.50e-02", "0.99550"]
    shown = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["norm", "out", *cells] in shown
    assert f"| `norm` | `out` | {' | '.join(cells)} |" in (tmp_path / "r.md").read_text()
    (case,) = json.loads((tmp_path / "r.json").read_text())["cases"]
    assert (case["rel_l2_error"], case["quantisation_errors"]["out"]["rel_l2"]) == (1e-3, 0.095)

    main(["gate", measure(result()), "--verbose", "--markdown=r.md"])
    assert "against input" not in capsys.readouterr().out + (tmp_path / "r.md").read_text()


def test_a_change_that_rounds_to_zero_is_not_shown_as_a_gain(measure, capsys):
    before = measure(result(us=20.001))
    main(["gate", measure(result()), "--baseline", before])
    assert "+0.0%" in capsys.readouterr().out.split()


def test_a_report_never_overwrites_a_run_a_baseline_or_cases(store, measure, capsys):
    stored = measure(result())
    main(ACCEPT)
    damaged = store.run_paths()[0]
    damaged.write_text("")
    for precious in (stored, damaged, first_baseline_path(store, H100), "cases.py"):
        with pytest.raises(SystemExit, match="2"):
            main(["gate", "--json", str(precious)])
        assert "would overwrite" in capsys.readouterr().err
    assert [main(["gate", "--json=again.json"]) for _ in range(2)] == [0, 0]


def test_interpreter_times_are_labelled_and_give_no_speedup(measure, tmp_path, capsys):
    main(["gate", measure(result(), device=INTERPRETER), "--json=r.json"])
    shown = capsys.readouterr().out
    assert "Interpreter ms" in shown
    assert "×" not in shown
    (case,) = json.loads((tmp_path / "r.json").read_text())["cases"]
    assert (case["time_us"], case["speedups"]) == (None, {})


def test_users_text_stays_text(measure, tmp_path, capsys):
    case = result(
        AWKWARD_TEXT,
        outcome="wrong",
        message=f"{AWKWARD_TEXT}\n# \x1b[2J",
        quantisation_errors={AWKWARD_TEXT: quantisation_error()},
    )
    measure(case, commit=commit(subject=AWKWARD_TEXT))
    main(["gate", "--markdown=r.md", "--junit=r.xml"])
    shown = capsys.readouterr().out
    assert (shown.count(AWKWARD_TEXT), "\x1b" in shown) == (5, False)
    main(["gate", "--verbose"])
    shown = capsys.readouterr().out
    assert (shown.count(AWKWARD_TEXT), "\x1b" in shown) == (10, False)
    html = MarkdownIt("js-default", {"html": True}).render((tmp_path / "r.md").read_text())
    assert html.count(AWKWARD_TEXT.replace("<", "&lt;").replace(">", "&gt;")) == 6
    assert html.count("<td") == html.count("</th>")
    (testcase,) = ElementTree.parse(tmp_path / "r.xml").iter("testcase")
    assert (testcase.get("name"), AWKWARD_TEXT in testcase[0].text) == (AWKWARD_TEXT, True)


def test_junit_has_a_failure_for_a_regression_and_an_error_for_no_verdict(measure, tmp_path):
    before = measure(result("same"), result("slower"), result("gone"))
    measure(result("same"), result("slower", us=21.0), result("new"))
    assert main(["gate", "--baseline", before, "--junit=r.xml"]) == 1
    (suite,) = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["4", "2", "1"]
    tags = {case.get("name"): case[0].tag for case in suite}
    assert tags == {"same": "system-out", "slower": "failure", "new": "error", "gone": "failure"}


def test_an_ascii_terminal_still_gets_its_verdict(measure, tmp_path):
    stored = measure(result())
    arguments = ["-m", "kernelgate", "gate", "--baseline", stored]
    done = python(*arguments, cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert (done.returncode, "Passed: 1 pass" in done.stdout) == (0, True)


def test_gate_and_accept_do_not_load_torch(measure, tmp_path):
    measure(result())
    script = f"""
import sys
from kernelgate.cli import main
sys.exit(main({ACCEPT}) or main(["gate"]) or "torch" in sys.modules)
"""
    assert python("-c", script, cwd=tmp_path).returncode == 0
