"""Somebody's pytest-benchmark tests as cases, unedited."""

import pytest

from kernelgate.records.files import read_run
from kernelgate.records.methods import TRACED
from tests.runner.project import LESS_PRECISE, Project
from tests.support import python

# By name too, for a checkout that is not installed.
PLUGIN = "-p", "no:kernelgate", "-p", "kernelgate.pytest_plugin"
CONFTEST = """
import os
import pytest, torch

if not os.environ.get("REAL_DEVICE"):
    import tests.runner.simulated_card

def pytest_addoption(parser):
    parser.addoption("--size", type=int, default=4096)

@pytest.fixture(scope="session")
def on():
    return "cuda" if os.environ.get("REAL_DEVICE") and torch.cuda.is_available() else "cpu"

@pytest.fixture
def x(request, on):
    return torch.randn(request.config.option.size, device=on).bfloat16()
"""
SPEED = """
import os
import pytest, torch
from mine import scale

CASES = [1, 2]

@pytest.mark.parametrize("factor", CASES)
def test_scale(benchmark, x, factor):
    assert benchmark(scale, x * factor).shape == x.shape
    assert benchmark.stats.stats.rounds >= 1

@pytest.mark.kernelgate(reference=lambda x: x * 1.1, rtol=1e-2, atol=1e-3)
def test_checked(benchmark, x):
    if os.environ.get("SKIP"):
        pytest.skip("no such card")
    benchmark(scale, x)

def test_plain():
    assert not os.environ.get("PLAIN_FAILS")
"""
KINDS = """
import functools
import pytest, torch

close = functools.partial(pytest.mark.kernelgate, rtol=1e-2, atol=1e-2)

class TestKinds:
    def test_in_place_once(self, benchmark, on):
        x = torch.zeros(8, device=on)
        benchmark.pedantic(x.add_, args=(1,), rounds=1)
        assert x.tolist() == [1] * 8

def test_set_up_each_time(benchmark, on):
    live = []
    def setup():
        assert not live
        live.append(torch.ones(8, device=on))
        return (live[0],), {"alpha": 2}
    def double(x, alpha):
        assert x[0] == 1 and not torch.is_grad_enabled()
        return x.mul_(alpha)
    with torch.no_grad():
        benchmark.pedantic(double, setup=setup, teardown=lambda *_, **__: live.pop(), rounds=3)

@close(reference=lambda x: x + x)
def test_closure(benchmark, x):
    factor = 2
    benchmark(lambda: x * factor)

@pytest.mark.kernelgate(reference=lambda x, out: out.copy_(-x), rtol=0, atol=0, overwrites=["out"])
def test_out(benchmark, x):
    benchmark(functools.partial(lambda x, out: torch.neg(x, out=out), x, out=torch.zeros_like(x)))

@close(reference=torch.abs)
def test_wrong(benchmark, x):
    benchmark(torch.neg, x)

def test_failing(benchmark, x):
    assert benchmark(torch.neg, x) is None, "planted"

@pytest.fixture
def broken():
    raise RuntimeError("no data")

def test_broken_fixture(benchmark, broken):
    pass

@close(reference=lambda y: y)
def test_unknown_variable(benchmark, x):
    benchmark(lambda: x + 0)

@pytest.mark.kernelgate(reference=torch.neg)
def test_no_tolerance(benchmark, x):
    benchmark(torch.neg, x)

@pytest.fixture(scope="session")
def once():
    torch.library.define("only::once", "(Tensor x) -> Tensor")

def test_a_class_with_apply(benchmark, once, on):
    benchmark(torch.nn.Linear, 8, 8, device=on)

@pytest.mark.skip(reason="needs FP8")
def test_skipped(benchmark):
    pass

@pytest.mark.filterwarnings("ignore")
def test_unused(benchmark):
    pass
"""
SETTINGS = """
[tool.pytest.ini_options]
addopts = ["--benchmark-skip", "--strict-markers", "--junitxml=theirs.xml"]
filterwarnings = ["error"]
"""


