"""A prefetch changes no result, so its addresses are checked themselves."""

import pytest
import torch

from kernelgate.kernels.common import prefetch
from kernelgate.kernels.qk_norm import forward_launch
from kernelgate.kernels.runtime.hardware import INTERPRETED
from kernelgate.suite.qk_norm import Shape, forward_case
from tests.kernels.support import arguments_of

pytestmark = pytest.mark.skipif(not INTERPRETED, reason="only the interpreter shows addresses")


def test_heads_of_72_prefetch_the_later_rows_and_nothing_else(monkeypatch):
    addresses, tokens_ahead, token_bytes = set(), 5, (3 + 2) * 72 * 2
    monkeypatch.setattr(forward_launch, "_PREFETCH_BYTES", tokens_ahead * token_bytes)
    monkeypatch.setattr(
        prefetch, "prefetch", lambda pointers: addresses.update(pointers.handle.data.flat)
    )
    case = forward_case(Shape(2, 23, 3, 1, 72, torch.bfloat16))
    arguments = arguments_of(case, torch.device("cpu"))
    case.kernel(**arguments)
    heads = arguments["inp"].flatten(end_dim=1)[tokens_ahead:].view(-1, 72)
    assert addresses == {head[x].data_ptr() for head in heads for x in (0, 32, 64, 71)}
