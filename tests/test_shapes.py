"""examples/shapes: the sweep over published models, and its summary."""

import json
import runpy
import sys

import pytest
import torch

from kernelgate.measure.cases.arguments import make_arguments
from kernelgate.measure.cases.discovery import load_suite
from kernelgate.measure.cases.tensors import TensorFactory
from tests.conftest import DEVICE
from tests.support import ROOT

FOLDER = ROOT / "examples/shapes"


@pytest.fixture(scope="module")
def cases():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        return {case.id: case for case in load_suite(FOLDER / "cases.py").cases}


def test_a_model_is_split_only_as_its_heads_allow():
    models = runpy.run_path(str(FOLDER / "_models.py"))
    layers = [models["LANGUAGE_MODELS"][name] for name in ("Qwen2.5-7B", "Falcon 7B", "GLM-4 9B")]
    assert [layer[:2] for layer in models["whole_and_split"](layers)] == [
        *((28, 4), (14, 2), (7, 1)),
        (71, 1),
        *((32, 2), (16, 1), (8, 1), (4, 1)),
    ]


def test_the_sample_has_every_operation_and_no_case_is_larger_than_the_reads(cases):
    operations = {name.partition("-")[0] for name in cases}
    assert {x.partition("-")[0] for x in cases if "sample" in cases[x].groups} == operations
    assert max(cases.values(), key=lambda case: case.bytes_moved).id.startswith("read-")


def test_a_cache_with_a_window_holds_little_more_than_is_read(cases):
    case = cases["decode_attention-64x2048-q8kv4d256-page16-window1024-fp8-bf16"]
    arguments = make_arguments(case, TensorFactory("meta", guarded=False))
    assert arguments["k_cache"].nbytes + arguments["v_cache"].nbytes <= 2 * case.bytes_moved


def test_the_floor_reads_every_value(cases):
    case, values = cases["read-32MiB-block1024"], torch.randn(4096, device=DEVICE)
    assert torch.equal(case.kernel(values), case.reference(values))


def test_attention_is_held_against_the_fastest_read_and_the_rest_against_a_copy():
    def timed(name, mebibytes, us):
        rate = mebibytes * 2**20 / us / 1e3
        return {"id": name, "time_us": us, "gb_per_s": rate, "share_of_copy_speed": 0.8}

    report = [
        *(timed("read-a", 32, 10), timed("read-b", 128, 40), timed("read-c", 128, 50)),
        *(timed("decode_attention-a", 64, 30), timed("decode_attention-small", 40, 30)),
        timed("rope_3d-a", 64, 30),
    ]
    assert runpy.run_path(str(FOLDER / "over_floor.py"))["ratios_by_operation"](report) == {
        "decode_attention": {"decode_attention-a": pytest.approx(1.5)},
        "rope_3d": {"rope_3d-a": 1.25},
    }


@pytest.mark.parametrize(
    ("verdicts", "said"), [(["new", "wrong"], "left out: rope_3d-1"), ([], "no case")]
)
def test_a_summary_that_lacks_cases_is_a_failure(tmp_path, monkeypatch, capsys, verdicts, said):
    figures = {"time_us": 50, "gb_per_s": 2000, "share_of_copy_speed": 0.8}
    cases = [{"id": f"rope_3d-{n}", "verdict": x, **figures} for n, x in enumerate(verdicts)]
    (report := tmp_path / "report.json").write_text(json.dumps({"cases": cases}))
    monkeypatch.setattr(sys, "argv", ["over_floor.py", str(report)])
    with pytest.raises(SystemExit, match=said):
        runpy.run_path(str(FOLDER / "over_floor.py"), run_name="__main__")
    assert ("over 1 shapes" in capsys.readouterr().out) == bool(verdicts)
