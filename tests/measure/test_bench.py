"""`kernelgate bench` from end to end, in a user's repository."""

import json
import shutil
from pathlib import Path

import pytest

from kernelgate.records.files import read_run
from kernelgate.records.store import Store
from tests.support import command, commit_everything, git

SMALL = "scale [small]"


def bench(project, *arguments, fault="", gpu=False, **variables):
    done = command("bench", "cases.py", *arguments, cwd=project, gpu=gpu, FAULT=fault, **variables)
    return done.returncode, done.stdout + done.stderr


def latest(project):
    return read_run(Store(project / ".kernelgate").run_paths()[-1])


def verdicts(project):
    report = json.loads((project / "report.json").read_text())
    return {case["id"]: case["verdict"] for case in report["cases"]}


def new_project(folder):
    shutil.copy(Path(__file__).with_name("planted_cases.py"), folder / "cases.py")
    commit_everything(folder)
    return folder


def accept(project):
    assert command("accept", "--reason=First", cwd=project).returncode == 0


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """With a baseline for the interpreter."""
    folder = new_project(tmp_path_factory.mktemp("my project"))
    code, output = bench(folder)
    assert (code, "kernelgate accept --reason" in output) == (0, True), output
    assert git(folder, "status", "--porcelain") == ""
    accept(folder)
    return folder


def test_unchanged_code_passes_and_is_recorded(project):
    before = len(Store(project / "baselines").run_paths())
    disabling = {"PYTEST_ADDOPTS": "--benchmark-disable -k nothing", "PYTEST_XDIST_WORKER": "gw0"}
    code, output = bench(project, "--record", **disabling)
    assert (code, "Passed: 2 pass" in output) == (0, True), output
    run = latest(project)
    assert (run.commit.id, run.commit.dirty) == (git(project, "rev-parse", "HEAD"), False)
    assert [(case.id, case.file) for case in run.cases] == [
        (SMALL, "cases.py"),
        ("control", "cases.py"),
    ]
    assert len(Store(project / "baselines").run_paths()) == before + 1
    assert_pytest_benchmark_holds_the_times(project)


def assert_pytest_benchmark_holds_the_times(project):
    theirs = json.loads((project / ".kernelgate/pytest-benchmark.json").read_text())["benchmarks"]
    ours = {case.id: case.time.median_us for case in latest(project).cases}
    assert {entry["name"]: entry["stats"]["median"] * 1e6 for entry in theirs} == pytest.approx(
        ours, abs=1e-4
    )


@pytest.mark.parametrize(
    ("fault", "verdict", "shown"),
    [
        ("truncate", "precision drift", "relative L2 error grew"),
        ("wrong", "wrong", "outside tolerance"),
        ("crash", "crashed", "planted crash"),
        ("skip", "crashed", "planted skip"),
        ("exit", "crashed", "SystemExit"),
        ("die", "crashed", "its process exited with code 9"),
        ("segfault", "crashed", "its process died: Segmentation fault"),
    ],
)
def test_a_planted_fault_fails_its_case_alone(project, fault, verdict, shown):
    code, output = bench(project, "--json=report.json", fault=fault)
    assert (code, shown in output) == (1, True), output
    assert verdicts(project) == {SMALL: verdict, "control": "pass"}
    assert (latest(project).cases[0].time is None) == (fault != "truncate")


def test_a_case_that_hangs_is_stopped_and_the_rest_are_measured(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.kernelgate]\ncase_timeout_s = 5")
    code, output = bench(new_project(tmp_path), "--json=report.json", fault="hang")
    assert (code, "gave no result in 5 s" in output) == (1, True), output
    assert verdicts(tmp_path) == {SMALL: "crashed", "control": "new"}


@pytest.mark.parametrize("choice", [["-k", "not control"], ["--group", "smoke"]])
def test_cases_can_be_chosen(project, choice):
    code, output = bench(project, "--json=report.json", *choice)
    assert (code, verdicts(project)) == (0, {SMALL: "pass"}), output


@pytest.mark.parametrize(
    ("choice", "cause"),
    [(["-k", "large"], "no case that can run here"), (["-k", "a or"], "no run was stored")],
)
def test_choosing_nothing_is_no_pass(project, choice, cause):
    code, output = bench(project, *choice)
    assert (code, cause in output) == (2, True), output


DOTTED = """
import os, torch
from kernelgate.measure import Case
divide = lambda x: x * (1 / int(os.environ["DIVISOR"]))
ones = lambda make: (torch.ones(8),)
CASES = [Case(id="wan_1.3b", arguments=ones, kernel=divide, interpretable=True)]
"""


