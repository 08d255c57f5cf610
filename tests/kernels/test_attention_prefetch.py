"""A prefetch changes no result, so its addresses are checked themselves."""

import pytest
import torch

from kernelgate import kernels
from kernelgate.kernels.attention.details import kernel, tiles
from kernelgate.kernels.runtime.hardware import INTERPRETED
from kernelgate.suite.attention import cache_case, fmha_case
from tests.kernels.attention_support import split_into
from tests.kernels.support import arguments_of

pytestmark = pytest.mark.skipif(not INTERPRETED, reason="only the interpreter shows addresses")
CPU = torch.device("cpu")


@pytest.fixture
def prefetched(monkeypatch):
    addresses = set()
    for module in (kernel, tiles):
        monkeypatch.setattr(
            module, "prefetch", lambda pointers: addresses.update(pointers.handle.data.flat)
        )
    return addresses


def test_only_the_queries_and_tables_of_later_sequences_are_prefetched(prefetched, monkeypatch):
    split_into(monkeypatch, 2)
    arguments = arguments_of(cache_case([900, 20, 20], (3, 1, 72)), CPU)
    kernels.decode_attention(**arguments)
    lines = [head[first:] for q in arguments["q"][1:] for head in q for first in (0, 64)]
    assert prefetched == {start.data_ptr() for start in [*lines, *arguments["block_table"][1:]]}


def test_an_unaligned_dense_v_is_prefetched_from_its_third_tile_on(prefetched, monkeypatch):
    split_into(monkeypatch, 1)
    arguments = arguments_of(fmha_case((1, 1, 1, 601, 40), swa_len=401, dense_v=True), CPU)
    kernels.fmha_multihead_decode_raw(**arguments)
    keys = 456, 520, 584, 600  # the window starts at 200, and a tile is 128 keys
    assert prefetched == {row[key].data_ptr() for row in arguments["v"][0, 0] for key in keys}
