"""`kernelgate nightly --slurm` on a real Slurm, with simulated cards."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from xml.etree import ElementTree

import pytest

from kernelgate.runner import slurm as jobs
from kernelgate.runner.slurm import Task, run_jobs
from kernelgate.runner.slurm_commands import Address, cancel
from kernelgate.settings import SlurmCard
from tests.runner.one_node_slurm import one_node_slurm
from tests.runner.project import CASE
from tests.support import bare_environment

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


def queue(*options):
    return subprocess.check_output(["squeue", "--noheader", *options], text=True).split()


def outcome_of(function, folder, **card):
    return dict(run_jobs({0: Task("one", SlurmCard(**card), function)}, folder))[0]


@pytest.fixture
def slurm(settings_of_slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", settings_of_slurm)


def test_neither_a_profile_nor_an_outer_job_reaches_its_jobs(slurm, tmp_path, monkeypatch):
    variables = {"SBATCH_PARTITION": "closed", "SQUEUE_PARTITION": "closed", "SLURM_JOB_ID": "99"}
    variables |= {"SLURM_MEM_PER_NODE": "1", "SLURM_MEM_PER_CPU": "1", "SLURM_CLUSTERS": "other"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    work = partial(subprocess.getoutput, "squeue --noheader --format=%P --jobs=$SLURM_JOB_ID")
    assert outcome_of(work, tmp_path, sbatch={"partition": "open"}, queue_minutes=0.5) == "open"


def test_a_job_that_the_queue_hides_is_waited_for(slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "queue_of", lambda cluster: {})
    for name in "_FILE_DELAY_S", "_AFTER_A_FAILURE_S":
        monkeypatch.setattr(jobs, name, 0)
    assert outcome_of(partial(subprocess.getoutput, "sleep 2; echo done"), tmp_path) == "done"


def test_a_requeued_job_may_wait_anew(slurm, tmp_path):
    """It is requeued after `queue_minutes`. Slurm would hold it for two minutes, unless told."""
    first = "sleep 6; scontrol requeue $SLURM_JOB_ID; sleep 60"
    work = partial(
        subprocess.getoutput, f'[ -n "$SLURM_RESTART_COUNT" ] || {{ {first}; }}; echo done'
    )
    outcomes = run_jobs({0: Task("one", SlurmCard(queue_minutes=0.1), work)}, tmp_path)
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(dict, outcomes)
        while not outcome.done():
            for number in queue("--states=PENDING", "--format=%i"):
                time.sleep(2)
                subprocess.run(["scontrol", "update", f"JobId={number}", "StartTime=now"])
            time.sleep(0.2)
    assert outcome.result() == {0: "done"}


@pytest.mark.parametrize(
    "call", [subprocess.call, subprocess.check_call], ids=["returns", "raises"]
)
def test_a_job_whose_worker_is_ended_first_leaves_no_result(slurm, tmp_path, monkeypatch, call):
    monkeypatch.setattr(jobs, "_AFTER_A_FAILURE_S", 0)
    work = partial(call, "(sleep 0.5; kill $PPID) & kill $$", shell=True)
    assert "with no result" in outcome_of(work, tmp_path).why


def test_only_a_job_with_our_name_is_cancelled(slurm):
    submit = "sbatch", "--parsable", "--partition=closed", "--job-name=theirs", "--wrap=true"
    number = subprocess.check_output(submit, text=True).strip()
    cancel(Address("", number, "kernelgate-one"))
    assert number in queue("--format=%i")
    cancel(Address("", number, "theirs"))
    assert number not in queue("--format=%i")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP], ids=lambda one: one.name)
def test_a_night_that_is_stopped_cancels_its_jobs(slurm, project, stop):
    append(project, "pyproject.toml", H100.replace('constraint = "h100"', 'partition = "closed"'))
    with subprocess.Popen(
        [sys.executable, "-m", "kernelgate", "nightly", "--slurm"],
        cwd=project.root,
        env=bare_environment(),
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),  # the tests may run under nohup
    ) as night:
        while night.poll() is None and len(queue("--states=PENDING", "--format=%i")) < 2:
            time.sleep(0.1)
        night.send_signal(stop)
    assert (night.returncode, queue("--states=PENDING")) == (128 + stop, [])
    assert project.report()["status"] == "could not judge"