def test_a_run_in_which_every_case_crashes_leaves_no_earlier_times_as_its_own(tmp_path):
    (tmp_path / "cases.py").write_text(DOTTED)
    times = tmp_path / ".kernelgate/pytest-benchmark.json"
    done = command("bench", "cases.py", "--verbose", cwd=tmp_path, DIVISOR="1")
    assert ("cases.py::wan_1.3b PASSED" in done.stdout, times.exists()) == (True, True), done.stdout
    done = command("bench", "cases.py", cwd=tmp_path, DIVISOR="0")
    assert (done.returncode, times.exists()) == (1, False)
    assert "Warning" not in done.stdout + done.stderr


def test_an_earlier_run_never_stands_in_for_a_bench_that_died(project):
    assert bench(project, fault="kill the command")[0] == -9
    for done in (command("gate", cwd=project), command("accept", "--reason=Stale", cwd=project)):
        assert (done.returncode, "stored no run" in done.stderr) == (2, True)
    assert (bench(project)[0], command("gate", cwd=project).returncode) == (0, 0)


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        (None, [], "does not exist"),
        ("", [], "it has no list named CASES"),
        ("CASES = []", [], "no file there has a list named CASES"),
        ("CASES = [1]", [], "must be a list of"),
        ("from absent import CASES", [], "No module named 'absent'"),
        ("import sys; CASES = sys.exit()", [], "SystemExit"),
        ("import pytest; CASES = pytest.importorskip('x')", [], "could not import 'x'"),
        ("import os; print('bye'); CASES = os._exit(0)", [], "exited with code 0\nbye"),
        ("from tests.measure.planted_cases import CASES\nCASES = CASES * 2", [], "two cases"),
        ("from tests.measure.planted_cases import CASES", ["--group=x"], "groups: all, smoke"),
    ],
)
def test_a_bad_suite_is_refused_with_the_cause(content, arguments, cause, tmp_path):
    if content is not None:
        (tmp_path / "cases.py").write_text(content)
    code, output = bench(tmp_path, *arguments)
    assert (code, cause in output) == (2, True), output


@pytest.mark.gpu
@pytest.mark.alone
def test_on_a_gpu_device_times_are_stored_and_a_slowdown_fails(tmp_path):
    project = new_project(tmp_path)
    code, output = bench(project, "-k", "large", gpu=True)
    assert code == 0, output
    assert_pytest_benchmark_holds_the_times(project)
    (case,) = latest(project).cases
    assert list(case.peers) == ["copy", "eager", "compile", "pytorch"]
    assert case.time.median_us == pytest.approx(case.peers["copy"].median_us, rel=0.2)
    accept(project)

    code, output = bench(
        project, "-k", "large", "--no-peers", "--json=report.json", fault="twice", gpu=True
    )
    assert (code, verdicts(project)) == (1, {"large": "slower"}), output
    assert list(latest(project).cases[0].peers) == ["copy"]
    assert "Changed with it: launch grid or arguments" in output


@pytest.mark.gpu
@pytest.mark.alone
def test_a_case_that_poisons_the_context_does_not_take_the_next_with_it(tmp_path):
    options = ["-k", "not large", "--no-peers", "--json=report.json"]
    code, output = bench(new_project(tmp_path), *options, fault="poison", gpu=True)
    assert (code, "device-side assert" in output) == (1, True), output
    assert verdicts(tmp_path) == {SMALL: "crashed", "control": "new"}


MISTAKES = """
import torch
from kernelgate.measure import Case, Tolerance, sweep

def broken(x):
    raise KeyError("planted")

def declare(n, kernel):
    arguments = lambda make: {"x": make.normal((n,), torch.float32)}
    outputs = Tolerance(rtol=0, atol=0)
    return Case(id="c", arguments=arguments, kernel=kernel, reference=lambda x: x, outputs=outputs,
                interpretable=True)

CASES = sweep(declare, n=range(1, 9), kernel=[broken, torch.matmul])
"""


@pytest.mark.parametrize(
    ("kernel", "expected", "text"),
    [("matmul", 2, "cannot take the case's arguments"), ("broken", 1, "line 6, in broken")],
)
def test_what_is_wrong_with_many_cases_is_said_once(kernel, expected, text, tmp_path):
    (tmp_path / "cases.py").write_text(MISTAKES)
    code, output = bench(tmp_path, "-k", kernel)
    assert (code, output.count(text), len(output.splitlines()) < 50) == (expected, 1, True), output
