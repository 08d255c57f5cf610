"""`repro`: writing a script that calls one case's kernel and reference."""

import itertools
import re
import shlex
from string import Template

from kernelgate.commands.context import build_work_tree, cases_path, project_settings
from kernelgate.commands.options import Options
from kernelgate.console import print_line, printable
from kernelgate.errors import CannotJudge
from kernelgate.gate.judgement import Status
from kernelgate.project import PACKAGE
from kernelgate.records.files import write_atomically
from kernelgate.records.git import commit_of
from kernelgate.records.scripts import script_of
from kernelgate.records.store import prepare_local_folder
from kernelgate.runner.worker.process import Worker

_MOST_NAME_CHARACTERS = 100


def repro(options: Options) -> Status:
    if script := script_of(options.case):
        raise CannotJudge(f"this case has a script already: python {script}")
    path = cases_path(options)
    build_work_tree()
    with Worker(project_settings().case_timeout_s) as worker:
        if not (named := [one for one in worker.list_cases(path) if one.id == options.case]):
            raise CannotJudge(f"there is no case with the id {options.case!r}. Give its whole id.")
        if named[0].is_plain_test:
            raise CannotJudge(f"a plain test is its own script: pytest {shlex.quote(options.case)}")
        rig, packages = worker.rig, worker.packages_named_by(named[0])
    commit = commit_of(path)
    circumstances = [
        f"Written for {rig.device.label}"
        + (f" at commit {commit.label}, with:" if commit else ":"),
        *(f"  {name} {version}" for name, version in (rig.versions | packages).items()),
    ]
    text = Template((PACKAGE / "templates/repro.txt").read_text("utf-8")).substitute(
        circumstances="\n".join(f"# {printable(line)}" for line in circumstances),
        file=repr(named[0].file),
        case_id=repr(options.case),
    )
    stem = re.sub(r"\W+", "_", options.case, flags=re.ASCII)[-_MOST_NAME_CHARACTERS:]
    # An earlier script may hold the user's edits.
    for number in itertools.count(1):
        file = prepare_local_folder() / f"repro_{stem}{f'_{number}' if number > 1 else ''}.py"
        if not file.exists() or file.read_bytes() == text.encode():
            break
    write_atomically(file, text)
    print_line(f"Wrote {file}")
    return Status.PASSED
