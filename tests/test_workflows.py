import json
import shutil
import subprocess
import sys

import pytest

from tests.dashboard.support import verdicts
from tests.github_actions import Actions, workflow_in
from tests.github_api import github_api, workflow_run_event
from tests.runner.project import CASE, Project
from tests.support import ROOT, commit_everything, git

OURS, TEMPLATES = ROOT / ".github/workflows", ROOT / "kernelgate/templates/workflows"


@pytest.mark.skipif(
    not shutil.which("actionlint"),
    reason="needs actionlint, which .ci/run installs with micromamba or conda",
)
def test_actionlint_finds_nothing():
    workflows = [*OURS.iterdir(), *TEMPLATES.iterdir()]
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert (done.returncode, len(workflows)) == (0, 7), done.stdout


def test_this_project_uses_the_workflows_that_init_writes():
    for name in ("kernelgate-check.yml", "kernelgate-comment.yml"):
        assert (OURS / name).read_text() == (TEMPLATES / name).read_text()
    ours = (OURS / "nightly.yml").read_text().replace(" --build --test", "")
    assert ours == (TEMPLATES / "kernelgate-nightly.yml").read_text()


def test_a_forks_code_meets_neither_a_token_that_writes_nor_a_self_hosted_runner():
    check, comment = (workflow_in(OURS, name) for name in ("check", "comment"))
    assert check["permissions"] == {"contents": "read"}
    (own,) = (job for job in check["jobs"].values() if "self-hosted" in job["runs-on"])
    assert "head.repo.full_name == github.repository" in own["if"]
    checkout = comment["jobs"]["comment"]["steps"][0]
    assert checkout["with"] == {"persist-credentials": False}  # no ref, so the default branch


@pytest.fixture
def actions(tmp_path):
    """For a repository that ignores `runs/`, and whose default branch refuses a job's pushes."""
    project = Project.create(tmp_path / "desk")
    (project.root / ".gitignore").write_text("runs/\n__pycache__/\n")
    git(project.root, "branch", "--move", "main")
    assert project.kernelgate("init")[0] == 0
    project.commit("Set the gate up")
    for arguments in (["bench"], ["accept", "--reason=First"]):
        assert project.kernelgate(*arguments)[0] == 0
    project.commit("Accept")
    return Actions.hosting(project.root, tmp_path / "github", KERNELGATE_CARDS='["card"]')


def test_the_whole_way_from_init_to_the_dashboard(actions, tmp_path, monkeypatch):
    desk = Project(tmp_path / "desk")
    assert any("/runs/" in name for name in actions.files_on("main"))

    git(desk.root, "switch", "--quiet", "--create", "slower")
    head = desk.change("Slower", us=21.0)
    git(desk.root, "push", "--quiet", "origin", "slower")
    results = actions.run("check", "slower", GITHUB_BASE_REF="main")
    assert (results["on-gpu"], results["kernelgate"]) == ("failure", "failure"), actions.log
    with github_api(head) as api:
        (event := tmp_path / "event.json").write_text(workflow_run_event(head, "failure"))
        variables = api.variables | {"GITHUB_EVENT_PATH": str(event)}
        assert actions.run("comment", **variables) == {"comment": "success"}, actions.log
    (comment,) = api.comments
    assert (f"failed at {head[:7]}" in comment["body"], CASE in comment["body"]) == (True, True)

    git(desk.root, "push", "--quiet", "origin", "slower:main")  # merged all the same
    actions.start_anew(KERNELGATE_PAGES="true")
    night = {"measure": "failure", "record": "success", "publish": "success"}
    assert actions.run("nightly") == night, actions.log
    assert "1 slower" in actions.summary
    assert actions.run("nightly") == night, actions.log  # run again, beside the first's artifacts
    assert (len(actions.files_on("kernelgate-runs")), len(actions.sites)) == (2, 2)
    assert "slower" in (actions.sites[-1] / "index.html").read_text()

    reader = Project(tmp_path / "reader")
    git(tmp_path, "clone", "--quiet", "--single-branch", actions.remote, reader.root)
    git(reader.root, "remote", "set-branches", "origin", "*")
    testing = pytest.importorskip("streamlit.testing.v1", reason="the dashboard needs Streamlit")
    monkeypatch.chdir(reader.root)
    monkeypatch.setattr("sys.argv", ["app.py"])
    app = testing.AppTest.from_file(ROOT / "dashboard/app.py", default_timeout=60)

    def shown():
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # Streamlit replaces it
            app.run()
        return verdicts(app)

    assert shown() == ["passed"]
    git(reader.root, "pull", "--quiet")
    assert shown() == ["failed"]
    assert reader.kernelgate("changes", "--json=.kernelgate/changes.json")[0] == 0
    (change,) = json.loads((reader.root / ".kernelgate/changes.json").read_text())["changes"]
    assert change["after"] == 21
    run = actions.files_on("kernelgate-runs")[-1]
    assert git(reader.root, "status", "--porcelain") == ""
    assert reader.kernelgate("accept", run, "--reason=Meant")[0] == 0
    assert shown() == ["passed"]


@pytest.mark.parametrize(
    ("without_gpu", "on_gpu", "passes"),
    [
        ("success", "skipped", True),  # a fork's, or no cards are named
        ("success", "success", True),
        ("success", "cancelled", False),
        ("failure", "skipped", False),
        ("skipped", "skipped", False),
    ],
)
def test_the_required_job_always_reports(without_gpu, on_gpu, passes):
    jobs = workflow_in(OURS, "check")["jobs"]
    last = jobs.pop("kernelgate")
    assert (last["if"], last["needs"]) == ("always()", list(jobs))
    variables = {"WITHOUT_GPU": without_gpu, "ON_GPU": on_gpu}
    done = subprocess.run(["bash", "-ec", last["steps"][0]["run"]], env=variables)
    assert (done.returncode == 0) == passes


@pytest.mark.parametrize(
    ("branch", "has_a_run", "is_protected", "result"),
    [
        ("main", True, False, "success"),
        ("main", True, True, "failure"),
        ("", False, True, "failure"),
    ],
    ids=["to the default branch", "refused", "no run"],
)
def test_a_run_is_stored_or_its_job_fails(tmp_path, branch, has_a_run, is_protected, result):
    shutil.copytree(TEMPLATES, tmp_path / "desk/.github/workflows")
    (tmp_path / "desk/.gitignore").write_text("baselines\n")
    commit_everything(tmp_path / "desk")
    git(tmp_path / "desk", "branch", "--move", "main")
    actions = Actions.hosting(tmp_path / "desk", tmp_path / "github", KERNELGATE_RUNS_BRANCH=branch)
    if not is_protected:
        (actions.remote / "hooks/update").unlink()
    before, runs = actions.files_on("main"), ["baselines/sm_90/card/runs/1.json"] * has_a_run
    for run in runs:
        (path := actions.artifacts / "runs-card-1" / run).parent.mkdir(parents=True)
        path.touch()
    assert actions.run("nightly", jobs=["record"]) == {"record": result}, actions.log
    assert actions.files_on("main") == before + runs * (result == "success")
