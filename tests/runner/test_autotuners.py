"""An autotuner whose clock changes its mind every time must raise no alarm."""

import pytest

from tests.runner.project import Project

KERNEL = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": x}) for x in (128, 256, 512)], ["n"], cache_results=True)
@triton.jit
def scale_kernel(out, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) * 2, i < n)

def scale(x):
    out = torch.empty_like(x)
    scale_kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](out, x, x.numel())
    return out
"""
CASES = """
import torch
from kernelgate.measure import Case, Tolerance
from tuned import scale

CASES = [
    Case(
        id=name,
        arguments=lambda make: [make.normal((1024,), torch.float32)],
        kernel=scale,
        reference=lambda x: 2 * x,
        outputs=Tolerance(rtol=1e-6, atol=0),
    )
    for name in ("first", "second")
]
"""
TESTS = """
import pytest, torch
from tuned import scale

@pytest.mark.parametrize("name", ["first", "second"])
def test_scale(name):
    x = torch.randn(1024, device="cuda")
    torch.testing.assert_close(scale(x), 2 * x)
"""


class Tuned(Project):
    @property
    def choices_timed(self):
        return len((self.root.parent / "clock").read_text())

    def on_card(self, *arguments):
        return self.kernelgate(*arguments, SIMULATED="1", CLOCK_LOG=str(self.root.parent / "clock"))

    def edit(self, text):
        (self.root / "src/tuned.py").write_text(text)
        self.commit("Edit")

    def blocks(self, folder=".kernelgate"):
        return [
            [one.configuration.split()[0] for case in run.cases for one in case.tunings]
            for run in sorted(self.runs(folder), key=lambda run: run.measured_at)
        ]


@pytest.fixture(params=["cases.py", "test_scale.py"])
def project(tmp_path, request):
    (root := tmp_path / "project").joinpath("src").mkdir(parents=True)
    (root / request.param).write_text(CASES if request.param == "cases.py" else TESTS)
    settings = f'[tool.kernelgate]\ncases = "{request.param}"\nplain_tests = true\n'
    (root / "pyproject.toml").write_text(settings)
    (made := Tuned(root)).edit(KERNEL)
    return made


def test_the_baselines_choice_is_timed_until_the_kernel_changes(project):
    for command in (["bench"], ["accept", "--reason=First"]):
        assert project.on_card(*command)[0] == 0
    project.edit("# Another first line.\n" + KERNEL)
    code, output = project.on_card("bench")
    assert (code, project.choices_timed) == (0, 2), output
    # Two cases with one key each keep their own choice.
    assert project.blocks() == [["BLOCK=128", "BLOCK=256"]] * 2

    project.edit(KERNEL.replace("* 2", "* 2.0"))
    project.on_card("bench")
    assert project.blocks()[-1] == ["BLOCK=512", "BLOCK=128"]


def test_a_branch_is_timed_with_its_bases_choice(project):
    project.edit(KERNEL.replace("return out", "return out.view_as(x)"))
    code, output = project.on_card("check", "HEAD~1")
    assert (code, "2 pass" in output) == (0, True), output
    base, head = project.blocks(".kernelgate/revisions")
    assert (len(base), head) == (2, base)
