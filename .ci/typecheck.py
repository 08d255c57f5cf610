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
    sources = [
        "kernelgate",
        shutil.copy(ROOT / "noxfile.py", folder),
        shutil.copy(__file__, folder),
    ]
    sys.exit(subprocess.call([sys.executable, "-m", "mypy", *settings, *sources], cwd=folder))
