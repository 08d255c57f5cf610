"""Jobs that share a checkout, and runs that several jobs made."""

from datetime import timedelta

import pytest

from kernelgate.errors import CannotJudge
from kernelgate.gate.accept import accept
from kernelgate.gate.verdicts import judge
from kernelgate.records.latest import bench_in_progress, latest_local_run
from kernelgate.records.shards import join_shards
from kernelgate.records.store import Store
from kernelgate.report.sentences import words
from tests.support import H100, H200, START, result, run


@pytest.fixture
def store_run(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    local = Store(tmp_path / ".kernelgate")
    return lambda device, hour: local.add_run(
        run(result(), device=device, measured_at=START + timedelta(hours=hour))
    )


def test_a_slurm_job_means_its_own_run(store_run, monkeypatch):
    paths = {}
    for job, device in (("1", H100), ("2", H200)):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        with bench_in_progress() as stored:
            stored.append(paths.setdefault(job, store_run(device, int(job))))
    for job, path in (paths | {"3": paths["2"]}).items():
        monkeypatch.setenv("SLURM_JOB_ID", job)
        assert latest_local_run() == path


def test_a_job_whose_bench_failed_does_not_get_anothers_run(store_run, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    with pytest.raises(ZeroDivisionError), bench_in_progress():
        _ = 1 / 0
    monkeypatch.setenv("SLURM_JOB_ID", "2")
    with bench_in_progress() as stored:
        stored.append(store_run(H200, 2))
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    with pytest.raises(CannotJudge, match="stored no run"):
        latest_local_run()


def test_after_two_benches_at_once_the_run_must_be_named(store_run):
    with bench_in_progress() as first:
        with bench_in_progress() as second:
            second.append(store_run(H200, 2))
        first.append(store_run(H100, 1))
    with pytest.raises(CannotJudge, match="name the run that you mean"):
        latest_local_run()
    with bench_in_progress() as alone:
        alone.append(store_run(H100, 3))
    assert latest_local_run() == alone[0]


def test_a_lost_shards_cases_are_unjudged_and_stay_in_the_baseline():
    baseline = accept(run(*map(result, "abc")), None, "First").baseline
    shards = {0: run(result("a", us=18.0)), 2: run(result("c"), versions={"triton": "3.7.0"})}
    joined = join_shards("abc", 3, shards, {1: "its job died"})
    assert [(case.verdict, words(*case.reasons)) for case in judge(joined, baseline).cases[1:]] == [
        ("not comparable", "not measured: its job died"),
        ("not comparable", "not measured: its job differed from the first in: versions"),
    ]
    for patterns in ([], ["*"]):
        cases = accept(joined, baseline, "Faster", patterns).baseline.cases
        assert [(case.id, case.time.median_us) for case in cases] == [
            ("a", 18),
            ("b", 20),
            ("c", 20),
        ]


def test_each_case_is_held_against_the_card_that_measured_it():
    def night(us, *cards):
        cases = [result(name, us=us, work_digest="same") for name in "ab"]
        shards = {n: run(cases[n], card_id=card) for n, card in enumerate(cards)}
        return join_shards("ab", 2, shards, {})

    baseline = accept(night(20.0, "one", "two"), None, "First").baseline
    verdicts = [case.verdict for case in judge(night(20.8, "three", "two"), baseline).cases]
    assert verdicts == ["pass", "slower"]
