"""What the compiler makes of decode attention, beyond the timed cases."""

import pytest

from kernelgate.measure.offline.build import build
from kernelgate.measure.offline.stand_in import CARDS, USUAL_ARCHS

LARGEST = """
import torch
from kernelgate.suite.attention import cache_case, fmha_case

CASES = [
    fmha_case((32, 8, 1, 1153, 512), queries=16, n_comp=3, swa_len=900, bias=True, dense_v=True),
    cache_case([4096] * 4, (16, 1, 512), torch.float32),
    cache_case([9000] * 2, (1, 1, 1), page_size=0),
    cache_case([4096] * 4, (16, 1, 512), fp8=True, queries=[64, 1, 0, 9], window=99),
]
"""
LATENT = """
from kernelgate.suite.latent import latent_case

CASES = [latent_case([4096] * 32, (heads, 576, 512)) for heads in (16, 128)]
"""
BALANCED = """
from kernelgate.suite.attention import cache_case

CASES = [cache_case([4096] * 16)]
"""
USUAL = """
from kernelgate.suite.attention import cache_case, fmha_case

CASES = [
    fmha_case((64, 32, 8, 1024, 128)),
    fmha_case((16, 32, 8, 4096, 128), n_comp=1024, swa_len=128, dense_v=True),
    cache_case([1024] * 64),
    cache_case([4096] * 64, window=1000, softcap=30, sinks=True),
]
"""
CROWDED = """
from kernelgate.suite.attention import cache_case

CASES = [
    cache_case([4096] * 128, (71, 1, 64)),
    cache_case([256] * 512, (16, 1, 64)),
    cache_case([1024] * 512, (1, 1, 256), window=512, fp8=True),
    cache_case([4096] * 8, page_size=64, window=4096, queries=[16] * 8),
    cache_case([4096] * 16, (32, 4, 128), page_size=64, queries=[16] * 16),
    cache_case([32768] * 4, (64, 4, 64)),
]
"""
DRAFTS = """
from kernelgate.suite.attention import cache_case

CASES = [
    cache_case([2048] * 256, (14, 2, 64), page_size=64, queries=[2] * 256, fp8=True),
    cache_case([4096] * 64, (16, 2, 64), page_size=64, queries=[16] * 64, sinks=True),
    cache_case([4096] * 64, (6, 1, 128), queries=[4] * 64),
]
"""
UNUSUAL_HEADS = """
from kernelgate.suite.attention import cache_case
from kernelgate.suite.latent import latent_case

CASES = [
    cache_case([4096] * 8, (128, 32, 192), page_size=64, window=1024, queries=[3] * 8, fp8=True),
    latent_case([4096], (20, 576, 512), page_size=128, queries=[4]),
    latent_case([256] * 512, (40, 576, 512), queries=[4] * 512),
    latent_case([2048] * 64, (8, 576, 512), page_size=16, queries=[4] * 64),
]
"""


def test_the_largest_tiles_fit_cards_with_little_shared_memory(tmp_path):
    (tmp_path / "cases.py").write_text(LARGEST)
    built = build(tmp_path / "cases.py", ["sm_89", "gfx942"])
    assert built.failures == []
    assert len({(kernel.case, kernel.arch) for kernel in built.kernels}) == 4 * 2


def test_usual_calls_load_16_bytes_at_a_time_and_fit_four_to_a_multiprocessor(tmp_path):
    (tmp_path / "cases.py").write_text(USUAL)
    built = build(tmp_path / "cases.py", ["sm_90"])
    dense, dense_v, paged, with_options = (
        kernel for kernel in built.kernels if kernel.kernel == "attention_kernel"
    )
    for kernel in (dense, paged, with_options):
        assert kernel.registers <= 128
        assert kernel.shared_bytes <= 227 * 1024 // 4
    for kernel in (dense, dense_v, paged):
        assert (kernel.spill_bytes, kernel.load_bytes) == (0, 16)
    # Only wide loads are pipelined, so V has its two buffers of 128 keys just if its loads are.
    assert dense_v.shared_bytes >= 4 * 128 * 128 * 2


