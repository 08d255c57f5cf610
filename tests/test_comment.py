"""`kernelgate comment`, against a stand-in for GitHub's API on this machine."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from kernelgate.cli import main
from kernelgate.gate.accept import as_baseline
from kernelgate.gate.verdicts import judge
from kernelgate.report.comment import MARK
from kernelgate.report.data import json_report
from kernelgate.report.links import site_link
from tests.support import AWKWARD_TEXT, H100, INTERPRETER, result, run

SHA = "abc1234".ljust(40, "0")
SITE = "https://example.com/site/"


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        url, github = urlsplit(self.path), self.server
        query = dict(parse_qsl(url.query))
        pulls = [{"number": 7, "head": {"sha": github.head}}] * (query.get("head") == "fork:a&b")
        items = {"/repos/us/ours/pulls": pulls, "/repos/us/ours/issues/7/comments": github.comments}
        size = min(int(query.get("per_page", 30)), 100)
        start = size * (int(query.get("page", 1)) - 1)
        self.answer(200, items[url.path][start : start + size])

    def do_POST(self):
        assert self.path == "/repos/us/ours/issues/7/comments"
        self.server.comments.append({"id": len(self.server.comments), "user": {"type": "Bot"}})
        self.store(self.server.comments[-1])

    def do_PATCH(self):
        self.store(
            self.server.comments[int(self.path.removeprefix("/repos/us/ours/issues/comments/"))]
        )

    def store(self, comment):
        comment |= json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(422 if len(comment["body"]) > 65_536 else 200, comment)

    def answer(self, code, content):
        if self.headers["Authorization"] != "Bearer secret":
            code, content = 401, {"message": "Bad credentials"}
        self.send_response(self.server.failure or code)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def github(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(f'[tool.kernelgate]\nsite_url = "{SITE}"')
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.comments, server.head, server.failure = [], SHA, 0
        variables = {
            "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}",
            "GITHUB_REPOSITORY": "us/ours",
            "GITHUB_TOKEN": "secret",
            "GITHUB_EVENT_PATH": "event",
            "no_proxy": "*",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def report(*cases, device=H100):
    before = run(*(result(case.id) for case in cases), device=device)
    return json_report(judge(run(*cases, device=device), as_baseline(before)))


def post(*reports, conclusion="success"):
    source = {
        "head_sha": SHA,
        "head_branch": "a&b",
        "head_repository": {"owner": {"login": "fork"}},
    }
    Path("event").write_text(json.dumps({"workflow_run": source | {"conclusion": conclusion}}))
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
    github.comments += [{"id": n, "user": {"type": "User"}, "body": MARK} for n in range(250)]
    assert (post(report(result(us=22.0))), post(report(result()))) == (0, 0)
    *theirs, ours = github.comments
    assert (len(theirs), {one["body"] for one in theirs}) == (250, {MARK})
    assert "kernelgate: passed" in ours["body"]


def test_too_much_is_cut_with_the_failures_kept(github):
    faster = [result(f"faster {number}", us=18.0) for number in range(900)]
    assert post(report(*faster, result("slower", us=22.0))) == 0
    body = github.comments[0]["body"]
    assert ("[`slower`]" in body, body.endswith("more, in the jobs' summaries.")) == (True, True)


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
    github.failure = 502
    assert (post(), "with 502" in capsys.readouterr().err) == (2, True)
    github.failure = 0
    monkeypatch.setenv("GITHUB_TOKEN", "expired")
    assert post() == 2
    said = capsys.readouterr().err
    assert ("pull-requests: write" in said, "expired" in said) == (True, False)
    monkeypatch.delenv("GITHUB_TOKEN")
    assert (post(), "GITHUB_TOKEN is not set" in capsys.readouterr().err) == (2, True)
