import shutil
import subprocess

import pytest

from tests.support import ROOT


@pytest.mark.skipif(
    not shutil.which("actionlint"),
    reason="needs actionlint, which .ci/run installs with micromamba or conda",
)
def test_actionlint_finds_nothing():
    workflows = sorted(ROOT.glob(".github/workflows/*.yml"))
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert (done.returncode, len(workflows)) == (0, 2), done.stdout
