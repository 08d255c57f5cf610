"""A kernel repository's own tests as cases, unedited, on a machine without a GPU."""

import pytest

from kernelgate.records.files import read_run
from kernelgate.records.methods import UNTIMED
from tests.runner.project import Project

KERNELS = """
import torch, triton, triton.language as tl

IS_HOPPER = torch.cuda.get_device_capability()[0] == 9

@triton.jit
def cube_kernel(out, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, i < n).to(tl.float32)
    tl.store(out + i, v * v * v, i < n)

def cube(x):
    assert x.is_cuda
    out = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    cube_kernel[(triton.cdiv(x.numel(), 1024),)](out, x, x.numel(), BLOCK=1024)
    return out
"""
ROUNDS_EARLY = "v * v * v", "(v * v).to(tl.float16) * v"
REORDERS = "v * v * v", "v * v * v * (1 + 2**-21)"  # as far off as another order of sums
SLOWER = "1024),)", "1024) + 1,)"
SPILLS = "BLOCK=1024", "BLOCK=16384, num_warps=1"
HELPERS = """
def assert_near(name, expected, got, ratio):
    assert (expected - got).norm() < ratio * expected.norm(), name
"""
CONFTEST = """
import pytest, torch

@pytest.fixture(scope="session")
def x():
    torch.library.define("only::once", "(Tensor x) -> Tensor")
    return torch.randn(16384, device="cuda").half()
"""
TESTS = """
import numpy as np, pytest, torch
from helpers import assert_near
from torch.testing import assert_close
from theirs import cube

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

def test_torch(x):
    assert_close(cube(x).float(), x.float() ** 3, rtol=1e-2, atol=1e-2)

def test_reference_first(x):
    assert_close((x.float() ** 3).half().float(), cube(x).float(), rtol=1e-2, atol=1e-2)

def test_two(x):
    y = torch.randn_like(x)
    assert torch.allclose(cube(y).float(), y.float() ** 3, rtol=1e-2, atol=1e-2)
    np.testing.assert_allclose(cube(x).cpu().numpy(), (x.float() ** 3).cpu().numpy(), 1e-2, 1e-2)

def test_helper(x):
    assert_near("cube", x.float() ** 3, cube(x).float(), 1e-2)

def test_shape(x):
    assert cube(x).shape == x.shape

def test_no_kernel(x):
    assert_close(x, x)
"""
UNUSUAL = """
import contextlib, torch
from theirs import cube

def test_once(x):
    torch.library.define("only::here", "(Tensor x) -> Tensor")
    cube(x)

def test_clock(x):
    cube(x)
    with contextlib.suppress(Exception):  # there is no real card
        torch.cuda.Event.elapsed_time(None, None)
"""
FAILURES = """
import torch
from theirs import cube

def test_wrong(x):
    torch.testing.assert_close(cube(x), x)

def test_crash(x):
    cube(x)
    raise RuntimeError("planted")
"""


@pytest.fixture
def project(tmp_path):
    files = {
        "src/theirs.py": KERNELS,
        "src/helpers.py": HELPERS,
        "checks/conftest.py": CONFTEST,
        "checks/test_cube.py": TESTS,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    made = Project(tmp_path)
    made.commit("Start")
    code, output = made.kernelgate("init")
    assert (code, "Calls of assert_near count as comparisons" in output) == (0, True), output
    made.commit("Set up")
    return made


def plant(project, fault):
    (project.root / "src/theirs.py").write_text(KERNELS.replace(*fault))
    return project.commit("Plant a fault")


def latest(project):
    run = read_run(max((project.root / ".kernelgate").glob("*/*/runs/*.json")))
    return run, {case.id.partition("::")[2]: case for case in run.cases}


def succeed(project, *commands, **variables):
    for arguments in commands:
        code, output = project.kernelgate(*arguments, **variables)
        assert code == 0, output


def test_an_error_that_grows_inside_the_tests_tolerance_fails(project):
    succeed(project, ["bench"], ["accept", "--reason=First"])
    run, cases = latest(project)
    assert {name: (len(case.outputs), case.unchecked) for name, case in cases.items()} == {
        "test_torch": (1, False),
        "test_reference_first": (1, False),
        "test_two": (2, False),
        "test_helper": (1, False),
        "test_shape": (0, True),
    }
    assert list(run.skipped.values()) == ["skipped: it launches no Triton kernel"]
    project.commit("Accept")

    # Alone, it is the test that sets the session's fixture up, and must still draw the same values.
    succeed(project, ["bench", "-k", "test_two"])
    assert latest(project)[1]["test_two"].outputs == cases["test_two"].outputs

    # The rounded reference was met exactly. To miss it in a few last places is no loss.
    plant(project, REORDERS)
    succeed(project, ["bench"])
    (before,), (now,) = (
        x["test_reference_first"].outputs.values() for x in (cases, latest(project)[1])
    )
    assert before.rel_l2 == 0 < now.rel_l2

    plant(project, ROUNDS_EARLY)
    code, output = project.kernelgate("bench")
    assert (code, "1 pass, 4 precision drift" in output) == (1, True), output
    assert "kernel source (cube_kernel in src/theirs.py)" in output


def test_a_branch_that_spills_fails_its_check(project):
    plant(project, SPILLS)
    code, output = project.kernelgate("check", "HEAD~1", "-k", "test_torch", "--arch=sm_90")
    assert (code, "cube_kernel: spills grew from 0 to" in output) == (1, True), output


def test_a_failing_test_is_not_accepted_and_keeps_no_other_from_it(project):
    (project.root / "checks/test_failures.py").write_text(FAILURES)
    project.commit("Add failures")
    assert project.kernelgate("bench")[0] == 1
    code, output = project.kernelgate("accept", "--reason=First")
    assert (code, output.count(": accepted"), output.count(": not accepted")) == (0, 5, 2), output
    project.commit("Accept")
    code, output = project.kernelgate("bench")
    assert (code, "5 pass, 1 wrong, 1 crashed" in output) == (1, True), output


def test_on_a_card_their_kernels_time_is_gated_and_each_runs_once(project):
    (project.root / "checks/test_more.py").write_text(UNUSUAL)
    project.commit("Add tests")
    on_card = {"SIMULATED": "1"}
    code, output = project.kernelgate("bench", **on_card)
    assert (code, "but not the time: it times the GPU" in output) == (0, True), output
    cases = latest(project)[1]
    assert [(cases[x].relaunches, cases[x].time.median_us) for x in ("test_torch", "test_two")] == [
        *((1, 160), (2, 320))
    ]
    assert (cases["test_clock"].method, cases["test_clock"].time) == (UNTIMED, None)
    succeed(project, ["accept", "--reason=First"])
    project.commit("Accept")
    plant(project, SLOWER)
    # On another card, `bench` retries each of them.
    for command in (["bench"], ["check", "HEAD~1"]):
        code, output = project.kernelgate(*command, **on_card, CARD="second")
        assert (code, "1 pass, 6 slower" in output) == (1, True), output


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("plain_tests = true\ncomparison_helpers = ['assert_neer']", "names assert_neer"),
        ("", "Try --plain-tests"),
    ],
    ids=["a misspelt helper", "not asked for"],
)
def test_settings_that_would_leave_tests_ungated_are_refused(project, settings, said):
    (project.root / "pyproject.toml").write_text(f"[tool.kernelgate]\n{settings}\n")
    code, output = project.kernelgate("bench", "checks")
    assert (code, said in output) == (2, True), output
