"""`compare`, `bisect` and `backfill`, on a simulated card."""

import json
import shutil

import pytest

from kernelgate.records import requests
from kernelgate.records.files import read_run
from kernelgate.records.messages import Entry, Measurement, Rig
from kernelgate.records.store import Store
from kernelgate.runner.measuring import measure_cases, with_middle_times
from tests.runner.project import CASE, LESS_PRECISE, Project
from tests.support import AWKWARD_TEXT, H100, ROOT, command, commit_everything, git, python, result


def test_compare_measures_the_commits_and_leaves_the_repository_alone(project, tmp_path):
    project.change(AWKWARD_TEXT, us=21.0)
    (project.root / "src/mine.py").write_text("raise SystemExit('work in progress')")
    git(project.root, "add", "src")
    before = project.contents()
    code, output = project.kernelgate("compare", "HEAD~1", "HEAD", f"--json={tmp_path}/r.json")
    (case,) = json.loads((tmp_path / "r.json").read_text())["cases"]
    assert (code, case["verdict"], case["changed"]) == (
        1,
        "slower",
        ["kernel source (MICROSECONDS in src/mine.py)"],
    ), output
    assert case["time_change"] == pytest.approx(0.05)
    assert AWKWARD_TEXT in output
    assert "uncommitted changes, which were not measured" in output
    assert project.contents() == before
    assert project.kernelgate("gate")[0] == 0  # still the work tree's own latest run


def test_compare_with_a_keyword_still_misses_a_renamed_case(project):
    cases = project.root / "cases.py"
    cases.write_text(cases.read_text().replace("[4096]", "[renamed]"))
    project.commit("Rename")
    code, output = project.kernelgate("compare", "HEAD~1", "HEAD", "-k", "scale")
    assert (code, "1 missing, 1 new" in output) == (1, True), output


def test_code_that_leaks_in_from_the_work_tree_is_refused(project):
    cases = project.root / "cases.py"
    leak = f"import sys; sys.path.insert(0, {str(project.root / 'src')!r})"
    cases.write_text(leak + cases.read_text())
    project.commit("Name the work tree")
    code, output = project.kernelgate("compare", "HEAD", "HEAD")
    assert (code, "mine was imported from the work tree" in output) == (2, True), output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compare", "HEAD", "absent"], "'absent' names no commit"),
        (["compare", "--", "--all", "HEAD"], "'--all' names no commit"),
        (["backfill", "HEAD..HEAD"], "has 0"),
        (["backfill", "--", "--all"], "bad revision"),
        (["bisect", "scale"], "Give the case's whole id"),
        (["bisect", "scale", "--good=HEAD~1"], "has no case with the id 'scale'"),
        (["bisect", CASE, "--good=HEAD", "--bad=HEAD~1"], "is not an ancestor"),
    ],
    ids=" ".join,
)
def test_bad_requests_are_refused_with_the_cause(accepted, arguments, cause):
    code, output = accepted.kernelgate(*arguments)
    assert (code, cause in output) == (2, True), output


def test_outside_a_repository_there_are_no_other_commits(project):
    shutil.rmtree(project.root / ".git")
    code, output = project.kernelgate("compare", "A", "B")
    assert (code, "in no git repository" in output) == (2, True), output


def test_bisect_finds_a_slowdown_on_a_merged_branch(project):
    git(project.root, "checkout", "--quiet", "-b", "side")
    project.change("Harmless", us=20.05)
    culprit = project.change("The culprit", us=20.7)
    project.change("Later", us=20.7)
    git(project.root, "checkout", "--quiet", "-")
    (project.root / "notes").write_text("")
    project.commit("Meanwhile")
    git(project.root, "merge", "--quiet", "--no-edit", "side")
    before = project.contents()
    code, output = project.kernelgate("bisect", CASE, "--good=HEAD~2")
    assert code == 1, output
    assert output.endswith(f"The first bad commit:\n{culprit} The culprit\n")
    assert project.contents() == before


def test_bisect_finds_lost_precision_and_names_what_it_could_not_judge(project):
    good = git(project.root, "rev-parse", "HEAD")
    broken = project.change("Broken", body="1 / 0")
    culprit = project.change("Mended, less precisely", body=LESS_PRECISE)
    code, output = project.kernelgate("bisect", CASE, "--good", good)
    assert (code, "precision drift" in output) == (1, True), output
    assert output.endswith(f"among:\n{culprit} Mended, less precisely\n{broken} Broken\n")


