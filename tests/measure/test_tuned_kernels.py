"""Autotuned and TMA kernels in `bench` without a GPU, and in `build`."""

import shutil
from pathlib import Path

import pytest
import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from kernelgate.measure.identity.launches import _describe
from kernelgate.records.files import read_document
from tests.support import command, commit_everything


@pytest.fixture
def project(tmp_path):
    shutil.copy(Path(__file__).with_name("tuned_cases.py"), tmp_path / "cases.py")
    (tmp_path / "pyproject.toml").write_text('[tool.kernelgate]\ncases = "cases.py"')
    commit_everything(tmp_path)
    return tmp_path


def test_the_interpreter_runs_them_and_another_configuration_is_named(project):
    for words in (["bench"], ["accept", "--reason=First"]):
        done = command(*words, cwd=project)
        assert done.returncode == 0, done.stdout + done.stderr
    done = command("bench", "-k", "tuned", cwd=project, BLOCKS="256 128")
    assert done.returncode == 1, done.stdout + done.stderr
    assert "autotuned configuration of _tuned BLOCK=512 num_warps=4" in done.stdout


def test_a_build_has_each_configuration_and_reports_what_it_cannot_run(project, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    variables = {"cwd": project, "TRITON_CACHE_DIR": str(cache)}
    done = command("build", "--arch=sm_90", BLOCKS="512 4096 1024", **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "reading cannot be built without a GPU: RuntimeError: Tensor.item()" in done.stdout
    kernels = read_document(project / ".kernelgate/build.json").kernels
    assert [(one.configuration[:10], one.load_bytes, one.store_bytes) for one in kernels] == [
        *(("BLOCK=512 ", 16, 16), ("BLOCK=1024", 16, 16), ("", 16, 16))
    ]
    assert list(cache.rglob("*.autotune.json")) == []  # a GPU would take it for its own choice

    assert (
        command("accept", ".kernelgate/build.json", "--reason=First", cwd=project).returncode == 0
    )
    done = command("build", "--arch=sm_90", "-k", "tuned", BLOCKS="1024 128", **variables)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "_tuned (BLOCK=128 num_warps=4 num_stages=3): its widest load narrowed" in done.stdout
    assert "0 failures, 1 regressions" in done.stdout


def test_a_descriptor_is_described_without_reading_its_tensor():
    first, second, third = (
        _describe(TensorDescriptor.from_tensor(torch.full((32, 64), value, device="meta"), block))
        for value, block in ((1.0, [32, 64]), (2.0, [32, 64]), (1.0, [16, 64]))
    )
    assert first == second != third
    assert "tensor(" not in first
