"""`nox -s memcheck` passes only if it has looked and found nothing."""

import importlib.util
import os
import re
import shutil

import pytest

from tests.support import ROOT, python

needs_nox = pytest.mark.skipif(not importlib.util.find_spec("nox"), reason="needs nox")
PARTS = min(len(os.sched_getaffinity(0)), 8)


def session_with_stand_in(folder, *arguments, failing_part=0, options=""):
    """The sanitizer's stand-in prints what it would run, and reports an error in one part."""
    sanitizer = folder / "compute-sanitizer"
    sanitizer.write_text(
        '#!/bin/sh\necho "watched $*"\n'
        f'case "$*" in *--part={failing_part}/*) echo "Invalid read"; exit 1;; esac\n'
    )
    sanitizer.chmod(0o755)
    shutil.copy(ROOT / "noxfile.py", folder)
    session = ["-m", "nox", "--no-venv", "-s", "memcheck", "--", *arguments]
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    return python(*session, cwd=folder, PATH=path, PYTEST_ADDOPTS=options)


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


@needs_nox
@pytest.mark.parametrize("failing_part", sorted({0, 1, PARTS}))
def test_every_part_runs_and_is_shown_and_any_one_fails_the_session(tmp_path, failing_part):
    done = session_with_stand_in(tmp_path, failing_part=failing_part)
    watched = re.findall(r"watched .* --memcheck .*--part=(\S+)", done.stdout)
    assert sorted(watched) == [f"{part}/{PARTS}" for part in range(1, PARTS + 1)]
    assert done.returncode == done.stdout.count("Invalid read") == min(failing_part, 1)


@needs_nox
@pytest.mark.parametrize(("arguments", "options"), [(["-k", "cache"], ""), ([], "-k cache")])
def test_a_selection_is_not_split(tmp_path, arguments, options):
    done = session_with_stand_in(tmp_path, *arguments, options=options)
    assert done.returncode == 0
    (watched,) = done.stdout.splitlines()
    assert watched.endswith(" ".join(["--verbose", *arguments]))


def test_each_test_is_in_exactly_one_part_whatever_their_order():
    """A plugin such as pytest-randomly gives each process an order of its own."""
    files = __file__, ROOT / "tests/kernels/test_under_memcheck.py"

    def collected(*arguments):
        command = "-m", "pytest", "--collect-only", "-q", *arguments
        lines = python(*command, cwd=ROOT, PYTEST_ADDOPTS="").stdout.splitlines()
        return [line for line in lines if "::" in line]

    first, second = collected("--part=1/2", *files), collected("--part=2/2", *files[::-1])
    assert first
    assert second
    assert sorted(first + second) == sorted(collected(*files))


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@needs_nox
def test_it_fails_on_a_read_of_one_element_past_a_tensor():
    session = ["-m", "nox", "--no-venv", "-s", "memcheck", "--", "tests/kernels/planted_overrun.py"]
    done = python(*session, cwd=ROOT)
    assert done.returncode == 1
    assert "Invalid __global__ read of size 4" in done.stdout, done.stdout + done.stderr
