"""`init`: the settings, a starting case and the workflows, in a repository that lacks them."""

import json
import re
import shlex
from importlib.metadata import distributions
from pathlib import Path

from kernelgate.commands.options import Options
from kernelgate.commands.packaging import keep_installable
from kernelgate.commands.project_file import append_table, read_project_file
from kernelgate.commands.survey import Survey, survey
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status
from kernelgate.project import PACKAGE, project_root
from kernelgate.records.files import write_atomically
from kernelgate.records.git import repository_of
from kernelgate.report.sentences import some_of
from kernelgate.settings import read_settings

_TEMPLATES = PACKAGE / "templates"
_CASES = "kernelgate_cases.py"
_REQUIREMENTS = ".github/kernelgate-requirements.txt"


def init(options: Options) -> Status:
    root = project_root()
    if repository_of(root) != root:
        raise CannotJudge(
            f"{root} is not the top of a git repository, which is where the workflows run"
        )
    has_cases = read_settings(root).names_cases  # also refuses settings that cannot be read
    files = {
        f".github/workflows/{path.name}": path.read_text(encoding="utf-8")
        for path in sorted((_TEMPLATES / "workflows").iterdir())
    }
    origin = _origin_of_kernelgate()
    files[_REQUIREMENTS] = _requirements(root, origin)
    found = survey(root)
    settings = _settings_for(found)
    if not (has_cases or settings):
        files[_CASES] = (_TEMPLATES / "starting_cases.txt").read_text(encoding="utf-8")
    for name, text in files.items():
        if (root / name).exists() or (root / name).is_symlink():
            print_line(f"Kept {name}")
            continue
        write_atomically(root / name, text)
        print_line(f"Wrote {name}")
        if name == _REQUIREMENTS and not origin:
            print_line(f"  Add a line to {name} that says where kernelgate comes from.", "yellow")
    if not has_cases:
        lines = [f"{x} = {_as_toml(one)}" for x, one in (settings or {"cases": _CASES}).items()]
        append_table(root, "tool.kernelgate", "\n".join(lines))
    keep_installable(root)
    if settings and not has_cases:
        _say_what_is_gated(found)
    print_line('Next: commit, then `kernelgate bench` and `kernelgate accept --reason "First"`.')
    return Status.PASSED


def _settings_for(found: Survey) -> dict[str, object]:
    settings = {
        "cases": found.has_tests_to_gate and found.tests_path,
        "plain_tests": found.has_plain_tests,
        "comparison_helpers": found.has_plain_tests and found.helpers,
        "scripts": list(map(shlex.quote, found.scripts)),
    }
    return {name: value for name, value in settings.items() if value}


def _as_toml(value: object) -> str:
    is_long = isinstance(value, list) and len(value) > 1
    return json.dumps(value, ensure_ascii=False, indent=4 if is_long else None)


def _say_what_is_gated(found: Survey) -> None:
    if found.has_tests_to_gate:
        where = f"Test files in {found.tests_path}: {found.test_files}"
        print_line(f"Triton kernels: {found.kernels}. {where}.")
    if found.has_plain_tests:
        print_line("Each test that launches a kernel will be gated: its errors, spills and time.")
    if found.has_plain_tests and found.helpers:
        print_line(f"Calls of {', '.join(found.helpers)} count as comparisons.")
    if found.benchmark_files:
        print_line(f"The benchmarks in {found.benchmark_files} of those files will be timed.")
    if found.scripts:
        print_line(
            f"On a GPU, these scripts will be run, and each call that they time will be gated: "
            f"{some_of(found.scripts)}. Add any arguments that they need under `scripts`."
        )
    if found.other_scripts:
        print_line(
            f"These time kernels too, but may do more, and are left out of `scripts`: "
            f"{some_of(found.other_scripts)}."
        )


def _requirements(root: Path, origin: str) -> str:
    content = read_project_file(root)
    is_package = (root / "setup.py").exists() or {"project", "build-system"} & content.keys()
    lines = [
        "# What the workflows install, as pip's requirements.",
        f"kernelgate @ {origin}" if origin else "# kernelgate @ git+URL@COMMIT",
        *(["--editable ."] if is_package else []),
    ]
    return "\n".join(lines) + "\n"


def _origin_of_kernelgate() -> str:
    """Give the git URL that pip installed from, if any. It uses https: a runner has no ssh key."""
    for installed in distributions(name="kernelgate"):
        record = json.loads(installed.read_text("direct_url.json") or "{}")
        if "vcs_info" in record and not record["url"].startswith("file:"):
            url = re.sub(r"^ssh://([^/@]*@)?([^/:]+)(:\d+)?", r"https://\2", record["url"])
            return "{vcs}+{url}@{commit_id}".format(url=url, **record["vcs_info"])
    return ""
