"""`init`: the settings, a starting case and the workflows, in a repository that lacks them."""

import json
import tomllib
from argparse import Namespace
from importlib.metadata import distributions
from pathlib import Path

from kernelgate.console import print_line
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status
from kernelgate.project import PACKAGE, project_root
from kernelgate.records.files import naming_damage, write_atomically
from kernelgate.records.git import repository_of
from kernelgate.settings import read_settings

_TEMPLATES = PACKAGE / "templates"
_CASES = "kernelgate_cases.py"
_REQUIREMENTS = ".github/kernelgate-requirements.txt"


def init(options: Namespace) -> Status:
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
        _name_the_cases(root / "pyproject.toml")
    print_line('Next: commit, then `kernelgate bench` and `kernelgate accept --reason "First"`.')
    return Status.PASSED


def _name_the_cases(path: Path) -> None:
    """By appending, so that no byte of the user's file changes."""
    table = f'[tool.kernelgate]\ncases = "{_CASES}"\n'
    with naming_damage(path):
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        addition = "\n" * bool(text) + "\n" * (text[-1:] not in "\n") + table
        try:
            tomllib.loads(text + addition)
        except tomllib.TOMLDecodeError:  # it has the table already
            print_line(f'Add cases = "{_CASES}" to [tool.kernelgate] in {path.name}.', "yellow")
            return
        with path.open("a", encoding="utf-8") as file:
            file.write(addition)
    print_line(f"Added [tool.kernelgate] to {path.name}")


def _requirements(root: Path, origin: str) -> str:
    settings = root / "pyproject.toml"
    content = tomllib.loads(settings.read_text(encoding="utf-8-sig")) if settings.exists() else {}
    is_package = (root / "setup.py").exists() or {"project", "build-system"} & content.keys()
    lines = [
        "# What the workflows install, as pip's requirements.",
        f"kernelgate @ {origin}" if origin else "# kernelgate @ git+URL@COMMIT",
        *["--editable ."] * bool(is_package),
    ]
    return "\n".join(lines) + "\n"


def _origin_of_kernelgate() -> str:
    """Empty unless pip took it from a repository that another machine can reach."""
    for installed in distributions(name="kernelgate"):
        record = json.loads(installed.read_text("direct_url.json") or "{}")
        if "vcs_info" in record and not record["url"].startswith("file:"):
            return "{vcs}+{url}@{commit_id}".format(url=record["url"], **record["vcs_info"])
    return ""
