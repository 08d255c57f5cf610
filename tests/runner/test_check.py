"""`kernelgate check` from end to end, on a simulated card."""

import json

import pytest

from tests.runner.project import CASE, Project
from tests.support import git


@pytest.fixture
def branch(project):
    git(project.root, "branch", "--force", "target")
    return project


def check(project, base="target", **variables):
    code, output = project.kernelgate(
        "check", base, "--json=.kernelgate/reports/report.json", **variables
    )
    assert project.report()["status"] == ["passed", "failed", "could not judge"][code], output
    return code, output


def test_a_slowdown_fails_until_its_acceptance_is_committed(branch):
    branch.change("Slower", us=21.0)
    assert check(branch)[0] == 1
    branch.kernelgate("bench")
    branch.kernelgate("accept", "--reason=For safety")
    assert check(branch)[0] == 1
    branch.commit("Accept")
    code, output = check(branch)
    shown = "threshold 0.5%); accepted in this branch: “For safety”"
    assert (code, shown in " ".join(output.split())) == (0, True)


def with_work(project, subject, us, work):
    project.change(subject, us=us)
    with (project.root / "src/mine.py").open("a") as source:
        source.write(f"WORK = {work!r}\n")
    project.commit(subject)


@pytest.mark.parametrize(
    ("us", "work", "code", "samples"),
    [(20.0, "same", 0, 0), (20.0, "other", 0, 18), (20.2, "other", 1, 36), (21.0, "same", 1, 18)],
)
def test_it_samples_unless_the_work_is_the_same(project, tmp_path, us, work, code, samples):
    with_work(project, "Base", 20.0, "same")
    git(project.root, "branch", "--force", "target")
    with_work(project, "Edit", us, work)
    found, output = check(project, STEPS_LOG=str(tmp_path / "steps"))
    assert (found, (tmp_path / "steps").read_text().count("TIME_ELSEWHERE")) == (code, samples), (
        output
    )
    assert ("timed only briefly: 1." in output, "95% interval" in output) == (
        not samples,
        bool(samples),
    )
    (case,) = project.report()["cases"]
    assert (case["time_interval"] or {"low": 0})["low"] == pytest.approx(us / 20 - 1)


def test_a_changed_case_whose_time_is_too_good_to_be_true_is_no_pass(branch):
    branch.change("Work escapes the timer", us=2.0)
    code, output = check(branch)
    assert (code, "far below the copy floor" in output) == (2, True), output


def test_a_small_change_that_fresh_processes_do_not_show_is_no_failure(branch, tmp_path):
    branch.change("Harmless")
    (tmp_path / "slow").touch()
    code, output = check(branch, ONE_SLOW_PROCESS=str(tmp_path / "slow"))
    assert (code, (tmp_path / "slow").exists()) == (0, False), output
    assert branch.report()["cases"][0]["time_interval"]["high"] == 0


def test_what_the_target_has_gained_since_is_not_held_against_the_branch(branch):
    start = git(branch.root, "rev-parse", "HEAD")
    branch.change("Faster", us=18.0)
    git(branch.root, "branch", "--force", "target")
    git(branch.root, "switch", "--quiet", "--create", "topic", start)
    settings = branch.root / "pyproject.toml"
    settings.write_text(settings.read_text() + "error_threshold = 0.01\n")
    branch.change("Harmless")
    code, output = check(branch)
    assert (code, f"Changes are against {start[:7]}" in output) == (0, True)
    assert "changes the gate's settings: error_threshold" in output


def test_what_cannot_be_checked_is_no_pass_and_leaves_a_report(branch):
    assert "nothing to check" in check(branch)[1]
    assert "names no commit" in check(branch, "absent")[1]
    branch.change("Harmless")
    (branch.root / "src/mine.py").write_text("")
    assert check(branch)[0] == 2
    assert "not committed: src/mine.py" in json.dumps(branch.report()["steps"])


def test_moving_the_cases_does_not_make_them_new(branch):
    git(branch.root, "rm", "--quiet", "-r", "baselines")
    branch.commit("No baseline")
    git(branch.root, "branch", "--force", "target")
    git(branch.root, "mv", "cases.py", "moved.py")
    (branch.root / "pyproject.toml").write_text('[tool.kernelgate]\ncases = "moved.py"\n')
    branch.change("Move, and slow down", us=21.0)
    code, output = check(branch)
    assert (code, "1 slower" in output) == (1, True), output


def test_compare_and_bisect_fail_the_small_loss_that_check_fails(branch):
    culprit = branch.change("A little slower", us=20.24)
    assert check(branch)[0] == 1
    assert branch.kernelgate("compare", "target", "HEAD")[0] == 1
    code, output = branch.kernelgate("bisect", CASE)
    assert (code, culprit in output) == (1, True), output


def test_a_loss_that_both_sides_share_fails_against_the_stored_baseline(branch):
    branch.change("Upgrade a package")
    code, output = check(branch, CARD_FACTOR="1.2")
    assert (code, "The base has this loss too" in output) == (1, True), output


def test_without_a_baseline_a_case_goes_only_with_its_source(branch):
    cases = branch.root / "cases.py"
    extra = "import dataclasses\nfrom cases import CASES as OLD\n"
    extra += "CASES = [dataclasses.replace(OLD[0], id='extra')]\n"
    (branch.root / "extra.py").write_text(extra)
    settings = branch.root / "pyproject.toml"
    settings.write_text('[tool.kernelgate]\ncases = "."\n')
    branch.commit("Add a case")
    git(branch.root, "branch", "--force", "target")
    settings.write_text(f'[tool.kernelgate]\ncases = "{cases.name}"\n')
    branch.commit("Narrow the setting")
    code, output = check(branch)
    assert (code, "is in the source, but did not run" in output) == (1, True), output
    git(branch.root, "rm", "--quiet", "extra.py")
    branch.commit("Delete it")
    assert check(branch)[0] == 0


SPILLING = """
import torch, triton, triton.language as tl
from kernelgate.measure import Case

@triton.jit
def centre(x, SIZE: tl.constexpr):
    values = tl.load(x + tl.arange(0, SIZE))
    tl.store(x + tl.arange(0, SIZE), values - tl.sum(values))

CASES = [
    Case(
        id="centre", arguments=lambda make: [make.normal((16384,), torch.float32)],
        kernel=lambda x: centre[(1,)](x, {}, num_warps=1), interpretable=True,
    )
]
"""


def test_spills_are_held_against_the_merge_base_with_no_build_baseline(tmp_path):
    project = Project.create(tmp_path)
    for size in 1024, 16384:
        (tmp_path / "cases.py").write_text(SPILLING.format(size))
        project.commit(f"Blocks of {size}")
    code, output = project.kernelgate("check", "HEAD~1", "--arch=sm_90")
    assert (code, "since the merge base, centre: spills grew" in output) == (1, True), output
