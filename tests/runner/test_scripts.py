"""Benchmark scripts as cases, unedited, on a simulated card."""

import json

import pytest

from kernelgate.cli import parse
from kernelgate.settings import read_settings
from tests.runner.project import CASES, Project

KERNEL = """
import torch, triton, triton.language as tl

@triton.jit
def double_kernel(out, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) * 2, i < n)

def double(x):
    out = torch.empty_like(x)
    double_kernel[(triton.cdiv(x.numel(), 256),)](out, x, x.numel(), BLOCK=256)
    return out
"""
SLOWER = KERNEL.replace("256),)", "256) + 1,)")
SCRIPT = """
import contextvars, json, sys, torch, torch.utils.benchmark
from triton.testing import do_bench, do_bench_cudagraph
from theirs import double

torch.library.define("only::once", "(Tensor x) -> Tensor")
numbers = []
for size in map(int, sys.argv[1:] or [512]):
    x = torch.randn(size, device="cuda")
    numbers.append(do_bench(lambda: double(x), quantiles=[0.5, 0.2]))

allocator = contextvars.ContextVar("allocator")
allocator.set("as triton.set_allocator does")

def twice():
    assert allocator.get() and not torch.is_grad_enabled()
    double(double(x))

with torch.no_grad():
    numbers.append(do_bench_cudagraph(twice))
timer = torch.utils.benchmark.Timer("double(y)", "y = x[:256]", globals=globals())
numbers.append(timer.blocked_autorange().median)
print("Numbers:", json.dumps(numbers))
"""
REPORT = """
import sys, unittest.mock, torch, triton, triton.testing
from theirs import double

sys.modules["matplotlib"] = sys.modules["matplotlib.pyplot"] = unittest.mock.MagicMock()
LINES = ["torch", "ours", "copy"]

@triton.testing.perf_report(
    triton.testing.Benchmark(["n"], [256, 512], "provider", LINES, LINES, "doubling", {"rows": 2})
)
def benchmark(n, rows, provider):
    x = torch.randn(rows, n, device="cuda")
    function = {"torch": lambda x: 2 * x, "ours": double, "copy": torch.clone}[provider]
    return triton.testing.do_bench(lambda: function(x))

benchmark.run(print_data=True)
"""
FAILING = """
import torch
from triton.testing import do_bench
from theirs import double

x = torch.randn(256, device="cuda")

def too_large():
    raise torch.OutOfMemoryError("planted")

try:
    do_bench(too_large)
except RuntimeError:
    pass
times = [do_bench(lambda: double(x))]
do_bench(lambda: double(x) if len(times) else None)
once = iter([None, x])
do_bench(lambda: double(next(once)))
raise ValueError("planted at the end")
"""


class Scripted(Project):
    def on_card(self, *arguments, **variables):
        return self.kernelgate(*arguments, SIMULATED="1", **variables)

    def write(self, name, text):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(text)
        return self.commit(f"Write {name}")

    def accept(self, *arguments):
        for command in (["bench", *arguments], ["accept", "--reason=First"]):
            code, output = self.on_card(*command)
            assert code == 0, output
        self.commit("Accept")

    @property
    def cases(self):
        latest = max(self.runs(".kernelgate"), key=lambda run: run.measured_at)
        return {case.id: case for case in latest.cases}


@pytest.fixture
def project(tmp_path):
    made = Scripted(tmp_path)
    made.write("src/theirs.py", KERNEL)
    made.write("benchmarks/double.py", SCRIPT)
    return made


def test_each_timed_call_is_a_case_and_the_script_gets_its_numbers(project):
    code, output = project.on_card("bench", "benchmarks/double.py", "--", "512", "1024")
    assert code == 0, output
    (printed,) = [line for line in output.splitlines() if line.startswith("Numbers:")]
    numbers = json.loads(printed.removeprefix("Numbers:"))
    assert numbers == [*map(pytest.approx, ([0.02] * 2, [0.04] * 2, 0.08, 1e-5))]
    script = "benchmarks/double.py 512 1024 :: "
    assert {x.removeprefix(script): case.time.median_us for x, case in project.cases.items()} == {
        "double(x)[512-float32]": 20,
        "double(x)[1024-float32]": 40,
        "twice[1024-float32]": 80,
        "double(y)[256-float32]": 10,
    }


def test_init_finds_scripts_that_time_through_a_helper_and_leaves_other_programs_out(project):
    program = "from mine.tools.timing import clock\nif __name__ == '__main__':\n    clock()\n"
    project.write("src/timing.py", "")
    (project.root / "src/mine/tools").mkdir(parents=True)
    project.write("src/mine/tools/timing.py", "from triton.testing import do_bench as clock\n")
    project.write("benchmarks/with a helper.py", program)
    project.write("benchmarks/plot.py", program.replace("mine.tools.timing", "timing"))
    project.write("train.py", program)
    assert "left out of `scripts`: train.py" in project.kernelgate("init")[1]
    assert read_settings(project.root).scripts == (
        "benchmarks/double.py",
        "'benchmarks/with a helper.py'",
    )


