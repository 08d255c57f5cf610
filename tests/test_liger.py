"""examples/liger: somebody else's training kernels, held against the example's own baseline."""

import json
import shutil
from importlib.util import find_spec

import pytest

from tests.support import ROOT, command, commit_everything

pytestmark = pytest.mark.skipif(not find_spec("liger_kernel"), reason="needs liger-kernel")


@pytest.fixture
def project(tmp_path):
    ignored = shutil.ignore_patterns(".kernelgate")
    commit_everything(shutil.copytree(ROOT / "examples/liger", tmp_path / "mine", ignore=ignored))
    return tmp_path / "mine"


def test_the_interpreter_passes_it(project):
    done = command("bench", cwd=project)
    assert (done.returncode, "Passed: 12 pass\n" in done.stdout) == (0, True), done.stdout


def test_wrong_results_planted_in_it_are_caught(project):
    command("--parts", "check", cwd=project, module="kernelgate.proof")
    findings = json.loads((project / ".kernelgate/proof.json").read_text())["findings"]
    assert [finding["measured"] for finding in findings] == ["12 of 12"] * 3, findings
