"""The peers of the large attention cases compute the same thing, shown on small ones."""

import pytest
import torch

from kernelgate.measure import TensorFactory
from kernelgate.measure.timing.compiled_peer import compiled_peer
from kernelgate.suite._attention_peers import SDPA_BACK_ENDS
from kernelgate.suite.attention import cache_case, fmha_case
from kernelgate.suite.latent import latent_case

DENSE = {
    "plain": fmha_case((2, 6, 2, 48, 64)),
    "window": fmha_case((2, 6, 2, 48, 64), swa_len=16),
    "dense-v": fmha_case((2, 6, 2, 48, 64), dense_v=True),
}
ALL = DENSE | {
    "paged": cache_case([40, 3], (6, 2, 64)),
    "drafts-fp8": cache_case([40, 5], (6, 2, 64), queries=[3, 3], fp8=True),
    "padded": cache_case([40, 30], (6, 2, 64), padding=[17, 0]),
    "latent": latent_case([70, 5], (4, 104, 80), queries=[2, 2]),
}


def assert_does_the_references_work(peer, case, arguments):
    expected, _ = case.reference(**arguments)
    torch.testing.assert_close(peer(**arguments), expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("name", ALL)
def test_the_eager_peer_does_the_references_work_in_one_graph(name):
    arguments = ALL[name].arguments(TensorFactory("cpu"))
    compiled = compiled_peer(ALL[name].eager, arguments, "eager")
    assert_does_the_references_work(compiled, ALL[name], arguments)


@pytest.mark.parametrize("name", ["plain", "window"])
@pytest.mark.parametrize(
    "back_end",
    [
        pytest.param(name, marks=() if name == "math" else pytest.mark.gpu)
        for name in SDPA_BACK_ENDS
    ],
)
def test_each_back_end_does_the_references_work(back_end, name, device):
    arguments = DENSE[name].arguments(TensorFactory(device))
    try:
        assert_does_the_references_work(SDPA_BACK_ENDS[back_end], DENSE[name], arguments)
    except NotImplementedError as refusal:
        pytest.skip(f"on this card, {refusal}")


@pytest.mark.gpu
@pytest.mark.parametrize("back_end", ["cudnn", "flash"])
def test_a_back_end_that_refuses_says_so(back_end, device):
    arguments = fmha_case((1, 4, 1, 16, 64), torch.float32).arguments(TensorFactory(device))
    with pytest.raises(NotImplementedError, match="refuses"):
        SDPA_BACK_ENDS[back_end](**arguments)
