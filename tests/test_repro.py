"""`kernelgate repro`, whose scripts are run as a user would."""

import shutil
from pathlib import Path

import pytest

from kernelgate.records.files import read_run
from kernelgate.records.store import Store
from tests.support import ROOT, command

CASE = "swiglu-8192-fp16"
TEST = """
import pytest, torch

@pytest.mark.kernelgate(reference=lambda x: x * 3, rtol=1e-3, atol=1e-3)
def test_triple(benchmark):
    benchmark(lambda x: x + x, torch.randn(64))
"""


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(ROOT / "examples/own_kernel", tmp_path, dirs_exist_ok=True)


def write(project, *arguments):
    return Path(command("repro", *arguments, cwd=project).stdout.split("Wrote ")[1].strip())


def run(project, script):
    return command(cwd=project, module=shutil.copy(script, project / "copied.py").stem)


def test_the_script_has_the_inputs_of_the_gate(project):
    command("bench", f"-k={CASE}", cwd=project)
    (case,) = read_run(*Store(project / ".kernelgate").run_paths()).cases
    done = run(project, write(project, CASE))
    assert done.returncode == 0
    assert done.stdout.endswith(f"; {case.outputs['out'].worst}\n")


def test_the_script_of_a_wrong_benchmark_fails(project):
    (project / "test_own.py").write_text(TEST)
    done = run(project, write(project, "test_own.py::test_triple", "test_own.py"))
    assert done.returncode == 1
    assert "AssertionError: out: 64 outside tolerance" in done.stderr


def test_an_edited_script_is_kept(project):
    (first := write(project, CASE)).write_text("# mine")
    assert write(project, CASE) != first
    assert first.read_text() == "# mine"


def test_a_mistyped_case_is_refused(project):
    assert command("repro", "swiglu", cwd=project).returncode == 2
