"""What `gate`, and so `bench`, prints by default."""

import json
import re
import shlex
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.cells import cell_len

from kernelgate.cli import main, parse
from kernelgate.gate.accept import as_baseline
from kernelgate.gate.verdicts import judge
from kernelgate.report.attention import findings_of, needing_attention
from kernelgate.report.next_steps import steps_against_baseline
from kernelgate.report.short_table import operation_of, print_short_table
from tests.support import ROOT, commit, launch, precision, result, run, timing

UPGRADED = {"versions": {"triton": "3.9.0"}}


def judged(before, now, **changes):
    return judge(run(*now, **changes), as_baseline(run(*before)))


@pytest.fixture
def shown(measure, capsys):
    def show(before, now, *options, **changes):
        main(["gate", "--baseline", measure(*before), measure(*now, **changes), *options])
        return capsys.readouterr().out

    return show


@pytest.mark.parametrize(
    ("case_id", "operation"),
    [
        ("nvfp4_kv-1x24-bf16", "nvfp4_kv"),
        ("scale[4096]", "scale"),
        ("my-tests/test_a.py::test_it[a-1]", "my-tests/test_a.py::test_it"),
        ("-odd", "-odd"),
    ],
)
def test_a_case_belongs_to_an_operation(case_id, operation):
    assert operation_of(case_id) == operation


def test_the_table_has_each_case_once_under_its_operation(shown):
    cases = [result(name) for name in ("norm-1", "rope", "norm-2")]
    names = [re.match(r" *\S*", line)[0] for line in shown(cases, cases).splitlines()[4:8]]
    assert names == [" norm", "   1", "   2", " rope"]


def test_a_real_run_with_all_its_peers_fits_120_columns(capsys):
    runs = sorted(ROOT.glob("baselines/sm_90/*h100*/runs/*.json"))
    fullest = max(runs, key=lambda path: path.read_text().count('"compile"'))
    main(["gate", str(fullest), "--baseline", str(runs[0])])
    out = capsys.readouterr().out
    assert max(map(cell_len, out.splitlines())) <= 120
    assert "vs compile" in out


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    ids=st.sets(st.text("ab-[]:漢", min_size=1, max_size=200), min_size=1, max_size=4),
    peers=st.sets(st.text("xyz", min_size=1, max_size=60), max_size=8),
)
def test_any_table_fits_120_columns(ids, peers):
    timed = {name: timing(18.0) for name in ("copy", *peers)}
    cases = [result(name, peers=timed) for name in sorted(ids)]
    with redirect_stdout(StringIO()) as out:
        print_short_table(judged(cases, cases))
    assert max(map(cell_len, out.getvalue().splitlines())) <= 120


def test_the_worst_comes_first():
    names = "slower", "eightfold", "drift", "wrong", "other inputs", "same", "faster"
    now = [
        result("slower", us=21.0),
        result("eightfold", us=160.0),
        result("drift", error=2e-3),
        result("wrong", outcome="wrong", message="off"),
        result("other inputs", input_digest="other"),
        result("same"),
        result("faster", us=15.0),
        result("new"),
    ]
    listed = [case.id for case in needing_attention(judged(map(result, names), now))]
    assert listed == ["wrong", "eightfold", "drift", "slower", "other inputs"]


def test_a_shared_cause_is_named_once_and_a_cases_own_beside_it():
    before = [result(f"norm-{n}", launches=[launch()]) for n in range(5)]
    now = [replace(case, time=timing(30.0 - n)) for n, case in enumerate(before)]
    now[0] = replace(now[0], launches=[launch(spill_bytes=968)])
    *cases, shared = findings_of(judged(before, now, **UPGRADED))
    assert shared.text == "Changed with each of them: Triton 3.6.0 → 3.9.0"
    own = "Changed with it: compiled code of _norm, spilled bytes 0 → 968"
    assert [finding.changes for finding in cases] == [own, "", "", "", ""]


def test_cases_that_fail_alike_are_one_finding():
    now = [result(f"norm-{n}", outcome="crashed", message="boom") for n in range(50)]
    (finding,) = findings_of(judged([], now))
    assert finding.text == "norm-0, norm-1, norm-2 and 47 more: crashed: boom"


def test_other_bits_that_pass_are_left_to_verbose_and_the_json(shown):
    before, now = [result()], [result(error=0.999e-3)]
    assert "other bits" not in shown(before, now, "--json=r.json")
    assert "other bits" in json.loads(Path("r.json").read_text())["cases"][0]["reason"]
    assert "other bits" in shown(before, now, "--verbose")


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (result(), result(outputs={"out": precision(rtol=0.5)})),
        (result(time=timing(20.0, iqr_us=2.0)), result()),
    ],
    ids=["loosened-tolerance", "widened-threshold"],
)
def test_a_pass_that_was_made_easier_needs_attention(before, now):
    (case,) = needing_attention(judged([before], [now]))
    assert case.verdict == "pass"


@pytest.mark.parametrize(
    ("now", "changes", "commands"),
    [
        (result(), {}, []),
        (result(us=30.0), {}, ["explain", "bisect", "accept"]),
        (result(us=30.0), UPGRADED, ["explain", "bisect", "bisect", "accept"]),
        (result(us=30.0), {"commit": commit(dirty=True)}, ["", "explain", "bisect", "accept"]),
        (result(outcome="wrong"), {}, ["explain", "bisect"]),
        (result(us=15.0), {}, ["accept"]),
        (result(), UPGRADED, ["accept"]),
    ],
)
def test_the_next_step_suits_the_worst_verdict(now, changes, commands):
    steps = steps_against_baseline(judged([result()], [now], **changes), None, None)
    assert [" ".join(step.command.split()[1:2]) for step in steps] == commands


@pytest.mark.parametrize("case_id", ["a b; rm $HOME", "--good=x", "it's"])
def test_a_suggested_command_keeps_the_id_and_the_store(case_id):
    judgement = judged([result(case_id)], [result(case_id, us=30.0)])
    *finding, _ = steps_against_baseline(judgement, None, Path("my store"))
    parsed = [parse(shlex.split(step.command)[1:])[1] for step in finding]
    assert [(one.case, one.store) for one in parsed] == [(case_id, Path("my store"))] * 2
