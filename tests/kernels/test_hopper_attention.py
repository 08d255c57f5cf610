"""The Gluon kernels: that they are right, and their fallback."""

import math
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch

from kernelgate.kernels.attention.details import launch
from kernelgate.kernels.attention.hopper import launch as hopper_launch
from kernelgate.kernels.attention.hopper import schedule as hopper_schedule
from kernelgate.kernels.attention.hopper import tall_schedule
from kernelgate.kernels.runtime.hardware import current_hardware
from kernelgate.kernels.runtime.replay.entry import forget_replays
from kernelgate.suite.attention import cache_case, fmha_case
from kernelgate.suite.latent import latent_case
from tests.kernels.attention_support import assert_matches_reference, without_hopper_kernel
from tests.kernels.support import arguments_of, assert_right, same_bits
from tests.support import ROOT

KERNEL_MODULE = "kernelgate.kernels.attention.hopper.kernel"
MANY_LENGTHS = [37 * n for n in range(70)]
CASES = [
    latent_case([700, 0, 1, 64, 333], (128, 576, 512)),
    latent_case([130, 50, 2, 900], (20, 576, 512), page_size=24, sinks=True, queries=[7, 0, 4, 1]),
    latent_case([150] * 140, (5, 512, 512), torch.float16, page_size=1, chosen_from=400),
    latent_case([900, 0, 65, 700], (16, 576, 512), sinks=True, queries=[2, 1, 1, 2]),
    latent_case([9000], (16, 576, 512)),
    latent_case([1000, 3], (24, 576, 512), torch.float16),
    latent_case([400, 100], (40, 576, 512), torch.float16),
    cache_case([1000, 0, 500], (32, 1, 512), page_size=0),
    cache_case([900, 70], (6, 2, 512), window=333, softcap=3, queries=[2, 3], padding=[0, 9]),
    fmha_case((12, 130, 1, 900, 512), queries=2, n_comp=70, swa_len=500, bias=True),
    # The tall kernel, with one, two and three warpgroups of rows, and with two programs of them.
    cache_case([700, 0, 1, 64, 333], (48, 1, 128), sinks=True),
    cache_case([130, 50, 2, 900], (142, 2, 64), torch.float16, page_size=1),
    cache_case([900, 70, 16], (18, 2, 128), window=333, queries=[16, 3, 16], padding=[0, 9, 0]),
    cache_case([500, 0, 65, 700], (20, 1, 128), page_size=64, sinks=True, queries=[16, 0, 1, 7]),
    cache_case([1000, 9, 500], (8, 2, 256), page_size=0, softcap=3, queries=[16, 9, 2]),
    cache_case([3000], (16, 1, 256), torch.float16, page_size=256, queries=[8]),
    cache_case([40] * 140, (12, 2, 80), page_size=24, window=30, queries=[8] * 140),
    cache_case([400, 100], (11, 1, 40), queries=[13, 16]),
    cache_case([333, 1, 0, 900], (18, 2, 128), window=500),
    cache_case([17, 600], (16, 1, 192), page_size=0),
]


def schedule_for_hopper(monkeypatch, **changes):
    def hopper_schedule_for(problem, card):
        return hopper_schedule.hopper_schedule_for(problem, card._replace(hopper=True, **changes))

    monkeypatch.setattr(launch, "hopper_schedule_for", hopper_schedule_for)
    monkeypatch.setattr(hopper_schedule, "_is_faster", lambda problem, card: True)
    monkeypatch.setattr(tall_schedule, "_is_faster", lambda problem, card: True)
    monkeypatch.setattr(hopper_launch, "_has_failed", False)
    forget_replays()


