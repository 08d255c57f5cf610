"""A repeated call skips Triton's dispatch, and still launches just what that would."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from kernelgate import kernels
from kernelgate.kernels.runtime.replay import entry
from kernelgate.suite import attention
from tests.kernels.attention_support import split_into
from tests.kernels.every_function import (
    CASES,
    FUNCTIONS,
    TRITON_KERNELS,
    every_function_and_kernel,
    outputs_given,
    tensors_in,
)
from tests.kernels.support import arguments_of, assert_right, on_meta, outputs_of, padded, same_bits
from tests.kernels.watched_launches import Watcher


@pytest.fixture
def watcher(monkeypatch, device):
    return Watcher(monkeypatch, device)


def unaligned(tensor):
    room = tensor.new_zeros(tensor.untyped_storage().nbytes() // tensor.itemsize + 1)
    return room.as_strided(tensor.shape, tensor.stride(), 1).copy_(tensor)


def with_odd_strides(tensor):
    parent_shape, view = padded(tensor.shape, 1, 0)
    strides = view(torch.empty(parent_shape, device="meta")).stride()
    return tensor.new_zeros(parent_shape).as_strided(tensor.shape, strides).copy_(tensor)


def in_another_dtype(tensor):
    others = {torch.bfloat16: torch.float16, torch.int64: torch.int32}
    return tensor.to(others.get(tensor.dtype, tensor.dtype))


CHANGES = {
    "address": torch.clone,
    "alignment": unaligned,
    "stride": with_odd_strides,
    "dtype": in_another_dtype,
    "fp32": lambda tensor: tensor.float() if tensor.is_floating_point() else tensor,
    "device": on_meta,
    "shape": lambda tensor: tensor[:1],
    "absence": lambda tensor: None,
}


def assert_as_tritons_dispatch(watcher, case, usual, others):
    """Each call comes after the usual one, whose replay it must not take, and then after itself."""
    for arguments in others:
        expected = watcher.outcome_of_tritons_dispatch(case.kernel, arguments)
        case.kernel(**usual)
        assert watcher.outcome(case.kernel, arguments) == expected
        assert watcher.outcome(case.kernel, arguments) == expected
    expected = watcher.outcome_of_tritons_dispatch(case.kernel, usual)
    assert expected[1], "nothing was launched"
    assert watcher.outcome(case.kernel, usual) == expected


def test_every_public_function_has_a_case():
    assert set(kernels.__all__) - set(CASES) == {"get_qknorm_backward_scratch_size"}


@every_function_and_kernel
def test_a_call_like_an_earlier_one_skips_tritons_dispatch(name, watcher, device):
    case = CASES[name]
    first = watcher.outcome(case.kernel, arguments_of(case, device))
    dispatches, questions = watcher.dispatches, watcher.questions
    assert watcher.outcome(case.kernel, arguments_of(case, device)) == first
    assert watcher.dispatches == dispatches == len(first[1]) > 0
    assert watcher.questions == questions


@every_function_and_kernel
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_tensor_never_takes_the_wrong_kernel(name, change, watcher, device):
    case = CASES[name]
    usual = arguments_of(case, device)
    changed = {name: CHANGES[change](tensor) for name, tensor in tensors_in(usual).items()}
    singly = list(changed)[-1:] if device.type == "cuda" else changed  # where each compiles
    if name in TRITON_KERNELS and change == "absence":
        changed, singly = {"use_global_sf": None}, []  # the case itself reads the tensors
    others = [usual | changed, *(usual | {name: changed[name]} for name in singly)]
    assert_as_tritons_dispatch(watcher, case, usual, others)


@every_function_and_kernel
def test_a_changed_scalar_never_takes_the_wrong_kernel(name, watcher, device):
    case = CASES[name]
    usual = arguments_of(case, device)
    others = [
        usual | {name: other}
        for name, value in usual.items()
        if isinstance(value, int | float)
        # The last two may equal the value, and be refused for their type.
        for other in (not value if isinstance(value, bool) else value * 2, float(value), value == 1)
        if other or not name.startswith("BLOCK")
    ]
    assert_as_tritons_dispatch(watcher, case, usual, others)


@every_function_and_kernel
def test_tensors_that_come_to_overlap_are_noticed(name, watcher, device):
    case = CASES[name]
    usual = arguments_of(case, device)
    others = []
    for output in outputs_given(case, device):
        written = usual[output]
        for other, tensor in tensors_in(usual).items():
            if other != output and tensor.dtype == written.dtype:
                room = tensor.new_zeros(tensor.numel() + written.numel() + 8)
                for shift in (0, 8, tensor.numel()):
                    moved = {other: room.as_strided(tensor.shape, tensor.contiguous().stride())}
                    moved[output] = room.as_strided(written.shape, written.stride(), shift)
                    others.append(usual | moved)
                others.append(usual | {output: tensor})
    assert_as_tritons_dispatch(watcher, case, usual, others)


def test_a_call_in_place_is_not_taken_for_one_with_two_tensors(watcher, device):
    case = FUNCTIONS["qk_norm_forward"]
    apart = arguments_of(case, device)
    in_place = apart | {"out": apart["inp"]}
    as_a_view = apart | {"out": apart["inp"][:]}
    assert_as_tritons_dispatch(watcher, case, in_place, [apart, as_a_view])
    assert_as_tritons_dispatch(watcher, case, as_a_view, [apart, in_place])


@every_function_and_kernel
def test_the_launch_goes_to_the_current_stream(name, watcher, device):
    case = CASES[name]
    arguments = arguments_of(case, device)
    before = watcher.outcome(case.kernel, arguments)
    with watcher.another_stream(device):
        expected = watcher.outcome_of_tritons_dispatch(case.kernel, arguments)
        assert watcher.outcome(case.kernel, arguments) == expected != before
    assert watcher.outcome(case.kernel, arguments) == before


@every_function_and_kernel
def test_a_kernel_loaded_on_one_device_is_not_launched_on_another(name, watcher, device):
    case = CASES[name]
    before = watcher.outcome(case.kernel, arguments_of(case, device))
    if device.type == "cuda":
        if torch.cuda.device_count() < 2:
            pytest.skip("needs two GPUs; without any, they are simulated")
        device = torch.device("cuda", 1)
    watcher.driver.device = 1
    with torch.cuda.device(device.index or -1):
        arguments = arguments_of(case, device)
        expected = watcher.outcome_of_tritons_dispatch(case.kernel, arguments)
        assert watcher.outcome(case.kernel, arguments) == expected != before


def test_a_split_attention_call_gets_a_workspace_for_both_launches(watcher, monkeypatch, device):
    split_into(monkeypatch, 3)
    case = attention.cache_case([400, 7], (4, 2, 16))
    arguments = arguments_of(case, device)
    assert_as_tritons_dispatch(watcher, case, arguments, [])
    assert len(watcher.launches) == 2


def test_an_allocated_cache_is_zeroed_each_time(watcher, device):
    case = FUNCTIONS["qkv_split_rope_kvcache_bf16"]
    arguments = arguments_of(case, device) | {"k_cache": None}
    for _ in range(2):
        assert not case.kernel(**arguments)[1][:, :2].any()


@every_function_and_kernel
def test_no_tensor_is_kept(name, watcher, device):
    case = CASES[name]
    arguments = arguments_of(case, device)
    tensors = [*tensors_in(arguments).values(), *outputs_of(case, arguments).values()]
    storages = [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
    del arguments, tensors
    watcher.launches.clear()
    gc.collect()
    assert [storage() for storage in storages] == [None] * len(storages)


def test_what_is_remembered_is_bounded(watcher, monkeypatch, device):
    monkeypatch.setattr(entry, "_MOST_KEYS", 4)
    case = FUNCTIONS["decode_q_norm_rope_stage_bf16"]
    arguments = arguments_of(case, device)
    for number in range(1, 11):
        case.kernel(**arguments | {"eps": number / 100})
    for number in range(1, 21):
        case.kernel(**arguments | {"q_out": arguments["q_out"].new_empty(4, 16 * number)[:, :16]})
    (table,) = filter(None, entry._tables)
    assert len(table) <= 4
    assert max(map(len, table.values())) == entry._MOST_REPLAYS_PER_KEY


@pytest.mark.gpu
@every_function_and_kernel
@pytest.mark.parametrize("change", [unaligned, with_odd_strides])
def test_results_stay_right_as_the_layout_changes(name, change, device):
    def changed(arguments, make):
        tensors = tensors_in(arguments).items()  # attention refuses an FP8 cache at an odd address
        return {n: change(x) for n, x in tensors if n != "scratch" and x.itemsize > 1}

    for _ in range(2):
        assert_right(CASES[name], device)
        assert_right(CASES[name], device, changed)


@pytest.mark.gpu
def test_threads_plan_and_launch_at_once(device):
    def run(case):
        with torch.cuda.stream(torch.cuda.Stream()):
            outputs = [outputs_of(case, arguments_of(case, device)) for _ in range(5)]
            torch.cuda.synchronize()
        return outputs

    cases = list(CASES.values()) * 2
    expected = [outputs_of(case, arguments_of(case, device)) for case in cases]
    entry.forget_replays()
    with ThreadPoolExecutor(8) as pool:
        for alone, runs in zip(expected, pool.map(run, cases), strict=True):
            assert all(same_bits(each[name], alone[name]) for each in runs for name in alone)
