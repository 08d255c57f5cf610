"""mypy cannot follow setuptools' package-dir, so it checks a copy laid out as installed."""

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
    settings = [f"--config-file={ROOT / 'pyproject.toml'}", f"--cache-dir={ROOT / '.mypy_cache'}"]
    scripts = [ROOT / "noxfile.py", *ROOT.glob(".ci/*.py"), *ROOT.glob("examples/*.py")]
    sources = [
        "kernelgate",
        *(shutil.copy(script, folder) for script in scripts),
    ]
    sys.exit(subprocess.call([sys.executable, "-m", "mypy", *settings, *sources], cwd=folder))
