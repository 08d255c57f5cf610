"""A project whose kernel comes from a package, which gets less precise in 3 and slower in 5."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.runner.project import CASE, EXACT, KERNEL, LESS_PRECISE, Project
from tests.runner.wheels import Wheels
from tests.support import bare_environment, git


@dataclass
class Upgrading:
    project: Project
    wheels: Wheels
    top: Path

    def kernelgate(self, *arguments, installed, **variables):
        site = self.wheels.unpack("fastops", installed, self.top / f"{installed}/site-packages")
        path = f"{site}:{self.project.root / 'src'}:{bare_environment()['PYTHONPATH']}"
        variables = self.wheels.variables | {"PYTHONPATH": path} | variables
        return self.project.kernelgate(*arguments, **variables)

    def judged(self, *arguments, **options):
        report = self.top / "report.json"
        code, output = self.kernelgate(*arguments, f"--json={report}", **options)
        (case,) = json.loads(report.read_text())["cases"] or [output]
        return code, case

    def accept(self, installed):
        self.kernelgate("bench", "--no-peers", installed=installed)
        assert self.kernelgate("accept", "--reason=First", installed=installed)[0] == 0
        self.project.commit("Baseline")

    def pin(self, version):
        (self.project.root / "requirements.txt").write_text(f"fastops=={version}\n")
        return self.project.commit(f"Pin {version}")


@pytest.fixture
def upgrading(tmp_path):
    wheels = Wheels(tmp_path / "wheels")
    for version in range(1, 7):
        body = LESS_PRECISE if version in (3, 4) else EXACT
        source = KERNEL.format(us=20.8 if version >= 5 else 20.0, body=body)
        wheels.add("fastops", str(version), source + f"WORK = 'of {version}'\n" * (version < 6))
    project = Project.create(tmp_path / "project")
    (project.root / "src/mine.py").write_text("from fastops import scale\n")
    project.commit("Use fastops")
    return Upgrading(project, wheels, tmp_path)


def test_a_verdict_names_the_package_and_its_changed_definition(upgrading):
    upgrading.accept(installed=1)
    code, case = upgrading.judged("bench", "--no-peers", installed=3)
    assert (code, case["verdict"]) == (1, "precision drift")
    assert case["changed"][:2] == ["fastops 1 → 3", "kernel source (WORK, scale in fastops.py)"]


def test_the_history_puts_a_step_down_to_the_package(upgrading):
    for installed in (1, 3):
        upgrading.kernelgate("bench", "--no-peers", "--record", installed=installed)
    upgrading.kernelgate("changes", f"--json={upgrading.top / 'changes.json'}", installed=3)
    (step,) = json.loads((upgrading.top / "changes.json").read_text())["changes"]
    assert (step["cause"], step["changed"][0]) == ("package", "fastops 1 → 3")


def test_compare_gives_each_side_its_own_release(upgrading):
    sides = "--with-a=fastops==2", f"--with-b={upgrading.wheels.path('fastops', '5')}"
    code, case = upgrading.judged("compare", "HEAD", "HEAD", *sides, installed=1)
    assert (code, case["verdict"], case["changed"][0]) == (1, "slower", "fastops 2 → 5")


def test_an_install_that_fails_is_no_verdict(upgrading):
    code, output = upgrading.kernelgate(
        "compare", "HEAD", "HEAD", "--with-b=fastops==9", installed=1
    )
    assert code == 2
    assert "cannot install fastops==9" in output


def test_a_side_that_imports_the_users_copy_is_refused(upgrading):
    # Python prefers any folder's fastops.py to a folder of that name without an __init__.py.
    upgrading.wheels.add("fastops", "7", file="fastops/kernels.py")
    code, output = upgrading.kernelgate(
        "compare", "HEAD", "HEAD", "--with-b=fastops==7", installed=1
    )
    assert code == 2
    assert "and not from fastops 7" in output


def test_bisect_finds_the_first_bad_release(upgrading):
    search = "--package=fastops", "--good=1", "--bad=4"
    code, output = upgrading.kernelgate("bisect", CASE, *search, installed=6)
    assert (code, output.splitlines()[-2:]) == (1, ["The first bad release:", "fastops 3"])


def test_bisect_goes_on_to_a_package_if_no_commit_is_worse(upgrading):
    upgrading.accept(installed=1)
    code, output = upgrading.kernelgate("bisect", CASE, installed=4)
    assert (code, output.splitlines()[-1]) == (1, "fastops 3")


def test_check_runs_each_side_with_its_own_pins(upgrading):
    git(upgrading.project.root, "branch", "base", upgrading.pin(2))
    upgrading.pin(3)
    code, case = upgrading.judged("check", "base", installed=1)
    assert (code, case["verdict"], case["changed"][0]) == (1, "precision drift", "fastops 2 → 3")


def test_bisect_finds_the_commit_that_moved_a_pin(upgrading):
    good, _, culprit, _ = map(upgrading.pin, (1, 2, 3, 4))
    code, output = upgrading.kernelgate("bisect", CASE, f"--good={good}", installed=4)
    assert (code, output.splitlines()[-1]) == (1, f"{culprit} Pin 3")


@pytest.mark.parametrize(
    ("installed", "card_factor", "verdict", "cause"),
    [(5, "1", "slower", "the cause is fastops 1 → 5"), (2, "1.04", "pass", "is the card's")],
)
def test_a_retrial_tells_the_package_from_the_card(
    upgrading, installed, card_factor, verdict, cause
):
    upgrading.accept(installed=1)
    on_another_card = {"CARD": "second", "CARD_FACTOR": card_factor}
    _, case = upgrading.judged("bench", "--no-peers", installed=installed, **on_another_card)
    assert (case["verdict"], case["reason"].endswith(cause)) == (verdict, True)


def test_explain_takes_the_baselines_release_and_starts_with_the_source(upgrading):
    upgrading.accept(installed=1)
    _, output = upgrading.kernelgate("explain", CASE, installed=3)
    assert output.index(f"+    return {LESS_PRECISE}") < output.index("precision drift")