def test_a_balanced_batch_is_pipelined_on_blackwell_too(tmp_path):
    (tmp_path / "cases.py").write_text(BALANCED)
    attention, _ = build(tmp_path / "cases.py", ["sm_120"]).kernels
    assert attention.shared_bytes >= 2 * 32 * 128 * 2  # a buffer of 32 keys for each of K and V
    assert attention.spill_bytes == 0


def test_latent_attention_fits_every_target_and_loads_16_bytes_at_a_time(tmp_path):
    (tmp_path / "cases.py").write_text(LATENT)
    built = build(tmp_path / "cases.py", list(CARDS))
    assert built.failures == []
    attention = [kernel for kernel in built.kernels if "attention" in kernel.kernel]
    assert [kernel.load_bytes for kernel in attention] == [16] * 2 * len(CARDS)
    in_gluon = [kernel for kernel in attention if kernel.kernel == "hopper_attention_kernel"]
    assert [kernel.arch for kernel in in_gluon] == ["sm_90"] * 2
    assert [one for one in built.kernels if one.arch in USUAL_ARCHS and one.spill_bytes] == []


def test_tall_programs_narrow_heads_and_wide_ones_in_fp8_do_not_spill(tmp_path):
    (tmp_path / "cases.py").write_text(CROWDED)
    built = build(tmp_path / "cases.py", ["sm_90"])
    attention = [kernel for kernel in built.kernels if "attention" in kernel.kernel]
    assert [kernel.spill_bytes for kernel in attention] == [0] * 6
    assert sum(kernel.kernel == "tall_attention_kernel" for kernel in attention) == 3


def test_drafts_spill_on_no_card(tmp_path):
    (tmp_path / "cases.py").write_text(DRAFTS)
    built = build(tmp_path / "cases.py", ["sm_80", "sm_90", "sm_100", "sm_120"])
    assert [kernel.spill_bytes for kernel in built.kernels] == [0] * 3 * 4 * 2


@pytest.mark.parametrize(
    ("arch", "arguments"),
    [
        ("sm_90", "[4096] * 32, (4, 4, 128), fp8=True"),
        ("sm_90", "[2048] * 256, (48, 1, 128), page_size=64, queries=[2] * 256, fp8=True"),
        ("sm_80", "[2048] * 512, (71, 1, 64), page_size=64, queries=[2] * 512, fp8=True"),
    ],
)
def test_a_schedule_that_would_spill_gives_way_and_is_not_reported(tmp_path, arch, arguments):
    (tmp_path / "cases.py").write_text(
        f"from kernelgate.suite.attention import cache_case\nCASES = [cache_case({arguments})]"
    )
    assert [one.spill_bytes for one in build(tmp_path / "cases.py", [arch]).kernels] == [0, 0]


def test_drafts_do_not_spill_with_unusual_counts_of_heads(tmp_path):
    (tmp_path / "cases.py").write_text(UNUSUAL_HEADS)
    kernels = build(tmp_path / "cases.py", ["sm_90"]).kernels
    assert [kernel.spill_bytes for kernel in kernels] == [0] * 4 * 2
    assert sum(kernel.kernel == "hopper_attention_kernel" for kernel in kernels) == 2


@pytest.mark.parametrize("options", ["softcap=30", "page_size=8, window=1024"])
def test_the_tall_kernel_takes_shorter_tiles_rather_than_spill(tmp_path, options):
    case = f"cache_case([2000] * 200, (40, 4, 48), queries=[8] * 200, {options})"
    (tmp_path / "cases.py").write_text(
        f"from kernelgate.suite.attention import cache_case\nCASES = [{case}]"
    )
    attention, _ = build(tmp_path / "cases.py", ["sm_90"]).kernels
    assert (attention.kernel, attention.spill_bytes) == ("tall_attention_kernel", 0)
