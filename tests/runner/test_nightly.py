"""`kernelgate nightly` from end to end, on a simulated card."""

import shutil
from xml.etree import ElementTree

import pytest

from tests.runner.project import CASE, Project
from tests.support import bare_environment, git

EARLIER_CASE = """
import dataclasses

def importing(x):
    import parts.lazy
    return scale(x)

MICROSECONDS = 20
CASES.insert(0, dataclasses.replace(CASES[0], id="earlier", kernel=importing))
"""


def night(project, *arguments, **variables):
    code, output = project.kernelgate("nightly", *arguments, **variables)
    report = project.report()
    assert report["status"] == ["passed", "failed", "could not judge"][code], output
    return code, report["cases"][0] if report["cases"] else output


def test_a_quiet_night_passes_is_recorded_and_measures_nothing_twice(project):
    code, case = night(project)
    assert (code, case["verdict"], case["reason"]) == (0, "pass", "")
    assert [run.retrials for run in project.runs()] == [{}, {}]
    assert project.report("report.md").startswith("## Passed: 1 pass")
    suite = ElementTree.fromstring(project.report("junit.xml"))[0]
    assert (suite.get("tests"), suite.get("failures"), suite[0].get("name")) == ("1", "0", CASE)


def test_a_slowdown_is_confirmed_explained_and_recorded(project):
    project.change("Slower", us=20.6)
    code, case = night(project)
    assert (code, case["verdict"], case["changed"]) == (
        1,
        "slower",
        ["kernel source (MICROSECONDS in src/mine.py)"],
    )
    assert "in turn with the baseline's commit on this card, time +3.00% (95%" in case["reason"]
    assert "Changed with it: kernel source" in project.report("report.md")
    assert project.runs()[-1].retrials[CASE].baseline_time.median_us == 20
    assert git(project.root, "status", "--porcelain").count("\n") == 0  # the run, and no more


@pytest.mark.parametrize(
    "trouble", [{"FIRST_TIME_FACTOR": "1.1"}, {"CARD": "second", "CARD_FACTOR": "1.03"}], ids=str
)
def test_a_suspect_that_the_baselines_commit_matches_is_cleared_for_good(project, trouble):
    code, case = night(project, **trouble)
    assert (code, case["verdict"], case["time_change"] > 0.02) == (0, "pass", True)
    assert project.kernelgate("gate")[0] == 0
    assert [run.id for run in project.runs(".kernelgate")] == [run.id for run in project.runs()]


@pytest.mark.parametrize(("us", "code", "more_times"), [(20.05, 0, 4), (20.3, 1, 4), (20.6, 1, 0)])
def test_a_retrial_takes_no_floor_and_ends_once_a_loss_is_clear(
    project, tmp_path, us, code, more_times
):
    project.change("Edit", us=us)
    assert night(project, CARD="second", STEPS_LOG=str(tmp_path / "steps"))[0] == code
    steps = (tmp_path / "steps").read_text()
    assert (steps.count("COPY_FLOOR"), steps.splitlines().count("TrialStep.TIME")) == (
        1,
        more_times,
    )


def test_a_faster_card_does_not_hide_slower_code(project):
    project.change("Slower", us=20.6)
    code, case = night(project, CARD="second", CARD_FACTOR="0.97")
    assert (code, case["verdict"], abs(case["time_change"]) < 0.01) == (1, "slower", True)


@pytest.mark.parametrize("is_squashed", [False, True])
def test_a_retrial_does_not_depend_on_what_the_baselines_other_cases_imported(
    project, tmp_path, is_squashed
):
    package = project.root / "src/parts"
    package.mkdir()
    for name in ("__init__", "lazy"):
        (package / f"{name}.py").write_text(f"# {name}\n")
    kernel = project.root / "src/mine.py"
    kernel.write_text(f'import parts\nWORK = "first"\n{kernel.read_text()}')
    with (project.root / "cases.py").open("a") as cases:
        cases.write(EARLIER_CASE)
    project.commit("Import a part in an earlier case")
    assert night(project)[0] == 2
    assert project.kernelgate("accept", "--case=*", "--reason=Both")[0] == 0
    project = squashed(project, tmp_path) if is_squashed else project
    kernel = project.root / "src/mine.py"
    kernel.write_text(kernel.read_text().replace("first", "second"))
    project.commit("Other work, as fast")
    code, case = night(project, "-k", "scale", CARD="second")
    assert (code, case["verdict"], list(project.runs()[-1].retrials)) == (0, "pass", [CASE])