@pytest.fixture
def project(tmp_path):
    made = Project.create(tmp_path / "my [project]")
    (folder := made.root / "speed").mkdir()
    (folder / "conftest.py").write_text(CONFTEST)
    (folder / "test_speed.py").write_text(SPEED)
    (made.root / "pyproject.toml").write_text(SETTINGS)
    made.commit("Add tests")
    return made


def latest(project):
    return read_run(max((project.root / ".kernelgate").glob("*/*/runs/*.json")))


def test_each_kind_of_test_gets_its_outcome(project):
    (project.root / "speed/test_kinds.py").write_text(KINDS)
    code, output = project.kernelgate("bench", "speed/test_kinds.py", REAL_DEVICE="1")
    assert code == 1, output
    run = latest(project)
    found = {case.id.partition("::")[2]: case for case in run.cases}
    assert {name: (case.outcome, len(case.outputs)) for name, case in found.items()} == {
        "TestKinds::test_in_place_once": ("ok", 0),
        "test_set_up_each_time": ("ok", 0),
        "test_closure": ("ok", 1),
        "test_out": ("ok", 1),
        "test_wrong": ("wrong", 1),
        "test_failing": ("wrong", 0),
        "test_broken_fixture": ("crashed", 0),
        "test_unknown_variable": ("misdeclared", 0),
        "test_no_tolerance": ("misdeclared", 0),
        "test_a_class_with_apply": ("ok", 0),
    }, output
    assert list(run.skipped.values()) == [
        "skipped: needs FP8",
        "skipped: it never calls `benchmark`",
    ]
    assert "['x']" in found["test_unknown_variable"].message
    assert (code, "planted" in output, (project.root / "theirs.xml").exists()) == (1, True, False)


def test_they_are_gated_and_bisected_like_declared_cases(project):
    for arguments in (["bench", "speed"], ["accept", "--reason=First"]):
        assert project.kernelgate(*arguments)[0] == 0
    project.commit("Accept")
    code, output = project.kernelgate("bench", "speed", "-k", "checked", SKIP="1")
    assert (code, "in the baseline, but skipped: no such card" in output) == (1, True)
    culprit = project.change("Round twice", us=22.0, body=LESS_PRECISE)
    code, output = project.kernelgate("nightly", "speed")
    assert (code, "2 slower, 1 precision drift; 2 unchecked" in output) == (1, True), output
    assert "in turn with the baseline's commit" in output
    code, output = project.kernelgate("bisect", "speed/test_speed.py::test_scale[2]", "speed")
    assert (code, culprit in output) == (1, True), output


def run_pytest(project, *arguments, **variables):
    return project.run("pytest", *PLUGIN, *arguments, **variables)


def test_the_flag_does_the_same_from_pytest(project):
    code, output = run_pytest(project, "--kernelgate", "speed", "--size", "64", "-k", "not 2")
    run = latest(project)
    assert (code, "1 passed" in output, run.selection.is_filtered) == (0, True, True), output
    assert [case.id for case in run.cases] == [
        f"speed/test_speed.py::{name}" for name in ("test_scale[1]", "test_checked")
    ]
    assert run.cases[1].outputs["out"].elements == 64
    assert run_pytest(project, "--kernelgate", "speed", PLAIN_FAILS="1")[0] == 1
    assert not latest(project).selection.is_filtered


def test_an_options_value_may_be_the_same_as_a_path(project):
    code, output = run_pytest(project, "--kernelgate", "--size", "64", "-k", "speed", "speed")
    assert (code, len(latest(project).cases)) == (0, 3), output


def test_without_the_flag_the_plugin_loads_no_torch(tmp_path):
    (tmp_path / "test_light.py").write_text(
        "import sys\ndef test(benchmark):\n    benchmark.pedantic(int)\n"
        "    assert 'kernelgate.pytest_plugin' in sys.modules and 'torch' not in sys.modules\n"
    )
    done = python("-m", "pytest", *PLUGIN, cwd=tmp_path)
    assert (done.returncode, (tmp_path / ".kernelgate").exists()) == (0, False), done.stdout


LEAKS = """
import gc, os
from mine import scale

def leak():
    gc.disable()  # so that it is found when pytest ends
    cycle = [open(os.devnull)]
    cycle.append(cycle)

leak()

def test_tidy(benchmark, x):
    benchmark(scale, x)

def test_leaking(benchmark, x):
    benchmark(scale, x)
    leak()
"""


