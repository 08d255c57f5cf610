"""`kernelgate comment`, against a stand-in for GitHub's API on this machine."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from kernelgate.cli import main
from kernelgate.commands import github as github_calls
from kernelgate.gate.accept import as_baseline
from kernelgate.gate.verdicts import judge
from kernelgate.report.comment import MARK
from kernelgate.report.json_report import json_report
from kernelgate.report.links import site_link
from kernelgate.report.model import Report
from tests.github_api import github_api, workflow_run_event
from tests.support import AWKWARD_TEXT, H100, INTERPRETER, result, run

SHA = "abc1234".ljust(40, "0")
SITE = "https://example.com/site/"


@pytest.fixture
def github(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(f'[tool.kernelgate]\nsite_url = "{SITE}"')
    with github_api(SHA) as server:
        for name, value in (server.variables | {"GITHUB_EVENT_PATH": "event"}).items():
            monkeypatch.setenv(name, value)
        server.waits = []
        clock = SimpleNamespace(sleep=server.waits.append, time=lambda: 1000)
        monkeypatch.setattr(github_calls, "time", clock)
        yield server


def report(*cases, device=H100):
    before = run(*(result(case.id) for case in cases), device=device)
    return json_report(Report("gate", [judge(run(*cases, device=device), as_baseline(before))]))


def post(*reports, conclusion="success"):
    Path("event").write_text(workflow_run_event(SHA, conclusion))
    for number, text in enumerate(reports):
        Path(f"reports/{number}").mkdir(parents=True, exist_ok=True)
        Path(f"reports/{number}/report.json").write_text(text)
    return main(["comment", "reports"])


def test_one_comment_gives_the_counts_then_what_changed_and_links_to_the_site(github):
    on_gpu = report(result("same"), result("faster", us=18.0), result("slower", us=22.0))
    assert post(report(result(), device=INTERPRETER), on_gpu, conclusion="failure") == 0
    (comment,) = github.comments
    _, title, _, without_gpu, counts, _, _, _, slower, faster = comment["body"].splitlines()
    assert title == "## kernelgate: failed at abc1234"
    assert "1 pass; time was not judged" in without_gpu
    assert counts.endswith(f"1 pass, 1 faster, 1 slower · [history]({SITE}{site_link(H100)})")
    assert slower.startswith(f"- **slower** [`slower`]({SITE}{site_link(H100, 'slower')})")
    assert ("+10.0%" in slower, faster.startswith("- **faster**")) == (True, True)


def test_it_is_edited_in_place_even_on_the_third_page_and_a_persons_copy_is_not(github):
    github.comments += [
        {"id": n, "user": {"id": 2, "type": "User"}, "body": MARK} for n in range(250)
    ]
    assert (post(report(result(us=22.0))), post(report(result()))) == (0, 0)
    *theirs, ours = github.comments
    assert (len(theirs), {one["body"] for one in theirs}) == (250, {MARK})
    assert "kernelgate: passed" in ours["body"]


def test_too_much_is_cut_with_the_failures_kept(github):
    faster = [result(f"faster {number}", us=18.0) for number in range(900)]
    assert post(report(*faster, result("slower", us=22.0))) == 0
    body = github.comments[0]["body"]
    assert ("[`slower`]" in body, body.endswith("summaries have the rest.\n")) == (True, True)


def test_a_reports_text_stays_text(github):
    text = f"@everybody\n# {AWKWARD_TEXT}"
    assert post(report(result(text, outcome="crashed", message=text))) == 0
    assert github.comments[0]["body"].count(f"`` @everybody # {AWKWARD_TEXT} ``") == 2


@pytest.mark.parametrize(
    ("reports", "conclusion"),
    [
        ([], "success"),
        ([report(result())], "failure"),
        ([report(result()), report(result()).replace('"pass"', '"[fine](x)"')], "success"),
    ],
    ids=["no report", "a job died", "a forged verdict"],
)
def test_a_job_without_a_report_is_no_pass(github, reports, conclusion):
    assert post(*reports, conclusion=conclusion) == 0
    assert "kernelgate: could not judge" in github.comments[0]["body"]


def test_the_result_of_an_earlier_push_is_not_posted(github):
    github.head = "f" * 40
    assert (post(report(result())), github.comments) == (0, [])


def test_errors_name_their_cause_and_never_the_token(github, monkeypatch, capsys):
    github.failures["GET"] = [(502, {}, "Server Error")] * 6
    assert (post(), "with 502" in capsys.readouterr().err) == (2, True)
    assert github.waits == [1, 2, 4, 8, 16]
    monkeypatch.setenv("GITHUB_TOKEN", "expired")
    assert post() == 2
    said = capsys.readouterr().err
    assert ("pull-requests: write" in said, "expired" in said) == (True, False)
    monkeypatch.delenv("GITHUB_TOKEN")
    assert (post(), "GITHUB_TOKEN is not set" in capsys.readouterr().err) == (2, True)


USED_UP = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1600"}


@pytest.mark.parametrize(
    ("failure", "waits"),
    [
        ((502, {}, "Server Error"), [1, 2]),
        ((403, {"Retry-After": "7"}, "You have exceeded a secondary rate limit"), [7, 7]),
        ((403, {}, "You have exceeded a secondary rate limit"), [60, 120]),
        ((429, USED_UP, "API rate limit exceeded"), [601, 601]),
    ],
)
def test_it_waits_as_github_asks_and_then_replaces_the_pass(github, failure, waits):
    post(report(result()))
    github.failures["PATCH"] = [failure] * 2
    assert (post(report(result(us=22.0))), github.waits) == (0, waits)
    assert "kernelgate: failed" in github.comments[0]["body"]


def test_a_comment_that_was_posted_despite_an_error_is_not_posted_twice(github):
    github.failures["POST"] = [(502, {}, "Server Error")]
    assert (post(report(result())), len(github.comments)) == (0, 1)


def test_a_persons_token_replaces_its_own_comments_and_the_bots(github):
    post(report(result()))
    github.user = {"id": 5, "type": "User"}
    github.comments += [
        {"id": number, "user": {"id": user, "type": "User"}, "body": MARK}
        for number, user in ((1, 5), (2, 6))
    ]
    assert post(report(result(us=22.0))) == 0
    assert ["kernelgate: failed" in one["body"] for one in github.comments] == [True, True, False]


@pytest.mark.parametrize("trouble", ["reports", "settings", "text"])
def test_no_trouble_of_its_own_leaves_an_earlier_pass(github, trouble):
    post(report(result()))
    if trouble == "settings":
        Path("pyproject.toml").write_text("[")
    github.failures["PATCH"] = [(422, {}, "Validation Failed")] * (trouble == "text")
    assert (
        post(*[report(result())] * (301 if trouble == "reports" else 1), conclusion="failure") == 0
    )
    assert "kernelgate: could not judge" in github.comments[0]["body"]
