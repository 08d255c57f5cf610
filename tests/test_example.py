"""examples/own_kernel, copied into a repository of its own and used as the guide says."""

import functools
import json
import shutil

import pytest

from tests.conftest import DEVICE
from tests.support import ROOT, command, commit_everything, git

EXACT = "g * tl.sigmoid(g) * u"
TRUNCATED = f'({EXACT}).to(tl.float16, fp_downcast_rounding="rtz")'

run = functools.partial(command, gpu=DEVICE.type == "cuda")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples/own_kernel", tmp_path_factory.mktemp("own") / "mine")
    commit_everything(folder)
    commands = (
        ["bench", "--no-peers"],
        ["accept", "--reason=First baseline"],
        ["gate"],
        ["build", "--arch=sm_90"],
        ["accept", ".kernelgate/build.json", "--reason=First baseline"],
        ["gate", ".kernelgate/build.json"],
    )
    for words in commands:
        done = run(*words, cwd=folder)
        assert done.returncode == 0, done.stdout + done.stderr
    commit_everything(folder, "Accept")
    return folder


def after_editing(project, tmp_path, old, new, *words):
    copy = shutil.copytree(project, tmp_path / "mine")
    source = copy / "swiglu.py"
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    done = run(*words, cwd=copy)
    return done.returncode, done.stdout + done.stderr


def test_a_truncating_store_fails_and_says_why(project, tmp_path):
    code, output = after_editing(project, tmp_path, EXACT, TRUNCATED, "bench", "--no-peers")
    assert (code, "precision drift" in output) == (1, True), output
    assert "Changed with it: kernel source" in output

    # The baseline alone tells bisect where the case is declared, and where to start.
    copy = tmp_path / "mine"
    commit_everything(copy, "Truncate")
    (copy / "pyproject.toml").write_text("")
    commit_everything(copy, "Forget the settings")
    done = run("bisect", "swiglu-8192-fp16", cwd=copy)
    assert done.returncode == 1, done.stdout + done.stderr
    assert done.stdout.endswith(f"{git(copy, 'rev-parse', 'HEAD~1')} Truncate\n")


def test_narrower_accesses_fail_the_build(project, tmp_path):
    code, output = after_editing(
        project, tmp_path, "1024", "128", "build", "--arch=sm_90", "--changed"
    )
    assert (code, "widest load narrowed from 16 to 2 bytes" in output) == (1, True), output


def test_a_build_of_what_changed_takes_the_rest_from_the_baseline(project):
    done = run("build", "--arch=sm_90", "--changed", cwd=project, TRITON_CACHE_DIR="/dev/null/none")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "0 kernels compiled and 2 unchanged since the baseline" in done.stdout


def test_the_proof_plants_faults_in_it_and_they_are_caught(project):
    done = run("--parts", "precision", "check", cwd=project, module="kernelgate.proof")
    assert done.returncode == 0, done.stdout + done.stderr
    findings = json.loads((project / ".kernelgate/proof.json").read_text())["findings"]
    assert ["grew" in finding["details"]["caught"][0] for finding in findings[:5]] == [True] * 5
    assert [finding["claim"] for finding in findings[5:7]] == [
        "Always called wrong: stale workspace",
        "Always called wrong: remembered result",
    ]


def test_the_guide_shows_the_example_as_it_is():
    assert (ROOT / "examples/own_kernel/cases.py").read_text() in (
        ROOT / "docs/cases.md"
    ).read_text()
