"""The lint rule that keeps patches of other libraries in `internals.py`."""

import runpy

import pytest

from tests.support import ROOT

patches_in = runpy.run_path(str(ROOT / ".ci/check_patches.py"))["patches_in"]


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("import triton\ntriton.JITFunction.run = None", [2]),
        ("from torch import Tensor\nsetattr(Tensor, 'to', None)", [2]),
        ("from unittest.mock import patch\npatch.object(a, 'b')", [2]),
        ("from unittest.mock import patch\npatch.dict(os.environ)", []),
        ("import triton\nself.kernel = triton.jit(f)", []),
    ],
)
def test_patches_are_found(source, lines):
    assert list(patches_in(source)) == lines
