"""A plain test's launches, made again on copies of what each of them found."""

from typing import NamedTuple

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from kernelgate.measure import environment, internals
from kernelgate.measure.adapters import relaunching
from kernelgate.measure.adapters.relaunching import Recording
from kernelgate.measure.cases.arguments import make_arguments
from kernelgate.measure.cases.calls import bind
from kernelgate.measure.cases.tensors import TensorFactory

DEVICE = environment.choose_device()


@triton.jit
def add_into(target, source, stride, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + index, tl.load(target + index) + tl.load(source + index * stride))


@triton.jit
def double_tile(tile):
    tile.store([0, 0], tile.load([0, 0]) * 2)


@triton.jit
def through_a_table(table):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)), 1.0)


def watching(wrapper):
    is_real = DEVICE.type == "cuda"
    return (internals.wrapping_launches if is_real else internals.wrapping_interpreted_launches)(
        wrapper
    )


def recorded(test):
    recording = Recording(DEVICE)
    with watching(recording.launch):
        test()
    return recording


def results_of(launch):
    """Give the first argument of each launch, as the launch leaves it."""
    found = []

    def note(run, kernel, first, *values, **options):
        run(kernel, first, *values, **options)
        found.append(getattr(first, "base", first).tolist())

    with watching(note):
        launch()
    return found


def test_each_launch_finds_what_it_found_in_the_test_however_often_it_is_made():
    def test():
        x = torch.arange(64.0, device=DEVICE)
        add_into[lambda meta: (16 // meta["BLOCK"],)](x[48:], x[1:2], 2, BLOCK=8)  # beyond the view
        x *= 3
        add_into[(1,)](x, source=x, stride=1, BLOCK=64)
        double_tile[(1,)](TensorDescriptor.from_tensor(x.view(4, 16), [4, 16]))

    case = recorded(test).as_case(test)
    arguments = make_arguments(case, TensorFactory(DEVICE))
    assert len(arguments) == 3  # views of one tensor share their copy
    for _ in range(2):
        assert results_of(bind(case.kernel, arguments)) == results_of(test)


def test_a_named_tuple_of_arguments_keeps_its_type():
    class Pair(NamedTuple):
        x: torch.Tensor
        size: int

    changed = relaunching._with_each(torch.Tensor, Pair(torch.ones(2), 2), len)
    assert (type(changed), changed) == (Pair, (2, 2))


@pytest.mark.parametrize(
    ("limit", "value", "said"),
    [("MAX_LAUNCHES", 2, "more than 2 launches"), ("MAX_BYTES", 700, "tensors take more than")],
)
def test_past_a_limit_the_test_runs_on_and_nothing_is_kept(monkeypatch, limit, value, said):
    monkeypatch.setattr(relaunching, limit, value)
    x = torch.ones(64, device=DEVICE)
    recording = recorded(lambda: [add_into[(1,)](x, x, 1, BLOCK=64) for _ in range(4)])
    assert (said in recording.obstacle, len(recording), x[0]) == (True, 0, 16)


@pytest.mark.gpu
def test_a_kernel_that_follows_addresses_in_a_tensor_is_not_launched_again():
    x = torch.zeros(1, device=DEVICE)
    table = torch.tensor([x.data_ptr()], device=DEVICE)
    assert "pointers from integers" in recorded(lambda: through_a_table[(1,)](table)).obstacle
