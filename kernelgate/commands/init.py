"""`init`: the settings, a starting case and the workflows, in a repository that lacks them."""

import json
import re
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
    has_cases = bool(read_settings(root).cases)  # also refuses settings that cannot be read
    files = {
        f".github/workflows/{path.name}": path.read_text(encoding="utf-8")
        for path in sorted((_TEMPLATES / "workflows").iterdir())
    }
    origin = _origin_of_kernelgate()
    files[_REQUIREMENTS] = _requirements(root, origin)
    found = survey(root)
    has_tests = bool(found.tests_path and (found.kernels or found.benchmark_files))
    if not (has_cases or has_tests):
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
        settings = _settings_for(found) if has_tests else {"cases": _CASES}
        lines = [f"{x} = {json.dumps(one, ensure_ascii=False)}" for x, one in settings.items()]
        append_table(root, "tool.kernelgate", "\n".join(lines))
    keep_installable(root)
    if has_tests and not has_cases:
        _say_what_is_gated(found)
    print_line('Next: commit, then `kernelgate bench` and `kernelgate accept --reason "First"`.')
    return Status.PASSED


def _settings_for(found: Survey) -> dict[str, object]:
    plain: dict[str, object] = {"plain_tests": True} if found.kernels else {}
    helpers = {"comparison_helpers": found.helpers} if found.kernels and found.helpers else {}
    return {"cases": found.tests_path, **plain, **helpers}


def _say_what_is_gated(found: Survey) -> None:
    print_line(
        f"Triton kernels: {found.kernels}. Test files in {found.tests_path}: {found.test_files}."
    )
    if found.kernels:
        print_line("Each test that launches a kernel will be gated, by its errors and its spills.")
    if found.kernels and found.helpers:
        print_line(f"Calls of {', '.join(found.helpers)} count as comparisons.")
    if found.benchmark_files:
        print_line(f"The benchmarks in {found.benchmark_files} of those files will be timed.")
    if found.scripts:
        print_line(f"Scripts that time kernels are not gated: {some_of(found.scripts)}.", "yellow")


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
