"""When the Hopper kernel is chosen, and how its calls are cut up."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kernelgate.kernels.attention.details.shapes import Problem
from kernelgate.kernels.attention.hopper.schedule import hopper_schedule_for
from kernelgate.kernels.attention.hopper.tall_schedule import tall_constants
from kernelgate.kernels.runtime import hardware
from kernelgate.kernels.runtime.hardware import Hardware

H100 = Hardware(132, 227 * 1024, True, True, True, hopper=True)
H200 = H100._replace(fast_memory=True)
LATENT = Problem(
    32, 128, 1, 1, 512, 2, 4096, lengths_vary=True, page_size=64, latent_dim=576, bf16=True
)
DENSE = {"latent_dim": 0, "page_size": 0, "lengths_vary": False}


@pytest.mark.parametrize(
    ("changes", "is_chosen"),
    [
        ({}, True),
        ({"heads": 16}, True),
        ({"sequences": 1, "most_keys": 32768}, True),
        ({"latent_dim": 0, "page_size": 0}, True),
        ({"heads": 16, "sequences": 1}, True),
        ({"heads": 16, **DENSE}, True),
        ({"heads": 16, "sequences": 1, "most_keys": 512}, False),
        ({"heads": 16, "sequences": 8, "most_keys": 1152, **DENSE}, False),
        ({"heads": 16, "sequences": 128, **DENSE}, False),
        ({"sequences": 1, "most_keys": 1152}, False),
        ({"most_keys": 64}, False),
        ({"latent_dim": 560}, False),
        ({"head_dim": 256}, False),
        ({"latent_dim": 0, "fp8": True}, False),
        ({"latent_dim": 0, "itemsize": 4}, False),
        ({"latent_dim": 0, "keys_innermost": True}, False),
    ],
    ids=str,
)
def test_which_calls_it_serves(changes, is_chosen):
    problem = LATENT._replace(**changes)
    assert bool(hopper_schedule_for(problem, H100)) == is_chosen
    assert hopper_schedule_for(problem, H100._replace(hopper=False)) is None


def test_a_short_batch_that_fills_the_card_unsplit_needs_fast_memory():
    short = LATENT._replace(most_keys=640, **DENSE)
    assert hopper_schedule_for(short, H100) is None
    assert hopper_schedule_for(short, H200)
    assert hopper_schedule_for(short._replace(most_keys=1152), H100)


@pytest.mark.parametrize(
    ("heads", "sequences", "rows"),
    [(1, 32, 16), (16, 32, 16), (17, 32, 32), (32, 8, 16), (33, 8, 64), (128, 32, 64)],
)
def test_a_program_has_no_more_rows_than_it_needs(heads, sequences, rows):
    problem = LATENT._replace(heads=heads, sequences=sequences)
    assert hopper_schedule_for(problem, H100).tiling.block_rows == rows


@pytest.mark.parametrize(
    ("card", "sequences", "keys", "rows"),
    [(H100, 64, 1024, 16), (H100, 128, 512, 32), (H200, 64, 512, 16), (H200, 64, 1024, 32)],
)
def test_32_rows_go_to_two_programs_in_a_short_call_with_room(card, sequences, keys, rows):
    problem = LATENT._replace(heads=32, sequences=sequences, most_keys=keys)
    assert hopper_schedule_for(problem, card).tiling.block_rows == rows


@pytest.mark.parametrize(
    ("card", "heads", "sequences", "shares", "programs"),
    [
        (H100, 16, 32, 128, 132),
        (H100, 16, 48, 96, 96),
        (H200, 16, 48, 132, 132),
        (H100, 128, 48, 66, 132),
        (H100, 16, 1, 64, 64),
        (H200, 16, 1, 128, 132),
        (H100, 128, 1, 64, 132),
    ],
)
def test_multiprocessors_stay_idle_only_where_the_others_saturate_memory(
    card, heads, sequences, shares, programs
):
    problem = LATENT._replace(heads=heads, sequences=sequences, most_keys=32768)
    schedule = hopper_schedule_for(problem, card)
    assert (schedule.shares, schedule.programs) == (shares, programs)


@settings(derandomize=True, max_examples=200, database=None)
@given(st.integers(1, 3000), st.integers(1, 1024), st.integers(4096, 2**22), st.booleans())
def test_the_workspace_is_bounded_and_only_bf16_has_partials_in_fp16(sequences, heads, keys, bf16):
    problem = LATENT._replace(sequences=sequences, heads=heads, most_keys=keys, bf16=bf16)
    schedule = hopper_schedule_for(problem, H100)
    assume(schedule)
    assert schedule.partial_itemsize == (2 if bf16 else 4)
    assert schedule.slots * schedule.tiling.slot_values * 4 <= (18 if bf16 else 34) * 2**20


@pytest.mark.parametrize(
    ("kilohertz", "bits", "is_fast"),
    [(2_619_000, 5120, False), (3_201_000, 6016, True)],
    ids=["H100", "H200"],
)
def test_which_memory_is_fast(kilohertz, bits, is_fast, monkeypatch):
    card = {"max_shared_mem": 1, "mem_clock_rate": kilohertz, "mem_bus_width": bits}
    utils = SimpleNamespace(get_device_properties=lambda index: card)
    properties = SimpleNamespace(major=9, minor=0, multi_processor_count=132)
    monkeypatch.setattr(hardware, "driver", SimpleNamespace(active=SimpleNamespace(utils=utils)))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: properties)
    assert hardware._gpu.__wrapped__(0).fast_memory == is_fast


DRAFTS = Problem(16, 32, 4, 16, 128, 2, 4096, lengths_vary=True, page_size=16, ragged=True)


@pytest.mark.parametrize(
    ("changes", "rows"),
    [
        ({}, 128),
        ({"queries": 3}, 64),
        ({"heads": 36}, 192),
        ({"heads": 64}, 128),
        ({"heads": 48, "head_dim": 256}, 128),
        ({"sequences": 2, "most_keys": 512}, 128),
        ({"sequences": 1, "most_keys": 32768}, 128),
        ({"sequences": 1}, None),
        ({"queries": 2}, 64),
        ({"queries": 2, "head_dim": 96}, None),
        ({"queries": 2, "sequences": 1, "most_keys": 32768}, None),
        ({"queries": 2, "sequences": 2, "most_keys": 512}, 64),
        ({"queries": 2, "sequences": 256, "most_keys": 256}, None),
        ({"queries": 1}, None),
        ({"queries": 4, "most_keys": 256}, None),
        ({"most_keys": 128}, None),
        ({"head_dim": 100}, None),
        ({"head_dim": 32}, None),
        ({"fp8": True}, None),
        ({"itemsize": 4}, None),
        ({"has_prefix": True}, None),
    ],
    ids=str,
)
def test_which_calls_the_tall_kernel_serves_and_with_how_many_rows(changes, rows):
    schedule = hopper_schedule_for(DRAFTS._replace(**changes), H100)
    assert (schedule and schedule.tiling.block_rows) == rows


@settings(derandomize=True, max_examples=200, database=None)
@given(st.integers(1, 300), st.integers(5, 256), st.integers(5, 32))
def test_tall_programs_fit_a_multiprocessor_and_a_bounded_workspace(sequences, group, vectors):
    problem = DRAFTS._replace(sequences=sequences, heads=4 * group, head_dim=8 * vectors)
    schedule = hopper_schedule_for(problem._replace(most_keys=65536), H100)
    tiling, constants = schedule.tiling, tall_constants(schedule)
    parts = tiling.block_rows // 64
    assert parts * constants["REGISTERS"] + 48 <= (parts + 1) * schedule.registers <= 512
    buffered = 2 * constants["SLOTS"] * tiling.block_keys + tiling.block_rows
    assert 2 * buffered * tiling.block_channels < H100.shared_bytes
    assert schedule.slots * tiling.slot_values * 4 <= 35 * 2**20