def test_ids_survive_an_edit_elsewhere_and_no_case_vanishes(project):
    assert "each call that they time will be gated" in project.kernelgate("init")[1]
    project.commit("Set up")
    project.accept()
    added = "do_bench(lambda: double(torch.ones(256)))\nnumbers = []"
    project.write("benchmarks/double.py", SCRIPT.replace("numbers = []", added))
    code, output = project.on_card("bench")
    assert (code, "3 pass, 1 new" in output) == (0, True), output

    project.write(
        "benchmarks/other.py", SCRIPT.replace("double(", "torch.neg(").replace("512", "8")
    )
    project.write("pyproject.toml", '[tool.kernelgate]\nscripts = ["benchmarks/other.py"]\n')
    code, output = project.on_card("bench")
    assert (code, "3 missing" in output) == (1, True), output


def test_a_project_that_keeps_only_its_scripts_still_misses_its_cases(project):
    scripts = '[tool.kernelgate]\nscripts = ["benchmarks/double.py"]\n'
    project.write("cases.py", CASES)
    project.write("src/mine.py", "MICROSECONDS = 20.0\ndef scale(x): return x * 1.1\n")
    project.write("pyproject.toml", scripts + 'cases = "cases.py"\n')
    project.accept()
    project.write("pyproject.toml", scripts)
    code, output = project.on_card("bench")
    assert (code, "3 pass, 1 missing" in output) == (1, True), output


def test_a_loss_is_caught_retried_on_another_card_and_bisected(project):
    project.accept("benchmarks/double.py")
    culprit = project.write("src/theirs.py", SLOWER)
    code, output = project.on_card("check", "HEAD~1", "benchmarks/double.py")
    assert (code, "3 slower" in output) == (1, True), output
    project.write("README", "Harmless")
    code, output = project.on_card("bench", "benchmarks/double.py", "-k", "twice", CARD="second")
    assert (code, "1 slower" in output, "With its retrials" in output) == (1, True, True), output
    code, output = project.on_card("bisect", "benchmarks/double.py :: twice[512-float32]")
    assert (code, f"The first bad commit:\n{culprit}" in output) == (1, True), output


def test_a_report_is_a_sweep_with_the_other_lines_as_peers(project):
    project.write("report.py", REPORT)
    code, output = project.on_card("bench", "report.py")
    assert (code, "doubling:" in output) == (0, True), output
    assert list(project.cases) == [f"report.py :: doubling[ours-n{n}]" for n in (256, 512)]
    case = project.cases["report.py :: doubling[ours-n512]"]
    assert (case.sweep, case.parameters) == ("report.py :: doubling[ours]", {"n": 512})
    assert {name: one.median_us for name, one in case.peers.items()} == {
        "torch": 500,
        "copy line": 500,  # which is no floor
    }


def test_a_script_that_fails_is_a_failure_and_keeps_what_it_timed(project):
    project.write("failing.py", FAILING)
    code, output = project.on_card("bench", "failing.py", "-k", "double")
    assert (code, "ValueError: planted at the end" in output) == (1, True), output
    assert {x: case.outcome for x, case in project.cases.items()} == {
        "failing.py :: double(x)[256-float32]": "ok",
        "failing.py :: double(x) if len(times) else None[256-float32]": "ok",
        "failing.py :: double(next(once))": "crashed",  # which the script's own timer did not see
        "failing.py :: the whole script": "crashed",
    }


@pytest.mark.parametrize(
    ("arguments", "is_on_card", "said"),
    [
        (["bench", "benchmarks/double.py"], False, "benchmark script, which needs a GPU"),
        (["build", "benchmarks/double.py", "--arch=sm_90"], False, "script cannot be built"),
        (["bench", "src/theirs.py"], True, "it times no work of the GPU"),
        (["bisect", "src/theirs.py :: the whole script", "--good=HEAD~1"], True, "python src/the"),
        (["bench", "benchmarks/double.py", "--", "/home/me/x"], True, "or a private path"),
        (["bench", "absent.py", "--", "1"], True, "absent.py is not a Python file"),
    ],
)
def test_what_cannot_be_run_as_a_script_is_refused(project, arguments, is_on_card, said):
    code, output = (project.on_card if is_on_card else project.kernelgate)(*arguments)
    assert (code, said in " ".join(output.split())) == (2, True), output


@pytest.mark.parametrize(
    ("words", "path", "arguments"),
    [
        ("bench a.py --record -- -k --", "a.py", ["-k", "--"]),
        ("bench a.py --", "a.py", []),
        ("bench -- a.py", "a.py", None),
        ("bench -k b.py -- a.py", "a.py", None),
    ],
)
def test_only_what_follows_a_script_and_two_hyphens_goes_to_it(words, path, arguments):
    options = parse(words.split())[1]
    assert (options.path.name, options.script_arguments) == (path, arguments)


def test_a_script_with_relative_imports_runs_as_a_module(project):
    project.write("benchmarks/sizes.py", "SIZE = 768\n")
    project.write("benchmarks/main.py", "from .sizes import SIZE\n" + SCRIPT.replace("512", "SIZE"))
    code, output = project.on_card("bench", "benchmarks/main.py")
    assert code == 0, output
    assert "benchmarks/main.py :: double(x)[768-float32]" in project.cases