def test_a_case_that_fails_the_second_time_fails(project):
    code, case = night(project, FIRST_TIME_FACTOR="1.1", FAIL_SECOND_TIME="1")
    assert (code, case["verdict"]) == (1, "crashed")


def test_in_a_shallow_clone_the_first_verdict_stands(project, tmp_path):
    project.change("Slower", us=20.6)
    git(tmp_path, "clone", "--quiet", "--depth=1", project.root.as_uri(), "shallow")
    code, case = night(Project(tmp_path / "shallow"))
    assert (code, case["verdict"]) == (1, "slower")
    assert "this clone is shallow" in case["reason"]
    assert "the first verdict stands" in case["reason"]


def squashed(project, tmp_path):
    """A clone in which all commits so far are one."""
    git(project.root, "checkout", "--quiet", "--orphan", "squashed")
    project.commit("Squashed")
    git(tmp_path, "clone", "--quiet", "--single-branch", project.root.as_uri(), "clone")
    return Project(tmp_path / "clone")


def test_after_a_squash_the_commit_with_the_same_code_stands_in(project, tmp_path):
    clone = squashed(project, tmp_path)
    culprit = clone.change("Slower", us=20.6)
    code, case = night(clone, CARD="second", CARD_FACTOR="0.97")
    assert (code, case["verdict"]) == (1, "slower")
    code, output = clone.kernelgate("bisect", CASE)
    assert (code, output.endswith(f"{culprit} Slower\n")) == (1, True), output


def test_a_suspect_that_cannot_be_measured_again_is_no_pass(project, tmp_path):
    project.change("Slower, before the squash", us=20.6)
    clone = squashed(project, tmp_path)
    code, case = night(clone, CARD="second", CARD_FACTOR="0.97")
    assert (code, "no commit with the same code was found" in case["reason"]) == (2, True)
    code, output = clone.kernelgate("bisect", CASE)
    assert (code, "or give --good REV" in output) == (2, True), output


def test_an_installed_kernel_that_both_sides_share_clears_nothing(project, tmp_path):
    project.change("Slower", us=20.6)
    shutil.copytree(project.root / "src", tmp_path / "installed")
    path = f"{tmp_path / 'installed'}:{bare_environment()['PYTHONPATH']}"
    code, case = night(project, PYTHONPATH=path)
    assert (code, "differs from the project's src/mine.py" in case["reason"]) == (1, True)


def test_failing_tests_and_a_build_that_cannot_be_judged_do_not_cost_the_run(project):
    (project.root / "test_mine.py").write_text("def test_it():\n    assert False\n")
    code, case = night(project, "--build", "--test")
    assert (code, case["verdict"], len(project.runs())) == (1, "pass", 2)
    steps = {step["name"]: step["status"] for step in project.report()["steps"]}
    assert steps == {"build": "could not judge", "tests": "failed"}
    assert {step.name: step.status for step in project.runs()[-1].steps} == steps
    assert 'name="test_it"' in project.report("tests.xml")


def test_a_night_without_a_baseline_or_with_a_damaged_one_is_recorded_and_is_no_pass(project):
    (baseline,) = project.root.glob("baselines/*/*/baseline.json")
    baseline.write_text("")
    code, output = night(project)
    assert (code, "baseline.json is damaged" in output, baseline.read_text()) == (2, True, "")
    baseline.unlink()
    shutil.rmtree(baseline.with_suffix(""))
    assert (night(project)[0], len(project.runs())) == (2, 3)


def test_without_a_gpu_it_refuses_and_last_nights_reports_do_not_stay(project):
    assert night(project)[0] == 0
    cases = project.root / "cases.py"
    cases.write_text(cases.read_text().replace("import tests.runner.simulated_card", ""))
    code, output = night(project)
    assert (code, "nightly needs a GPU" in output, len(project.runs())) == (2, True, 2)
    assert "nightly needs a GPU" in project.report("report.md")
    assert ElementTree.fromstring(project.report("junit.xml"))[0].get("errors") == "1"
    assert project.kernelgate("gate")[0] == 2


def test_peers_that_end_their_process_leave_a_note_and_the_case_passes(project):
    code, output = project.kernelgate("nightly", PEERS_DIE="1")
    assert (code, "their process exited with code 3" in output) == (0, True), output
    assert [list(run.cases[0].peers) for run in project.runs()] == [["copy", "eager"], ["copy"]]