def test_with_warnings_as_errors_an_unclosed_file_is_blamed_on_no_test(project):
    (project.root / "speed/test_leaks.py").write_text(LEAKS)
    code, output = project.kernelgate("bench", "speed/test_leaks.py")
    assert (code, [case.outcome for case in latest(project).cases]) == (0, ["ok", "ok"]), output


ON_THE_CARD = """
import os, time
import pytest, torch

def negate(x):
    time.sleep(0.002)
    for _ in range(int(os.environ["PASSES"])):
        y = -x
    return y

@pytest.mark.kernelgate(reference=torch.neg, rtol=0, atol=0, bytes_moved=2**28)
def test_negate(benchmark):
    benchmark.pedantic(negate, args=(torch.randn(2**25, device="cuda"),), rounds=3)

def test_matmul(benchmark):
    a = torch.randn(2048, 2048, device="cuda", dtype=torch.bfloat16)
    benchmark(lambda: a @ a)
"""


@pytest.mark.gpu
@pytest.mark.alone
def test_on_a_gpu_they_get_device_times_and_a_slowdown_fails(tmp_path):
    (tmp_path / "test_card.py").write_text(ON_THE_CARD)
    (tmp_path / "pyproject.toml").write_text("[tool.kernelgate]\n")
    project = Project(tmp_path)
    project.commit("Start")
    done = python("-m", "pytest", *PLUGIN, "--kernelgate", cwd=tmp_path, PASSES="1")
    assert done.returncode == 0, done.stdout + done.stderr
    negate, matmul = latest(project).cases
    assert (negate.method, matmul.method) == (TRACED, TRACED)
    assert negate.time.median_us == pytest.approx(negate.peers["copy"].median_us, rel=0.2)
    assert project.kernelgate("accept", "--reason=First")[0] == 0

    done = python("-m", "kernelgate", "bench", "test_card.py", cwd=tmp_path, PASSES="2")
    assert (done.returncode, "1 pass, 1 slower" in done.stdout) == (1, True), done.stdout


def test_a_moved_test_is_held_against_its_old_self(project):
    for arguments in (["bench", "speed"], ["accept", "--reason=First"]):
        assert project.kernelgate(*arguments)[0] == 0
    project.commit("Accept")
    (project.root / "speed/test_speed.py").rename(project.root / "speed/test_moved.py")
    project.change("Move, and round twice", body=LESS_PRECISE)
    for arguments in (["bench", "speed"], ["check", "HEAD~1", "speed"]):
        code, output = project.kernelgate(*arguments)
        assert (code, "2 pass, 1 precision drift" in output) == (1, True), output


def test_a_file_that_skips_itself_is_missing_when_pytest_has_several_paths(project):
    (other := project.root / "other").mkdir()
    skipping = "import os, pytest\nif os.environ.get('SKIP'):\n    pytest.importorskip('absent')\n"
    (project.root / "pyproject.toml").write_text("")
    (project.root / "speed/test_speed.py").write_text(SPEED.replace('"SKIP"', '"NEVER"'))
    (other / "test_other.py").write_text(
        f"{skipping}from mine import scale\nimport torch\n"
        "def test_it(benchmark):\n    benchmark(scale, torch.ones(8))\n"
    )
    project.commit("Add a folder")
    assert run_pytest(project, "--kernelgate", "speed", "other")[0] == 0
    assert project.kernelgate("accept", "--reason=First")[0] == 0
    code, output = run_pytest(project, "--kernelgate", "speed", "other", SKIP="1")
    assert (code, "1 missing" in output) == (1, True), output


def test_the_check_sees_the_very_first_call(project):
    first_is_wrong = "import itertools\ncalls = itertools.count()\nMICROSECONDS = 20.0\n"
    first_is_wrong += "def scale(x):\n    return x * (1.1 if next(calls) else 99)\n"
    (project.root / "src/mine.py").write_text(first_is_wrong)
    code, output = project.kernelgate("bench", "speed", "-k", "checked")
    assert (code, "1 wrong" in output) == (1, True), output
