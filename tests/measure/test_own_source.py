"""What counts as a change to a kernel's own source."""

import functools
import importlib
import sys

import pytest
import torch

from kernelgate import kernels
from kernelgate.measure.identity.own_source import own_source_digest, walk_from

FILES = {
    "mine/__init__.py": "",
    "mine/ops.py": """
from . import sizes
from .helpers import double, SHIFT
TUNED = 4
UNNAMED_SETTING = 1
OF_THE_OTHER = 7
TABLE = {}

def register(function):
    TABLE[function.__name__] = function

@register
def registered(x):
    return x + 11

class Scaler:
    def __call__(self, x):
        return x * 12

def kernel(x):
    '''Doubles.'''
    from .late import lazily
    return Scaler()(double(x)) * TUNED + SHIFT + sizes.BLOCK + lazily() + TABLE["registered"](x)

def other(x):
    return x * OF_THE_OTHER + 8
""",
    "mine/helpers.py": """
SHIFT = 5
def double(x):
    return x * 2
def triple(x):
    return x * 3
""",
    "mine/sizes.py": "BLOCK = 64\nELSE = 9\n",
    "mine/late.py": "def lazily():\n    return 6\n",
}


@pytest.fixture
def digest_of(tmp_path_factory, monkeypatch):
    def digest(files):
        folder = tmp_path_factory.mktemp("source")
        (folder / "mine").mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
        monkeypatch.syspath_prepend(folder)
        kernel = importlib.import_module("mine.ops").kernel
        kernel(1)
        found = own_source_digest(functools.partial(kernel, x=1))
        for name in [name for name in sys.modules if name.partition(".")[0] == "mine"]:
            del sys.modules[name]
        return found

    return digest


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("* TUNED", "/ TUNED", True),
        ("TUNED = 4", "TUNED = 8", True),
        ("SETTING = 1", "SETTING = 0", True),
        ("x * 2", "x + x", True),
        ("SHIFT = 5", "SHIFT = 5.0", True),
        ("BLOCK = 64", "BLOCK = 32", True),
        ("return 6", "return 7", True),
        ("x + 11", "x - 11", True),
        ("x * 12", "x * 13", True),
        ("Doubles.", "Other words.", False),
        ("x * 2", "(x  *  2)  # why", False),
        ("OTHER = 7", "OTHER = 0", False),
        ("+ 8", "+ 9", False),
        ("x * 3", "x * 4", False),
        ("ELSE = 9", "ELSE = 0", False),
    ],
)
def test_only_what_the_kernel_reaches_counts(digest_of, old, new, counts):
    edited = {name: text.replace(old, new) for name, text in FILES.items()}
    assert edited != FILES
    assert (digest_of(edited) != digest_of(FILES)) == counts


def test_a_move_to_another_file_does_not_count(digest_of):
    moved = {n.replace("helpers", "tools"): t.replace("helpers", "tools") for n, t in FILES.items()}
    assert digest_of(moved) == digest_of(FILES) != ""


def test_a_built_in_kernel_has_its_device_code_and_neither_its_neighbour_nor_the_launcher():
    walk = walk_from(kernels.decode_attention)
    names = {getattr(node, "name", "") for node in walk.nodes}
    assert names >= {"decode_attention", "attention_kernel", "row_start", "schedule_for"}
    assert names.isdisjoint({"fmha_multihead_decode_raw", "launch", "replayed", "rotate"})


def test_pytorch_has_none():
    assert own_source_digest(torch.neg) == own_source_digest(torch.nn.functional.silu) == ""
