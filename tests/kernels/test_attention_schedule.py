"""How attention calls are cut up for a real card, which the interpreter's tests cannot show."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.kernels.attention.details.schedule import roomier_schedules, schedule_for
from kernelgate.kernels.attention.details.shapes import Problem
from kernelgate.kernels.runtime.hardware import Hardware

H100 = Hardware(132, 227 * 1024, dependent_launch=True, nvidia=True, hopper=True)
MI300X = Hardware(304, 64 * 1024, dependent_launch=False, nvidia=False, amd=True)
LLAMA = Problem(1, heads=32, kv_heads=8, queries=1, head_dim=128, itemsize=2, most_keys=4096)


@settings(derandomize=True, max_examples=300, database=None)
@given(
    st.integers(1, 3000),
    st.sampled_from([(1, 1), (32, 8), (28, 4), (128, 1), (1024, 1024)]),
    st.sampled_from([64, 72, 128, 256, 512]),
    st.integers(0, 2**22),
    st.booleans(),
    st.integers(1, 16),
    st.sampled_from([2, 4]),
)
def test_the_workspace_is_bounded_by_the_card_and_not_by_the_cache(
    sequences, heads, head_dim, keys, lengths_vary, queries, itemsize
):
    queries = 1 if lengths_vary else queries
    problem = Problem(sequences, *heads, queries, head_dim, itemsize, keys, lengths_vary)
    schedule = schedule_for(problem, H100)
    assert schedule.slots * schedule.tiling.slot_values * 4 <= 18 * 2**20


@pytest.mark.parametrize("group", [1, 4, 7, 24, 64])
def test_query_heads_that_share_a_kv_head_share_a_program(group):
    assert schedule_for(LLAMA._replace(heads=8 * group), H100).tiling.row_blocks == 1


@pytest.mark.parametrize("itemsize", [2, 4])
@pytest.mark.parametrize("group", [1, 4, 7])
def test_amd_gets_the_rows_that_its_matrix_instruction_takes(group, itemsize):
    problem = LLAMA._replace(sequences=16, heads=8 * group, itemsize=itemsize, lengths_vary=True)
    assert schedule_for(problem, MI300X).tiling.block_rows == 16


@pytest.mark.parametrize("sequences", [1, 2, 16, 64, 1000])
def test_device_lengths_are_spread_over_the_whole_card(sequences):
    schedule = schedule_for(LLAMA._replace(sequences=sequences, lengths_vary=True), H100)
    assert schedule.programs >= 128
    assert schedule.balanced == (sequences > 1)


@pytest.mark.parametrize("sequences", [2, 16, 21, 64])
def test_a_share_does_not_straddle_equal_sequences_where_that_costs_little(sequences):
    schedule = schedule_for(LLAMA._replace(sequences=sequences, lengths_vary=True), H100)
    assert schedule.shares % sequences == 0
    assert schedule.programs >= 0.93 * 4 * H100.multiprocessors


@pytest.mark.parametrize("head_dim", [16, 64, 128])
def test_a_dense_v_is_read_128_keys_at_a_time(head_dim):
    problem = LLAMA._replace(head_dim=head_dim, keys_innermost=True, key_granule=8)
    assert schedule_for(problem, H100).tiling.block_keys == 128


@pytest.mark.parametrize("lengths_vary", [False, True])
def test_a_short_window_takes_one_launch(lengths_vary):
    schedule = schedule_for(
        LLAMA._replace(sequences=4, most_keys=128, lengths_vary=lengths_vary), H100
    )
    assert (schedule.merge_jobs, schedule.slots) == (0, 0)


PAGED = LLAMA._replace(sequences=64, lengths_vary=True, page_size=16)


@pytest.mark.parametrize(
    "problem",
    [
        PAGED._replace(heads=48, kv_heads=1, fp8=True),
        PAGED._replace(heads=32, kv_heads=4, queries=16, ragged=True),
        PAGED._replace(heads=24, kv_heads=1, queries=4, ragged=True),
    ],
    ids=["fp8", "128-rows", "96-rows"],
)
def test_tall_programs_with_much_arithmetic_share_a_multiprocessor(problem):
    assert schedule_for(problem, H100).programs > 1.8 * H100.multiprocessors


@pytest.mark.parametrize(("queries", "fp8"), [(1, False), (1, True), (4, False)])
def test_four_programs_for_short_sequences_fit_a_multiprocessors_registers(queries, fp8):
    short = PAGED._replace(sequences=512, heads=64, head_dim=64, most_keys=128)
    schedule = schedule_for(short._replace(queries=queries, ragged=queries > 1, fp8=fp8), H100)
    assert 4 * 32 * schedule.warps * schedule.registers <= 2**16


def test_a_spill_costs_another_number_of_stages_before_it_costs_keys():
    crowded = PAGED._replace(heads=48, kv_heads=1, queries=2, ragged=True, fp8=True)
    usual, (first, second, *_) = schedule_for(crowded, H100), roomier_schedules(crowded, H100)
    assert (usual.stages, first) == (4, usual._replace(stages=3))
    assert second.tiling.block_keys == usual.tiling.block_keys // 2


def test_no_stage_is_added_that_would_leave_a_program_without_shared_memory():
    small = H100._replace(shared_bytes=99 * 1024, hopper=False)
    drafts = PAGED._replace(heads=64, queries=4, ragged=True)
    most = schedule_for(drafts, small).stages
    assert {one.stages for one in roomier_schedules(drafts, small)} == {most}
