"""`build` must report the code that a card really runs."""

import pytest
import torch

from kernelgate.measure.environment import describe_device
from kernelgate.records.files import read_document, read_run
from tests.support import command

# Their registers change with the least difference in how they are compiled.
CASES = "qk_norm_backward-3x1100 or rope_backward-1x4096 or 16x4096-q32kv8d128-t4-page16-bf16"


def figures(kernel):
    return kernel.kernel, kernel.registers, kernel.spill_bytes, kernel.shared_bytes


@pytest.mark.gpu
@pytest.mark.alone
def test_built_kernels_have_the_figures_of_real_launches(tmp_path):
    arch = describe_device(torch.device("cuda")).arch
    (tmp_path / "pyproject.toml").write_text("[tool.kernelgate]\n")
    (tmp_path / "baselines").mkdir()
    for arguments in ("build", "--arch", arch), ("bench", "--no-peers"):
        done = command(*arguments, "-k", CASES, "--store=baselines", cwd=tmp_path, gpu=True)
        assert done.returncode == 0, done.stdout + done.stderr

    build = read_document(tmp_path / ".kernelgate/build.json")
    run = read_run(next(tmp_path.glob(".kernelgate/*/*/runs/*.json")))
    launched = {(case.id, *figures(one)) for case in run.cases for one in case.launches}
    assert len(run.cases) == 3
    assert {(one.case, *figures(one)) for one in build.kernels} == launched
