"""`kernelgate check` from end to end, on a simulated card."""

import json

import pytest

from tests.support import git


@pytest.fixture
def branch(project):
    git(project.root, "branch", "--force", "target")
    return project


def check(project, base="target"):
    code, output = project.kernelgate("check", base, "--json=.kernelgate/reports/report.json")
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
    assert (code, "(+5.0%, threshold 2%); accepted in this branch: “For safety”" in output) == (
        0,
        True,
    )


def test_what_the_target_has_gained_since_is_not_held_against_the_branch(branch):
    start = git(branch.root, "rev-parse", "HEAD")
    branch.change("Faster", us=18.0)
    git(branch.root, "branch", "--force", "target")
    git(branch.root, "switch", "--quiet", "--create", "topic", start)
    settings = branch.root / "pyproject.toml"
    settings.write_text(settings.read_text() + "error_threshold = 0.5\n")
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
