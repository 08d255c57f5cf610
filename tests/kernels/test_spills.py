from types import SimpleNamespace

import pytest
import torch

from kernelgate.kernels.runtime import spills
from kernelgate.kernels.runtime.replay.plan import allocate, planning
from kernelgate.measure.identity.launches import traced_work
from kernelgate.suite.attention import cache_case
from kernelgate.suite.latent import latent_case
from tests.kernels.support import arguments_of, assert_right

CPU = torch.device("cpu")


@pytest.fixture
def asked(monkeypatch):
    """Each choice's arguments say what it spills."""
    asked = []

    def run_kernel(kernel, grid, arguments, *, only_compile):
        assert only_compile
        asked.append(arguments["spills"])
        return SimpleNamespace(n_spills=arguments["spills"])

    monkeypatch.setattr(spills, "run_kernel", run_kernel)
    return asked


@pytest.mark.parametrize(
    ("figures", "chosen", "compiled"),
    [([0, 0], 0, 1), ([8, 2, 0, 0], 2, 3), ([8, 2, 4], 1, 3), ([2, 2], 0, 2)],
)
def test_the_first_without_spills_wins_or_else_the_first_with_fewest(
    figures, chosen, compiled, asked
):
    places = range(len(figures))
    assert spills.least_spilling(None, CPU, places, lambda n: {"spills": figures[n]}) == chosen
    assert asked == figures[:compiled]


def test_asking_adds_nothing_to_a_replay(asked):
    like = torch.empty(1)
    with planning() as plan:
        spills.least_spilling(None, CPU, [2, 0], lambda n: {"spills": n, "x": allocate(like, [n])})
    assert (asked, plan.allocations, plan.launches) == ([2, 0], [], [])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    [
        *(
            cache_case([2048] * 64, heads, page_size=64, queries=[2] * 64, fp8=True)
            for heads in [(48, 1, 128), (28, 4, 128), (40, 10, 128), (16, 1, 64)]
        ),
        cache_case([2048] * 4, (128, 32, 192), page_size=64, queries=[3] * 4, fp8=True),
        cache_case([1000] * 64, (40, 4, 64), softcap=30, queries=[8] * 64),
        latent_case([4096], (20, 576, 512), page_size=128, queries=[4]),
        latent_case([2048] * 64, (40, 576, 512), queries=[4] * 64),
        latent_case([2048] * 64, (8, 576, 512), torch.float16, page_size=16, queries=[4] * 64),
    ],
    ids=lambda case: case.id,
)
def test_crowded_attention_is_right_and_does_not_spill_on_this_card(case, device):
    assert_right(case, device)
    launches = traced_work(case.kernel, arguments_of(case, device)).triton
    assert [launch.spill_bytes for launch, _ in launches] == [0, 0]
