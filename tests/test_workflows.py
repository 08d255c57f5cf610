import shutil
import subprocess

import pytest

from tests.support import ROOT, bare_environment, commit_everything, git

OURS, TEMPLATES = ROOT / ".github/workflows", ROOT / "kernelgate/templates/workflows"


def workflow(name):
    yaml = pytest.importorskip("yaml", reason="reading a workflow needs PyYAML")
    return yaml.safe_load((TEMPLATES / f"kernelgate-{name}.yml").read_text())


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
    check, comment = workflow("check"), workflow("comment")
    assert check["permissions"] == {"contents": "read"}
    (own,) = (job for job in check["jobs"].values() if "self-hosted" in job["runs-on"])
    assert "head.repo.full_name == github.repository" in own["if"]
    checkout = comment["jobs"]["comment"]["steps"][0]
    assert checkout["with"] == {"persist-credentials": False}  # no ref, so the default branch


@pytest.mark.parametrize("branch", ["main", "nights"])
def test_nights_are_committed_to_the_chosen_branch(tmp_path, branch):
    script = workflow("nightly")["jobs"]["record"]["steps"][-1]["run"]
    (source := tmp_path / "source").mkdir()
    (source / "kernel.py").touch()
    commit_everything(source)
    git(source, "branch", "--move", "main")
    git(tmp_path, "clone", "--quiet", "--bare", "source", "remote")
    runs = [f"baselines/sm_90/card/runs/{night}.json" for night in (1, 2)]
    for night, run in enumerate(runs):
        (artifact := tmp_path / f"temp{night}/runs" / run).parent.mkdir(parents=True)
        artifact.touch()
        git(
            tmp_path, "clone", "--quiet", "--depth=1", (tmp_path / "remote").as_uri(), f"job{night}"
        )
        variables = bare_environment(BRANCH=branch, RUNNER_TEMP=str(tmp_path / f"temp{night}"))
        subprocess.run(
            ["bash", "-ec", script], cwd=tmp_path / f"job{night}", env=variables, check=True
        )

    def files(name):
        return git(tmp_path / "remote", "ls-tree", "-r", "--name-only", name).split()

    assert files(branch) == runs + ["kernel.py"] * (branch == "main")
    assert "kernel.py" in files("main")
