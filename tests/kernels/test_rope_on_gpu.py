"""What only a GPU can show of the RoPE operations: graphs, compilation, memory and large sizes."""

import pytest
import torch
import triton

from tests.kernels.rope_support import (
    DECODE_OPERATIONS,
    cache,
    case_of,
    decode_kv,
    decode_q,
    every_operation,
    float_tensors,
    given_outputs,
    joint3,
    rope_3d,
    sequence_operations,
    split,
)
from tests.kernels.support import arguments_of, assert_right, outputs_of, same_bits

pytestmark = pytest.mark.gpu


def medium(operation):
    return case_of(operation, batch=2, length=300, heads=24, head_dim=128)


@pytest.mark.parametrize(
    "operation",
    [
        *(split, joint3, cache, *DECODE_OPERATIONS),
        pytest.param(rope_3d, marks=pytest.mark.caching_allocator),  # it allocates in the capture
    ],
)
def test_a_captured_graph_reads_its_inputs_at_replay(operation, device):
    case = medium(operation)
    captured, direct = arguments_of(case, device), arguments_of(case, device)
    case.kernel(**arguments_of(case, device))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = outputs_of(case, captured)
    for _ in range(3):
        for arguments in (captured, direct):
            for name in float_tensors(arguments).keys() - given_outputs(arguments):
                arguments[name].add_(0.25)
        graph.replay()
        expected = outputs_of(case, direct)
        assert all(same_bits(replayed[name], expected[name]) for name in expected)


@pytest.mark.caching_allocator
@pytest.mark.parametrize(
    ("operation", "given"),
    [(operation, True) for operation in (split, joint3, cache, *DECODE_OPERATIONS)]
    + [(operation, False) for operation in (split, joint3, cache, decode_q, decode_kv, rope_3d)],
)
def test_nothing_is_allocated_but_the_outputs(operation, given, device):
    case = medium(operation)
    arguments = arguments_of(case, device)
    arguments |= {} if given else dict.fromkeys(given_outputs(arguments))
    case.kernel(**arguments)  # a first call also allocates them for its plan, and frees those
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    case.kernel(**arguments)
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"] - before
    assert allocations == (0 if given else len(case.outputs))


@sequence_operations
def test_no_length_batch_or_offset_selects_other_code(operation, device, monkeypatch):
    """So small tests reach the code that large inputs run."""

    def call(batch, length):
        case = operation(batch, length, 5, 96)
        arguments = arguments_of(case, device)
        if operation is cache:
            arguments["cache_offset"] = length % 6
        if operation in (split, joint3):
            arguments["rope_seq_len"] = length // 2
        case.kernel(**arguments)

    call(2, 7)
    compiled = []
    monkeypatch.setattr(
        triton.knobs.runtime,
        "jit_post_compile_hook",
        lambda **about: compiled.append(about["repr"]),
    )
    for batch in (1, 2, 16):
        for length in (1, 2, 16, 17, 33, 1024, 3000):
            call(batch, length)
    call(1, 70_000)
    assert compiled == []


@every_operation
def test_the_launch_goes_to_the_tensors_device(operation):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.cuda.device(0):
        assert_right(medium(operation), torch.device("cuda", 1))


@sequence_operations
@pytest.mark.parametrize(("batch", "length"), [(1, 70_000), (70_000, 1), (263, 271)])
def test_more_tokens_than_a_short_grid_axis_holds(operation, batch, length, device):
    assert_right(operation(batch, length, 2, 32), device)


@every_operation
@pytest.mark.parametrize("size", [2, 5], ids=["stride", "offset"])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.usefixtures("much_memory")
def test_rows_that_lie_more_than_two_to_the_31_elements_apart(operation, size, axis, device):
    """Either the stride itself is beyond 32 bits, or only its product with the index is."""
    buffer = torch.empty(2**31 + 2**21, dtype=torch.bfloat16, device=device)

    def far_apart(arguments, make):
        views = {}
        for number, (name, dense) in enumerate(float_tensors(arguments).items()):
            along = min(axis, dense.ndim - 2)
            if dense.dtype == buffer.dtype and along >= 0:
                strides = list(dense.contiguous().stride())
                strides[along] = (2**31 + 2**20) // max(dense.shape[along] - 1, 1) // 8 * 8
                views[name] = buffer.as_strided(dense.shape, strides, number * 2**14).copy_(dense)
        return views

    assert_right(case_of(operation, batch=size, length=size, heads=size), device, far_apart)


@sequence_operations
@pytest.mark.usefixtures("much_memory")
def test_an_output_of_more_than_two_to_the_31_elements(operation, device):
    """Every batch row holds the same values, so each must equal a small call's checked result."""
    case = operation(1, 1024, 24, 128)
    assert_right(case, device)
    arguments = arguments_of(case, device)
    arguments |= dict.fromkeys(given_outputs(arguments))
    small = case.kernel(**arguments)
    batch = 2**31 // small[0].numel() + 2
    for name, tensor in float_tensors(arguments).items():
        if tensor.ndim > 2:
            arguments[name] = tensor.expand(batch, *tensor.shape[1:])
    large = case.kernel(**arguments)
    assert large[0].numel() > 2**31
    for one, many in zip(small, large, strict=True):
        assert all(torch.equal(rows, one.expand_as(rows)) for rows in many.split(64))
