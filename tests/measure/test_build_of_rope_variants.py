"""Variants that no timed case uses. The interpreter accepts code that the compiler rejects."""

from kernelgate.measure.offline.build import build

CASES = """
import dataclasses
import torch
from tests.kernels.rope_support import cache, devpos, float_tensors, rope_3d, split

def unaligned(case):
    def arguments(make):
        made = case.arguments(make)
        for name, x in float_tensors(made).items():
            made[name] = x.new_empty(*x.shape[:-1], x.shape[-1] + 1)[..., 1:]
        return made
    return dataclasses.replace(case, arguments=arguments)

CASES = [
    split(heads=1, head_dim=2), split(heads=3, head_dim=510), split(heads=32, head_dim=512),
    cache(heads=1, head_dim=2), cache(head_dim=512), devpos(1, 2), devpos(8, 510),
    rope_3d(heads=1, head_dim=8), rope_3d(heads=16, head_dim=72),
    rope_3d(head_dim=512, dtype=torch.float32),
    *(unaligned(operation()) for operation in (split, cache, devpos, rope_3d)),
]
CASES = [dataclasses.replace(case, id=str(number)) for number, case in enumerate(CASES)]
"""
PADDED_SWEEPS = """
from kernelgate.suite.norm_rope import Shape, backward_case

CASES = [backward_case(Shape(1, 8192, 4, 2, d, rotated=x)) for d in (80, 112) for x in (0, 2, 80)]
"""
HEADS_OF_72 = """
from kernelgate.suite.norm_rope import Shape, forward_case
from kernelgate.suite.paged_append import append_case

CASES = [forward_case(Shape(1, 8192, 16, 16, 72)), append_case(4096, 16, 16, 72)]
"""


def test_the_extreme_sizes_and_unaligned_views_compile(tmp_path):
    (tmp_path / "cases.py").write_text(CASES)
    built = build(tmp_path / "cases.py", ["sm_80", "gfx942"])
    assert built.failures == []
    assert len(built.kernels) == 2 * 14


def test_the_backward_pass_of_a_padded_head_compiles_however_few_channels_turn(tmp_path):
    (tmp_path / "cases.py").write_text(PADDED_SWEEPS)
    built = build(tmp_path / "cases.py", ["sm_90"])
    assert built.failures == []
    assert len(built.kernels) == 6 * 2


def test_neither_half_of_a_head_of_72_goes_through_shared_memory(tmp_path):
    (tmp_path / "cases.py").write_text(HEADS_OF_72)
    built = build(tmp_path / "cases.py", ["sm_90"])
    assert [kernel.store_bytes for kernel in built.kernels] == [8] * 2
    assert all(kernel.shared_bytes <= 16 * 4 for kernel in built.kernels)  # a sum for each row
