"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import textwrap

import pytest
import torch

from kernelgate import kernels, measure, models, refs
from kernelgate.settings import DEFAULTS, read_settings
from tests.measure.support import results_of
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def example(page):
    (code,) = examples(page)
    return code


def test_the_readmes_example_runs(device):
    names = {}
    exec(example("README.md"), names)
    assert (names["q"].shape, names["q"].device.type) == ((1, 16, 32, 128), device.type)
    assert names["k"].float().square().mean().item() == pytest.approx(1, rel=0.01)


def test_the_qk_norm_example_runs(device):
    names = {}
    exec(example("docs/qk_norm.md"), names)
    assert names["dinp"].device.type == device.type
    assert names["dq_wgt"].isfinite().all()
    assert names["dq_wgt"].any()


def test_the_rope_example_runs(device):
    names = {}
    exec(example("docs/rope.md"), names)
    assert names["q"].shape == (1, 4, 8, 128)
    assert names["q"].float().square().mean().item() == pytest.approx(1, rel=0.01)
    assert names["k_cache"].flatten(1).any(1).nonzero().tolist() == [[4]]


def test_the_nvfp4_example_runs(device):
    names = {}
    exec(example("docs/nvfp4.md"), names)
    assert names["q"].grad.device.type == device.type
    assert names["q"].grad.eq(1).all()
    for name in "qkv":
        assert names[f"fake_{name}"].equal(refs.fake_quantize_nvfp4(names[name]))


def test_the_attention_example_runs(device):
    names = {}
    exec(example("docs/attention.md"), names)
    assert names["lse"].device.type == device.type
    assert names["lse"].isfinite().all()
    only_value = names["v_cache"][9, 0].repeat_interleave(4, dim=0)
    assert names["o"][1].equal(only_value)


def test_the_training_example_runs(device):
    names = {}
    exec(example("docs/operations.md"), names)
    assert names["query"].device.type == device.type
    assert all(names[name].grad.any() for name in ("q", "k", "q_weight", "k_weight"))


def test_the_models_example_runs():
    pytest.importorskip("transformers", reason="needs the `transformers` extra")
    names = {}
    exec(example("docs/models.md"), names)
    assert names["reply"].equal(names["model"].generate(names["prompt"], max_new_tokens=3))
    assert names["patched"] == {"Qwen3": 2}


def test_each_kind_of_case_passes_under_the_names_that_the_guide_gives(device):
    names = {}
    exec("\n".join(examples("docs/case_kinds.md")), names)
    results = {
        name: one for case in names["CASES"] for name, one in results_of(case, device).items()
    }
    assert {name: one.message for name, one in results.items() if one.outcome != "ok"} == {}
    assert list(results["silu-both"].outputs) == ["out", "grad_0"]
    assert list(results["rms_norm-backward"].outputs) == ["grad_x", "grad_weight"]
    assert results["softmax-rows8-bfloat16"].parameters == {"rows": 8, "dtype": "bfloat16"}
    assert [name for name, one in results.items() if one.unchecked] == ["dropout"]


@pytest.mark.parametrize("name", [*kernels.__all__, *measure.__all__])
def test_a_docstrings_example_runs(name, device):
    names = vars(kernels) | vars(measure) | {"torch": torch}
    docstring = inspect.getdoc(getattr(names[name], "fn", names[name]))
    code = textwrap.dedent(docstring.partition("Example:\n")[2])
    assert f"{name}(" in code or f"{name}[" in code
    exec(code.replace(".cuda()", f".to('{device}')"), names)


def test_the_settings_shown_are_valid_and_are_the_defaults(tmp_path):
    defaults, override = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/gate.md").read_text(), re.S)
    (tmp_path / "pyproject.toml").write_text(defaults)
    assert read_settings(tmp_path) == DEFAULTS
    (tmp_path / "pyproject.toml").write_text(override)
    case_id = "fmha_decode-32x1152-q128kv1d512-bf16"
    assert read_settings(tmp_path).for_case(case_id, "time_threshold") == 0.03


def test_the_index_lists_every_public_name():
    listed = re.findall(r"\[`(\w+)`\]\(", (ROOT / "docs/api.md").read_text())
    assert sorted(listed) == sorted([*kernels.__all__, *measure.__all__, *models.__all__])


def test_the_manual_stays_short():
    assert (
        sum(len(page.read_text().split()) for page in PAGES if page.name != "CHANGELOG.md") < 24_000
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for target, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.is_file(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                heading.lower().replace(" ", "-").replace(".", "") for heading in headings
            ], target