def test_a_crash_at_another_commit_shows_its_traceback(project):
    project.change("Broken", body="1 / 0")
    for arguments in (["compare", "HEAD~1", "HEAD"], ["backfill", "HEAD"]):
        code, output = project.kernelgate(*arguments)
        assert (code, "in scale\n    return 1 / 0" in output) == (1, True), output


def test_bisect_with_nothing_to_find_passes(accepted):
    code, output = accepted.kernelgate("bisect", CASE, "--good=HEAD~1")
    assert (code, "is no worse" in output) == (0, True), output


def test_backfill_measures_each_commit_once_and_goes_past_one_that_is_broken(project):
    first = project.change("Faster", us=19.0)
    project.change("Broken", body="(")
    last = project.change("Faster still", us=18.0)
    before = project.contents()
    code, output = project.kernelgate("backfill", "HEAD~3..HEAD", "--no-peers")
    assert (code, "Broken: not measured" in output) == (2, True), output
    runs = project.runs(".kernelgate/revisions")
    measured = [(run.commit.id, run.cases[0].file, run.cases[0].time.median_us) for run in runs]
    assert measured == [(first, "cases.py", 19), (last, "cases.py", 18)]
    assert project.contents() == before

    code, output = project.kernelgate("backfill", "HEAD", "--no-peers")
    assert (code, "already measured" in output) == (0, True), output
    assert project.kernelgate("backfill", "HEAD", "--no-peers", "--record")[0] == 0
    assert project.runs()[-1].commit.id == last


def test_the_built_in_kernels_come_from_the_commit_and_the_harness_from_the_work_tree(tmp_path):
    for name in ("kernelgate", "kernels", "refs"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    kernel, harness = (
        tmp_path / "kernels/qk_norm/functions.py",
        tmp_path / "kernelgate/measure/trial.py",
    )
    sound = {path: path.read_text() for path in (kernel, harness)}
    kernel.write_text(f"{sound[kernel]}\ndef qk_norm_forward(**arguments):\n    pass\n")
    harness.write_text("raise SystemExit('the old harness')")
    commit_everything(tmp_path)
    for path, text in sound.items():
        path.write_text(text)
    done = command("backfill", "HEAD", "-k", "forward and fp16", cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    (case,) = read_run(*Store(tmp_path / ".kernelgate/revisions").run_paths()).cases
    assert (case.outcome, case.file) == ("wrong", "kernelgate/suite/qk_norm.py")


def test_the_sides_take_turns_and_one_odd_time_does_not_count():
    order = []

    class Scripted:
        rig, seconds_compiling = Rig(H100, "", {}, ""), 0

        def __init__(self, name, times):
            self.name, self.times = name, iter(times)

        def measure(self, entry, request):
            order.append(self.name)
            return Measurement(result(us=next(self.times)))

        def found_caches_empty(self):
            return False

    entry = Entry("norm", ROOT, "", 0, (), True)
    sides = [(Scripted("A", [90, 20, 21]), entry), (Scripted("B", [22, 2, 23]), entry)]
    (first,) = measure_cases([sides], requests.RETRIAL, "")
    measured = with_middle_times(sides, first, set())
    times = [one.result.time.median_us for one in measured]
    assert ("".join(order), times) == ("ABBAAB", [21, 22])


@pytest.mark.gpu
@pytest.mark.alone
def test_on_a_gpu_a_night_confirms_a_slower_kernel_and_bisect_finds_it(tmp_path):
    project = Project(shutil.copytree(ROOT / "examples/own_kernel", tmp_path / "project"))
    source = project.root / "swiglu.py"

    def kernelgate(*arguments):
        done = python("-m", "kernelgate", *arguments, cwd=project.root)
        return done.returncode, done.stdout + done.stderr

    project.commit("Start")
    assert kernelgate("bench", "--no-peers")[0] == kernelgate("accept", "--reason=First")[0] == 0
    source.write_text("# A comment moves every line.\n" + source.read_text())
    project.commit("Comment")
    source.write_text(source.read_text().replace("1024", "128"))
    culprit = project.commit("Smaller blocks")

    code, output = kernelgate("nightly", "--no-peers")
    case = project.report()["cases"][1]
    assert (code, case["verdict"]) == (1, "slower"), output
    assert "in turn with the baseline's commit" in case["reason"]
    assert case["changed"][:2] == ["kernel source", "compiled code of swiglu_kernel"]
    code, output = kernelgate("bisect", case["id"])
    assert (code, f"first bad commit:\n{culprit}" in output) == (1, True), output