@pytest.fixture
def hopper_launches(monkeypatch):
    """Whether each try to launch the Hopper kernel worked."""
    if not current_hardware().hopper:
        pytest.skip("needs a Hopper GPU")
    outcomes, try_launch = [], hopper_launch.try_launch

    def noted(*arguments):
        outcomes.append(try_launch(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(hopper_launch, "try_launch", noted)
    schedule_for_hopper(monkeypatch)
    return outcomes


@pytest.mark.parametrize("multiprocessors", [1, 13, 132])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_it_agrees_with_the_reference_and_the_plain_kernel(
    case, multiprocessors, hopper_launches, device, monkeypatch
):
    schedule_for_hopper(monkeypatch, multiprocessors=multiprocessors)
    assert_right(case, device)
    results = case.kernel(**arguments_of(case, device))
    assert set(hopper_launches) == {True}

    without_hopper_kernel(monkeypatch)
    plain = case.kernel(**arguments_of(case, device))
    for ours, theirs, tolerance in zip(results, plain, case.outputs.values(), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=tolerance.rtol, atol=tolerance.atol)


@pytest.mark.parametrize("heads", [16, 128])
def test_keys_past_the_end_and_missing_pages_are_not_read(heads, hopper_launches, device):
    case = latent_case([200, 200], (heads, 576, 512))
    arguments = arguments_of(case, device)
    cache, table = arguments["cache"], arguments["block_table"]
    cache[table[:, -1], 200 % 64 :] = cache[table[:, 1]] = math.nan
    table[:, 1] = torch.tensor([-1, len(cache)])
    results = case.kernel(**arguments)
    arguments |= {"block_table": table[:, [0, 2, 3]], "seq_lens": arguments["seq_lens"] - 64}
    for ours, theirs, tolerance in zip(
        results, case.reference(**arguments), case.outputs.values(), strict=True
    ):
        torch.testing.assert_close(ours, theirs, rtol=tolerance.rtol, atol=tolerance.atol)
    assert set(hopper_launches) == {True}


@pytest.mark.parametrize(
    "case",
    [
        *(latent_case(MANY_LENGTHS, (heads, 576, 512)) for heads in (16, 32, 128)),
        *(cache_case(MANY_LENGTHS, (heads, 2, 128)) for heads in (96, 256, 384)),
    ],
    ids=lambda case: case.id,
)
def test_a_full_card_gives_the_same_bits_every_time(case, hopper_launches, device):
    arguments = arguments_of(case, device)
    first, *others = (case.kernel(**arguments)[0] for _ in range(20))
    assert all(same_bits(first, other) for other in others)
    assert set(hopper_launches) == {True}


@pytest.mark.parametrize("page_size", [1, 16])
@pytest.mark.parametrize("absent", [-1, 2**31 - 1])
def test_the_tall_kernel_hides_a_missing_page(absent, page_size, hopper_launches, device):
    case = cache_case([200], (18, 2, 128), page_size=page_size, queries=[8])
    arguments = arguments_of(case, device)
    arguments["block_table"][0, 80 // page_size] = absent
    assert_matches_reference(arguments)
    assert set(hopper_launches) == {True}


def test_rows_that_are_not_aligned_go_to_the_plain_kernel(hopper_launches, device):
    def shifted(made, make):
        return {"cache": torch.nn.functional.pad(made["cache"], (4, 12))[..., 4:-12]}

    assert_right(CASES[0], device, shifted)
    assert hopper_launches == []


@pytest.mark.parametrize(
    "builds", sorted(ROOT.glob("baselines/builds/triton-*/")), ids=lambda folder: folder.name
)
def test_no_accepted_build_fell_back_to_the_plain_kernel(builds):
    (baseline,) = builds.glob("latent_attention-32x4096-q128*")
    assert '"hopper_attention_kernel"' in baseline.read_text()


def cannot_compile(*arguments, **options):
    raise RuntimeError("at 3:4:\n    gl.warp_specialize(\nno such function")


def fails_in_a_helper(*arguments, **options):
    raise RuntimeError("at 3:4:\n    signal(sent)\n    ^") from TypeError("no such argument")


def needs_too_much(*arguments, **options):
    return SimpleNamespace(metadata=SimpleNamespace(shared=300_000))


@pytest.mark.parametrize(
    ("failing", "cause"),
    [
        (None, "ModuleNotFoundError"),
        (cannot_compile, "RuntimeError: no such function"),
        (fails_in_a_helper, "TypeError: no such argument"),
        (needs_too_much, "OutOfResources: .*300000"),
    ],
    ids=["import", "compile", "helper", "memory"],
)
def test_if_triton_cannot_compile_it_the_plain_kernel_runs_with_one_warning(
    failing, cause, device, monkeypatch
):
    schedule_for_hopper(monkeypatch)
    module = failing and SimpleNamespace(hopper_attention_kernel=None)
    monkeypatch.setitem(sys.modules, KERNEL_MODULE, module)
    monkeypatch.setattr(hopper_launch, "launch", failing)
    with pytest.warns(RuntimeWarning, match=f"the slower plain kernel runs: {cause}"):
        assert_right(latent_case([100, 9], (2, 576, 512)), device)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*Hopper")
        assert_right(latent_case([130, 9], (2, 576, 512)), device)


def test_a_launch_that_fails_for_another_reason_leaves_the_kernel_in_use(device, monkeypatch):
    def after_a_fault(*arguments, **options):
        raise RuntimeError("an illegal memory access was encountered")

    schedule_for_hopper(monkeypatch)
    monkeypatch.setitem(sys.modules, KERNEL_MODULE, SimpleNamespace(hopper_attention_kernel=None))
    monkeypatch.setattr(hopper_launch, "launch", after_a_fault)
    monkeypatch.setattr(hopper_launch, "run_kernel", lambda *arguments, **options: None)
    with pytest.raises(RuntimeError, match="illegal memory access"):
        assert_right(latent_case([100, 9], (2, 576, 512)), device)
    assert not hopper_launch._has_failed
