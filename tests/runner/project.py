"""A user's repository, with its package under src/ as an editable install would have it."""

import json
from dataclasses import dataclass
from pathlib import Path

from kernelgate.records.files import read_run
from kernelgate.records.store import Store
from tests.support import bare_environment, command, commit_everything, git

CASE = "scale [4096]"
KERNEL = """
MICROSECONDS = {us}

def scale(x):
    return {body}
"""
EXACT = "(x.float() * 1.1).to(x.dtype)"
LESS_PRECISE = "x * x.new_tensor([1.1])"  # rounds the factor too
CASES = f"""
import torch
import tests.runner.simulated_card
from kernelgate.measure import Case, Tolerance
from mine import scale

CASES = [
    Case(
        id={CASE!r},
        arguments=lambda make: {{"x": make.normal((4096,), torch.bfloat16)}},
        kernel=scale,
        reference=lambda x: x * 1.1,
        outputs={{"y": Tolerance(rtol=1e-2, atol=1e-3)}},
        bytes_moved=4 * 4096,
    )
]
"""


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def create(cls, root):
        (root / "src").mkdir(parents=True)
        (root / "pyproject.toml").write_text('[tool.kernelgate]\ncases = "cases.py"\n')
        (root / "cases.py").write_text(CASES)
        made = cls(root)
        made.change("Start")
        return made

    def change(self, subject, us=20.0, body=EXACT):
        (self.root / "src/mine.py").write_text(KERNEL.format(us=us, body=body) + f"# {subject}\n")
        return self.commit(subject)

    def commit(self, subject):
        commit_everything(self.root, subject)
        return git(self.root, "rev-parse", "HEAD")

    def kernelgate(self, *arguments, **variables):
        return self.run("kernelgate", *arguments, **variables)

    def run(self, module, *arguments, **variables):
        path = f"{self.root / 'src'}:{bare_environment()['PYTHONPATH']}"
        done = command(*arguments, cwd=self.root, module=module, **{"PYTHONPATH": path} | variables)
        return done.returncode, done.stderr + done.stdout

    def runs(self, folder="baselines"):
        return [read_run(path) for path in Store(self.root / folder).run_paths()]

    def report(self, name="report.json"):
        text = (self.root / ".kernelgate/reports" / name).read_text()
        return json.loads(text) if name.endswith(".json") else text

    def contents(self):
        """Of the work tree and of git's own folder."""
        files = [path for path in self.root.rglob("*") if path.is_file()]
        return {path: path.read_bytes() for path in files if ".kernelgate" not in path.parts}
