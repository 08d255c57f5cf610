"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from kernelgate import refs
from tests.support import ROOT, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def example(page):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return code


def test_the_kernel_example_runs(device):
    names = {}
    exec(example("docs/kernels.md"), names)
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


def test_the_example_of_cases_is_measured_accepted_and_gated(tmp_path):
    (tmp_path / "cases.py").write_text(example("docs/cases.md"))
    for command in (["bench", "cases.py", "--no-peers"], ["accept", "--reason=First"], ["gate"]):
        done = python("-m", "kernelgate", *command, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_a_heading(page):
    for target, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.is_file(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], target
