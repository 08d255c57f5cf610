"""Workers that check at the same time share the card's memory."""

from pathlib import Path

import pytest

from kernelgate.gate.accept import as_baseline
from kernelgate.proof.planting import Planter
from kernelgate.records import requests
from kernelgate.runner.worker.process import Worker
from kernelgate.settings import Settings
from tests.support import result, run

CASES = """
import os, pathlib, torch
from kernelgate.measure import Case, Tolerance

def hungry(x):
    torch.empty(2**32, dtype=torch.uint8, device=x.device)
    return -x

def modest(x):
    assert torch.cuda.memory_reserved() < 2**31
    return -x

def crowded_once(x):
    if not (mark := pathlib.Path(__file__).with_suffix(".crowded")).exists():
        mark.touch()
        raise torch.OutOfMemoryError
    return -x

arguments, exact = lambda make: (make.normal((64,), torch.float32),), Tolerance(rtol=0, atol=0)
CASES = [
    Case(
        id=x.__name__, arguments=arguments, kernel=torch.neg, reference=x, outputs=exact,
        interpretable=True,
    )
    for x in ({references})
]
"""


def cases_with(references, folder):
    (folder / "cases.py").write_text(CASES.format(references=references))
    return Path(folder, "cases.py")


@pytest.mark.gpu
@pytest.mark.caching_allocator
def test_a_check_gives_back_the_memory_that_its_reference_took(tmp_path):
    """The first check makes cuBLAS's workspace, which would otherwise pin the large block."""
    with Worker(120) as worker:
        entries = worker.list_cases(cases_with("torch.neg, hungry, modest", tmp_path))
        results = [worker.measure(entry, requests.CHECK_ALONE).result for entry in entries]
    assert [(one.outcome, one.message) for one in results] == [("ok", "")] * 3


def test_the_proof_checks_a_case_again_that_crashed_beside_the_others(tmp_path):
    planter = Planter(cases_with("crowded_once,", tmp_path), as_baseline(run(result())), Settings())
    (case,) = planter.checked(["none"])["none"].cases
    assert (case.outcome, (tmp_path / "cases.crowded").exists()) == ("ok", True)
