"""`nox -s memcheck` passes only if it has looked and found nothing."""

import importlib.util
import shutil

import pytest

from tests.support import ROOT, python


def test_it_refuses_to_run_without_a_gpu():
    done = python(
        "-m", "pytest", "--memcheck", cwd=ROOT, CUDA_VISIBLE_DEVICES="", PYTEST_ADDOPTS=""
    )
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "memcheck needs a GPU" in done.stderr


@pytest.mark.skipif(not importlib.util.find_spec("xdist"), reason="needs pytest-xdist")
def test_it_refuses_workers_that_the_sanitizer_would_not_watch():
    done = python("-m", "pytest", "--memcheck", "-n2")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "would miss xdist's workers" in done.stderr


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.skipif(not importlib.util.find_spec("nox"), reason="needs nox")
def test_it_fails_on_a_read_of_one_element_past_a_tensor():
    session = ["-m", "nox", "--no-venv", "-s", "memcheck", "--", "tests/kernels/planted_overrun.py"]
    done = python(*session, cwd=ROOT)
    assert done.returncode == 1
    assert "Invalid __global__ read of size 4" in done.stdout, done.stdout + done.stderr
