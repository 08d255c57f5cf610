import shlex

import pytest

from kernelgate.cli import parse
from kernelgate.records.git import describe_commit, web_address_of
from kernelgate.records.schema import Package, SourceFile
from tests.dashboard.support import choose, html_of, night, show, texts
from tests.support import commit_everything, git, launch, result


def entries(**query):
    return html_of(show("changes", **query)).find("entry")


def tuned(name="norm", version="a", **changes):
    return result(name, work_digest=version, source_digest=version, **changes)


def steps(entry):
    return [one.text for one in entry.find("halves")[0].parts[0].find("li")]


def command(entry):
    return shlex.split(entry.find("pre")[0].text)[1:]


def test_cases_that_moved_together_are_one_entry_and_the_newest_comes_first(store):
    night(store, 1, tuned("a", us=30.0), tuned("b", us=30.0), tuned("c"))
    night(store, 2, tuned("a", "b"), tuned("b", "b", us=25.0), tuned("c"))
    night(store, 3, tuned("a", "b"), tuned("b", "b", us=25.0), tuned("c", "b", error=2e-3))
    assert list(map(steps, entries())) == [
        ["c rel. L2 error of out: 0.001 → 0.002 (+100.0%)"],
        ["a time: 30.00 → 20.00 µs (-33.3%)", "b time: 30.00 → 25.00 µs (-16.7%)"],
    ]


def test_memory_and_host_cost_have_steps(store):
    night(store, 1, tuned(peak_bytes=10**6, host_us=40.0))
    night(store, 2, tuned(version="b", peak_bytes=2 * 10**6, host_us=10.0))
    (entry,) = entries()
    assert entry.find("h3")[0].text.startswith("1 with more peak memory, 1 with less host cost")


def test_one_busy_night_is_no_step_in_host_cost(store):
    for number, host_us in enumerate([20.0, 20.0, 60.0, 20.0, 20.0], start=1):
        night(store, number, tuned(host_us=host_us))
    assert "No case has a step" in texts(show("changes").info)


def test_a_package_is_named_with_its_versions_and_leads_to_its_releases(store):
    for number, us in ((1, 20.0), (2, 30.0)):
        night(store, number, tuned(us=us, packages={"fastops": Package(f"{number}.0")}))
    (entry,) = entries()
    _, options = parse(command(entry))
    assert "Cause: fastops 1.0 → 2.0." in entry.text
    assert (options.packages, options.good, options.bad) == (["fastops"], "1.0", "2.0")


def test_a_step_of_the_card_is_put_down_to_the_card(store):
    for number, (card, us) in enumerate([("a", 20.0)] * 2 + [("b", 20.8)] * 2, start=1):
        night(store, number, tuned(us=us), card_id=card)
    (entry,) = entries()
    assert ("Cause: the card." in entry.text, command(entry)[0]) == (True, "compare")


@pytest.mark.parametrize(
    ("number", "us", "name"), [(2, 30.0, "explain"), (9, 30.0, "bisect"), (9, 10.0, "backfill")]
)
def test_the_command_suits_the_range_and_can_be_run(store, number, us, name):
    night(store, 1, tuned())
    night(store, number, tuned(version="b", us=us))
    (entry,) = entries()
    assert parse(command(entry))[1].name == name


def test_a_step_has_the_reason_that_accepted_it_and_not_a_later_ones(store):
    night(store, 1, tuned(), reason="First")
    night(store, 2, tuned(version="b", us=30.0))
    night(store, 3, tuned(version="c", us=40.0))
    night(store, 4, tuned(version="c", us=40.0), reason="Checks its bounds")
    reasons = [[one.text for one in entry.find("accepted")] for entry in entries()]
    assert reasons == [["Accepted: “Checks its bounds”"], []]


@pytest.mark.parametrize("has_definitions", [True, False])
def test_commits_that_touched_the_code_come_first_and_link_to_the_host(
    store, tmp_path, has_definitions
):
    commits = []
    for subject, file in (("Start", "norm.py"), ("Tune", "norm.py"), ("Explain", "notes.md")):
        (tmp_path / file).write_text(f"def _norm(x):  # {subject}\n")
        commit_everything(tmp_path, subject)
        commits.append(describe_commit(tmp_path, "HEAD"))
    git(tmp_path, "remote", "add", "origin", "git@example.com:team/kernels.git")
    for number, us in ((0, 30.0), (2, 20.0)):
        files = {"norm.py": SourceFile(f"_norm:{number}")} if has_definitions else {}
        case = tuned(version=str(number), us=us, source_files=files, launches=[launch()])
        night(store, number, case, commit=commits[number])
    (entry,) = entries()
    listed = entry.find("commits")[0].find("li")
    assert [one.text.split(" ", 1)[1] for one in listed] == [
        "Tune touches this code",
        "Explain no code",
    ]
    address = listed[0].find("a")[0].attributes["href"]
    assert address == f"https://example.com/team/kernels/commit/{commits[1].id}"


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("https://me:secret@github.com/a/b.git", "https://github.com/a/b/commit/"),
        ("ssh://git@git.example.com:2222/a/b/c", "https://git.example.com/a/b/c/commit/"),
        ("https://git.example.com:8443/a/b/", "https://git.example.com:8443/a/b/commit/"),
        ("git@bitbucket.org:a/b.git", "https://bitbucket.org/a/b/commits/"),
        ("/srv/git/b.git", ""),
        ("work:a/b.git", ""),
    ],
)
def test_the_repositorys_address_has_no_login(tmp_path, origin, expected):
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "remote", "add", "origin", origin)
    assert web_address_of(tmp_path) == expected


def test_older_entries_are_on_further_pages(store):
    for number in range(1, 29):
        cases = (tuned(f"c{x}", str(x < number), us=20.0 + 9 * (x < number)) for x in range(1, 28))
        night(store, number, *cases)
    app = show("changes")
    assert len(html_of(app).find("entry")) == 25
    assert len(html_of(choose(app, "Page", "2")).find("entry")) == 2


def test_a_search_leaves_only_the_steps_of_its_cases(store):
    night(store, 1, tuned("qk_norm"), tuned("rope"))
    night(store, 2, tuned("qk_norm", "b", us=30.0), tuned("rope", "b", us=40.0))
    assert list(map(steps, entries(search="QK norm"))) == [
        ["qk_norm time: 20.00 → 30.00 µs (+50.0%)"]
    ]


def test_a_step_from_before_the_first_baseline_was_not_accepted(store):
    night(store, 1, tuned(us=30.0))
    for number, reason in ((2, ""), (3, "First"), (4, "Again")):
        night(store, number, tuned(version="b"), reason=reason)
    assert [entry.find("accepted") for entry in entries()] == [[]]
