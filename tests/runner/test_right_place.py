"""Exit 0 means that the project's own code was measured, against its own baseline."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.runner.project import CASE, Project
from tests.support import bare_environment

COMMANDS = [
    ["bench"],
    ["nightly"],
    ["compare", "HEAD~1", "HEAD"],
    ["bisect", CASE, "--good=HEAD~1"],
    ["backfill", "HEAD"],
]
every_command = pytest.mark.parametrize("arguments", COMMANDS, ids=lambda words: words[0])


def assert_refused(done, cause):
    code, output = done
    assert (code, cause in " ".join(output.split())) == (2, True), output  # lines may wrap


def installing(project, tmp_path):
    shutil.copytree(project.root / "src", tmp_path / "installed")
    return {"PYTHONPATH": f"{tmp_path / 'installed'}:{bare_environment()['PYTHONPATH']}"}


@pytest.mark.parametrize("arguments", [*COMMANDS, ["build", "--arch=sm_90"]], ids=lambda w: w[0])
def test_an_older_installed_copy_is_not_measured(project, tmp_path, arguments):
    installed = installing(project, tmp_path)
    project.change("Wrong", body="x * 0")
    assert_refused(project.kernelgate(*arguments, **installed), "differs from the project's src/")


def test_an_installed_copy_with_the_same_contents_is(project, tmp_path):
    assert project.kernelgate("bench", **installing(project, tmp_path))[0] == 0


@pytest.mark.parametrize(
    ("installed", "ours", "code"),
    [
        ("LayerRepository", "mine", 0),
        ("older", "mine", 2),
        ("LayerRepository", "LayerRepository", 2),
    ],
    ids=["Hugging Face's", "an older copy", "an older copy of Hugging Face's"],
)
def test_a_folder_named_kernels_is_told_from_its_namesake(project, tmp_path, installed, ours, code):
    variables = installing(project, tmp_path)
    folders = {tmp_path / "installed": f"{installed} = 1", project.root / "lib": f"{ours} = 2"}
    for folder, text in folders.items():
        (folder / "kernels").mkdir(parents=True)
        (folder / "kernels/__init__.py").write_text(text)
    cases = project.root / "cases.py"
    cases.write_text("import kernels\n" + cases.read_text())
    project.commit("Import kernels, as transformers does")
    done = project.kernelgate("bench", **variables)
    assert done[0] == code, done[1]


@every_command
def test_a_lost_gpu_is_no_pass_where_one_is_required(project, arguments):
    cases = project.root / "cases.py"
    text = cases.read_text().replace("import tests.runner.simulated_card", "")
    cases.write_text(text.replace("bytes_moved", "interpretable=True, bytes_moved"))
    project.commit("Without the card")
    assert_refused(project.kernelgate(*arguments, "--require-gpu"), "GPU")


def test_a_gpu_that_is_required_and_there_passes(project):
    assert [project.kernelgate(one, "--require-gpu")[0] for one in ("bench", "gate")] == [0, 0]


@pytest.mark.parametrize(
    "table", ["tool.kernel-gate", "tool.KernelGate", "tools.kernelgate", "kernelgate"]
)
def test_a_misspelt_table_is_named(project, table):
    (project.root / "pyproject.toml").write_text(f'[{table}]\ncases = "cases.py"\n')
    assert_refused(project.kernelgate("bench"), f"has a table [{table}]")


def test_a_run_that_shares_no_case_with_the_baseline_passes_only_if_it_was_chosen(project):
    other = (project.root / "cases.py").read_text().replace(CASE, "other")
    (project.root / "other.py").write_text(other)
    assert project.kernelgate("bench", "other.py")[0] == 0
    (project.root / "pyproject.toml").write_text('[tool.kernelgate]\ncases = "other.py"\n')
    code, output = project.kernelgate("bench")
    assert (code, "1 missing, 1 new" in output) == (1, True), output
    for path in project.root.glob(
        "baselines/*/*/baseline/*.json"
    ):  # as an earlier release wrote it
        path.write_text(path.read_text().replace('"project_path"', '"unknown"'))
    assert_refused(
        project.kernelgate("bench", "--json=r.json"), "none of the 1 cases of the baseline"
    )
    assert '"could not judge"' in (project.root / "r.json").read_text()


@pytest.mark.parametrize(
    "words", [["bench"], ["bench", "--record"], ["build"], ["gate"]], ids=" ".join
)
def test_a_store_that_is_not_there_is_no_empty_one(project, words):
    assert_refused(
        project.kernelgate(*words, "--store=baseline"), "--store baseline is not a folder"
    )
    assert_refused(project.kernelgate(*words, "--store=baselines/sm_90"), "is no store. Give")


def test_another_working_directory_does_not_hide_the_baseline(project, tmp_path):
    path = {"PYTHONPATH": f"{project.root / 'src'}:{bare_environment()['PYTHONPATH']}"}
    (inner := project.root / "inner").mkdir()
    (inner / "pyproject.toml").touch()
    for folder, theirs in (tmp_path, "./my project"), (inner, project.root):
        done = Project(folder).kernelgate("bench", project.root / "cases.py", **path)
        assert_refused(done, f"Run from {theirs}")
    assert_refused(Project(inner).kernelgate("bench"), "but the project around it does")


def test_a_project_inside_another_may_have_a_case_of_the_same_name(project):
    (inner := project.root / "inner").mkdir()
    for name in "pyproject.toml", "cases.py":
        shutil.copy(project.root / name, inner)
    path = {"PYTHONPATH": f"{project.root / 'src'}:{bare_environment()['PYTHONPATH']}"}
    code, output = Project(inner).kernelgate("bench", **path)
    assert (code, "1 new" in output) == (0, True), output
    (project.root / "cases.py").unlink()  # so that it has moved, and left its baseline behind
    assert_refused(Project(inner).kernelgate("bench", **path), f"Run from {project.root}")


def test_brackets_in_the_projects_path_are_only_text(project, tmp_path):
    moved = Project(project.root.rename(tmp_path / "work [old]"))
    code, output = moved.kernelgate("bench", "-k", "scale")
    assert (code, "Passed: 1 pass" in output) == (0, True), output


def test_a_closed_pipe_changes_neither_the_exit_code_nor_the_reports(project):
    (project.root / "test_mine.py").write_text("def test_it():\n    print('x' * 100_000)\n")
    reader, writer = os.pipe()
    os.close(reader)
    path = f"{project.root / 'src'}:{bare_environment()['PYTHONPATH']}"
    code = subprocess.call(
        [sys.executable, "-m", "kernelgate", "nightly", "--test"],
        cwd=project.root,
        env=bare_environment(PYTHONPATH=path, CUDA_VISIBLE_DEVICES=""),
        stdout=writer,
        stderr=writer,
    )
    os.close(writer)
    assert (code, project.report()["status"]) == (0, "passed")
