"""`streamlit run dashboard/app.py [-- --store DIR]`"""

import argparse
import gc
import sys
from pathlib import Path

# Imports and records leave many objects and few cycles. Looking for cycles as often as Python does
# slows the first page, and saves a running server no memory.
gc.set_threshold(100_000)

# Streamlit puts only this folder on the path, and a fresh clone is not installed.
_root = Path(__file__).resolve().parent.parent
if (_root / "kernelgate").is_dir() and str(_root) not in sys.path:
    sys.path.insert(0, str(_root))

from kernelgate.dashboard.shell import show_app  # noqa: E402

_parser = argparse.ArgumentParser(allow_abbrev=False)
_parser.add_argument("--store", type=Path)
show_app(_parser.parse_args().store)
