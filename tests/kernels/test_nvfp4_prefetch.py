"""A prefetch changes no result, so its addresses are checked themselves."""

import pytest
import torch

from kernelgate import kernels
from kernelgate.kernels.nvfp4 import tile as nvfp4_tile
from kernelgate.kernels.runtime.hardware import INTERPRETED
from tests.kernels.nvfp4_support import launch_kv, launch_q, normal

pytestmark = pytest.mark.skipif(not INTERPRETED, reason="only the interpreter shows addresses")
CPU = torch.device("cpu")


@pytest.fixture
def prefetched(monkeypatch):
    addresses = set()
    monkeypatch.setattr(
        nvfp4_tile, "prefetch", lambda pointers: addresses.update(pointers.handle.data.flat)
    )
    return addresses


def groups_by_tile(x):
    """Each tile's groups' addresses, in the order of the programs."""
    return [
        {group.data_ptr() for token in tile for group in token.split(16)}
        for batch_row in x
        for head in batch_row
        for tile in head.split(128)
    ]


# The interpreter counts as one SM.
@pytest.mark.parametrize(("head_dim", "at_once"), [(48, 4), (80, 2), (256, 1)])
@pytest.mark.parametrize("quantize", [kernels.fake_quantize_nvfp4, launch_q], ids=["wrapper", "q"])
def test_all_but_the_first_programs_tiles_are_prefetched_and_nothing_else(
    quantize, head_dim, at_once, prefetched
):
    x = normal((2, 140, 2, head_dim), torch.bfloat16, CPU).transpose(1, 2)[:, :, :131]
    quantize(x)
    assert prefetched == set().union(*groups_by_tile(x)[at_once:])


def test_the_last_programs_of_k_prefetch_the_first_tiles_of_v(prefetched):
    v, fake_k, k, fake_v = normal((4, 1, 2, 131, 128), torch.bfloat16, CPU)
    launch_kv(k, v, fake_k, fake_v)
    assert prefetched == set().union(*groups_by_tile(k)[2:], *groups_by_tile(v))
