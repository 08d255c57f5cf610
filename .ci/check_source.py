"""Run import-linter and mypy on a copy laid out as installed. Neither follows `package-dir`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

with tempfile.TemporaryDirectory() as folder:
    shutil.copytree(ROOT / "kernelgate", Path(folder, "kernelgate"))
    for part in ("kernels", "refs", "dashboard"):
        shutil.copytree(ROOT / part, Path(folder, "kernelgate", part))
    shutil.copy(ROOT / "pyproject.toml", folder)
    settings = [f"--cache-dir={ROOT / '.mypy_cache'}"]
    scripts = [ROOT / "noxfile.py", *ROOT.glob(".ci/*.py"), *ROOT.glob("examples/*.py")]
    sources = [
        "kernelgate",
        *(shutil.copy(script, folder) for script in scripts),
    ]
    layers = "from importlinter.cli import lint_imports_command as lint; lint()"
    commands = [
        ["-c", layers, "--no-cache", "--no-logo"],
        ["-m", "mypy", *settings, *sources],
    ]
    sys.exit(max(subprocess.call([sys.executable, *command], cwd=folder) for command in commands))
