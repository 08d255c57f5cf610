"""`kernelgate nightly --slurm` on a real Slurm, with simulated cards."""

import subprocess
from xml.etree import ElementTree

import pytest

from tests.runner.one_node_slurm import one_node_slurm
from tests.runner.project import CASE

pytestmark = pytest.mark.slurm

MORE_CASES = """
import dataclasses, os, signal
CASES += [dataclasses.replace(CASES[0], id=name) for name in ("second", "third")]
job = os.environ.get("SLURM_JOB_NAME", "")
os.environ["CARD"] = "another" if job.endswith("-2") else "first"

def as_at_the_time_limit(x):
    for process in (os.getppid(), os.getpid()):
        os.kill(process, signal.SIGTERM)

if job == os.environ.get("DYING_JOB"):
    CASES[1] = dataclasses.replace(CASES[1], kernel=as_at_the_time_limit)
"""
H100 = """
[tool.kernelgate.slurm.h100]
sbatch = { constraint = "h100" }
shards = 2
"""
OTHERS = """
[tool.kernelgate.slurm.h200]
sbatch = { constraint = "h200", export = "ALL,CARD_NAME=Other" }

[tool.kernelgate.slurm.busy]
sbatch = { partition = "closed" }
queue_minutes = 0.05

[tool.kernelgate.slurm.absent]
sbatch = { constraint = "b200" }
"""


@pytest.fixture(scope="module")
def settings_of_slurm():
    with one_node_slurm() as path:
        yield path


@pytest.fixture
def cluster(project, settings_of_slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", settings_of_slurm)
    append(project, "cases.py", MORE_CASES)
    append(project, "pyproject.toml", H100)
    for arguments in (["bench"], ["accept", "--reason=Three cases"]):
        assert project.kernelgate(*arguments)[0] == 0
    project.commit("Accept")
    return project


def append(project, name, text):
    with (project.root / name).open("a") as file:
        file.write(text)
    project.commit(f"Add to {name}")


def verdicts(card):
    return {case["id"]: case["verdict"] for case in card["cases"]}


def test_shards_become_one_run_whose_suspects_were_confirmed_on_their_own_cards(cluster):
    (cluster.root / "test_mine.py").write_text("def test_it():\n    assert 1\n")
    cluster.change("Slower", us=21.0)
    earlier = len(cluster.runs())
    code, output = cluster.kernelgate("nightly", "--slurm", "--test")
    assert code == 1, output
    (card,), (run,) = cluster.report()["cards"], cluster.runs()[earlier:]
    assert verdicts(card) == dict.fromkeys([CASE, "second", "third"], "slower")
    assert (len(run.retrials), [step.status for step in run.steps]) == (3, ["passed"])
    on_another = ["card first → another" in case["changed"] for case in card["cases"]]
    assert on_another == [False, True, False]
    assert cluster.kernelgate("gate")[0] == 1


def test_a_job_that_dies_or_never_starts_loses_nobody_elses_cases(cluster):
    append(cluster, "pyproject.toml", OTHERS)
    code, output = cluster.kernelgate("nightly", "--slurm", DYING_JOB="kernelgate-h100-2")
    assert code == 2, output
    report = cluster.report()
    other, ours = report["cards"]
    assert verdicts(ours) == {CASE: "pass", "third": "pass", "second": "not comparable"}
    assert "h100-2 (job" in ours["cases"][-1]["reason"]
    assert list(verdicts(other).values()) == ["new"] * 3
    losses = {step["name"]: step["details"][0] for step in report["steps"]}
    assert ("did not start" in losses["busy"], "not be submitted" in losses["absent"]) == (
        True,
        True,
    )
    suites = ElementTree.fromstring(cluster.report("junit.xml"))
    assert [suite.get("errors") for suite in suites] == ["3", "1", "2"]
    assert cluster.report("report.md").startswith("# Could not judge")
    assert subprocess.check_output(["squeue", "--noheader", "--states=PENDING"]) == b""
    code, output = cluster.kernelgate("accept", "--reason=Whose?")
    assert (code, "name the run that you mean" in output) == (2, True), output
