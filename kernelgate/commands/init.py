"""`init`: the settings, a starting case and the workflows, in a repository that lacks them."""

import json
import re
from importlib.metadata import distributions
from pathlib import Path

from kernelgate.commands.options import Options
from kernelgate.commands.packaging import keep_installable
from kernelgate.commands.project_file import append_table, read_project_file
from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status
from kernelgate.project import PACKAGE, project_root
from kernelgate.records.files import write_atomically
from kernelgate.records.git import repository_of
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
    if not has_cases:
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
        append_table(root, "tool.kernelgate", f'cases = "{_CASES}"')
    keep_installable(root)
    print_line('Next: commit, then `kernelgate bench` and `kernelgate accept --reason "First"`.')
    return Status.PASSED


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
