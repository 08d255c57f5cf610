"""Arguments, results and references in the forms that other people's kernels have."""

import functools
from dataclasses import dataclass, replace

import pytest
import torch
import torch.nn.functional as F

from kernelgate.measure import Case, TensorFactory, sweep
from kernelgate.measure.correctness.digests import digest_of
from tests.measure.support import CLOSE, result_of

F32, BF16, FP8 = torch.float32, torch.bfloat16, torch.float8_e4m3fn
CASE = Case(
    id="case",
    arguments=lambda make: {"x": make.normal((64, 64), F32)},
    kernel=lambda x: x * 2,
    reference=lambda x: x * 2,
    outputs=CLOSE,
)


@pytest.fixture
def measured(device):
    return lambda **changes: result_of(replace(CASE, **changes), device)


def both(function):
    return {"kernel": function, "reference": function}


@dataclass
class Options:
    scale: torch.Tensor
    window: tuple = (-1, -1)


def nested(make):
    x, y, z, scale = (make.normal((64,), F32) for _ in range(4))
    return [x, y], {"z": z, "absent": None}, Options(scale)


def nested_result(xs, named, options, fault=0):
    return {"sum": xs[0] + xs[1], "none": None, "more": [None, named["z"] * options.scale + fault]}


def test_containers_go_in_and_come_out(measured):
    result = measured(arguments=nested, **both(nested_result))
    assert (result.outcome, list(result.outputs)) == ("ok", ["sum", "more.1"])
    assert result.outputs["more.1"].rel_l2 > 0  # so the dataclass's tensor was made float64 too
    faulty = functools.partial(nested_result, fault=1)
    wrong = measured(arguments=nested, kernel=faulty, reference=nested_result)
    assert (wrong.outcome, wrong.message[:7]) == ("wrong", "more.1:")


def test_a_changed_input_inside_a_container_is_found_unless_it_is_declared(measured):
    def clobbering(xs, named, options):
        result = nested_result(xs, named, options)
        xs[1].zero_()
        return result

    fields = {"arguments": nested, "kernel": clobbering, "reference": nested_result}
    assert "0.1: this input was changed" in measured(**fields).message
    assert [measured(**fields, overwrites=[name]).outcome for name in (0, "0.1", "0.0")] == [
        *("ok", "ok", "wrong")
    ]


def test_the_input_digest_sees_inside_containers(measured):
    def digest(window):
        def arguments(make):
            return {"x": [make.normal((4,), F32), window]}

        return measured(arguments=arguments, **both(lambda x: x[0] * 2)).input_digest

    assert digest((1, 2)) == digest((1, 2)) != digest((1, 3))


def test_none_among_the_results_is_left_out(measured):
    result = measured(kernel=lambda x: (x * 2, None, None), outputs={"y": CLOSE})
    assert (result.outcome, list(result.outputs)) == ("ok", ["y"])


def test_bytes_moved_counts_each_tensor_once(measured):
    def arguments(make):
        x = make.normal((100,), F32)
        return x, x, make.normal((1,), F32).expand(100)

    result = measured(arguments=arguments, **both(lambda x, y, z: (x + y + z).bfloat16()))
    assert result.bytes_moved == 400 + 4 + 200


def test_a_case_without_a_reference_is_unchecked_but_may_not_overrun(measured):
    result = measured(reference=None, outputs=None, kernel=lambda x: (x * 2, 128))
    assert (result.outcome, result.unchecked, result.outputs) == ("ok", True, {})

    def overrun(x):
        x.as_strided((1,), (1,), x.storage_offset() - 1).zero_()

    assert "memory beside" in measured(reference=None, outputs=None, kernel=overrun).message


def rms_in_float32(x):
    wide = x.to(torch.float32)
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True))).to(x.dtype)


@pytest.mark.parametrize(
    "reference",
    [
        rms_in_float32,
        lambda x: x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True)),
        lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True, dtype=torch.float32)),
        lambda x: x * torch.rsqrt(x.pow(2) @ torch.full((64, 1), 1 / 64, device=x.device)),
    ],
    ids=["cast back", "float", "dtype", "constant"],
)
def test_a_reference_that_computes_in_float32_still_gives_float64s_errors(reference, measured):
    def exact(x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True))

    ours, expected = (
        measured(kernel=rms_in_float32, reference=one).outputs["out"] for one in (reference, exact)
    )
    assert 0 < ours.rel_l2 == pytest.approx(expected.rel_l2, rel=1e-4)


def test_a_reference_that_needs_the_bits_of_float32_keeps_them(measured):
    def truncate(x):
        return (x.float().view(torch.int32) & -65536).view(torch.float32).to(x.dtype)

    assert measured(**both(truncate)).outputs["out"].rel_l2 == 0


def test_an_fp8_outputs_error_is_against_the_unrounded_value(measured):
    result = measured(**both(lambda x: (x.float() * 3).to(FP8).view(-1)))
    assert (result.outcome, result.outputs["out"].dtype) == ("ok", "float8_e4m3fn")
    assert result.outputs["out"].rel_l2 == pytest.approx(0.026, rel=0.1)


def test_fp8_integer_and_packed_inputs(measured):
    def arguments(make):
        rows = make.integers((9,), torch.int32, high=5)
        return make.normal((5, 8), FP8), rows, make.permutation(8), make.cu_seqlens([2, 0, 7])

    def gather(table, rows, columns, ends):
        return table.float()[rows][:, columns] * ends[-1]

    assert measured(arguments=arguments, **both(gather)).outcome == "ok"


def test_whole_numbers_are_even_and_the_same_on_every_machine(device):
    make = TensorFactory(device)
    numbers = make.integers((70_000,), torch.int8, low=-3, high=4)
    assert (numbers + 3).bincount().tolist() == pytest.approx([10_000] * 7, rel=0.04)
    assert digest_of(numbers) == "295f1c75569fb4e3"
    assert sorted(make.permutation(100).tolist()) == list(range(100))
    assert make.cu_seqlens([2, 0, 7]).tolist() == [0, 2, 2, 9]
    with pytest.raises(ValueError, match="int8's range"):
        make.integers((1,), torch.int8, high=129)


def test_randomness_is_seeded(measured):
    def arguments(make):
        return {"x": torch.randn(4096, device=make.device)}

    def noisy(x):
        return x * torch.randint(3, x.shape, device=x.device)

    first, second = (measured(arguments=arguments, **both(noisy)) for _ in range(2))
    assert (first.outcome, first.random, first) == ("ok", True, second)
    assert not measured().random


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y):
        return y * 2


def writes_and_returns(x, out):
    out.copy_(x)
    return x * 2


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"kernel": Doubling.apply}, "make `arguments` return a tuple"),
        ({"kernel": torch.matmul}, "the kernel cannot take"),
        ({"reference": lambda y: y}, "the reference cannot take"),
        ({"arguments": lambda make: make.normal((4,), F32)}, "as in `(x,)`"),
        ({"arguments": lambda make: {"x": object()}}, "functools.partial"),
        ({"overwrites": ["y"]}, "overwrites: expected one of ['x']"),
        ({"kernel": lambda x: (x * 2, 128)}, "only tensors can be compared"),
        ({"kernel": lambda x: (x * 2, x * 2)}, "return the same results"),
        ({"kernel": lambda x: None}, "nothing was returned"),
        ({"kernel": lambda x: {"z": x * 2}, "outputs": {"y": CLOSE}}, "['z'] have no tolerance"),
        ({"reference": lambda x: F.dropout(x)}, "draws other random numbers"),
        ({"reference": lambda x: x * 2 * {F32: 1}.get(x.dtype, x[0, :3])}, "given float64"),
        ({"reference": torch.nn.Linear(64, 64)}, "the reference cannot take"),
        ({"passes": ["backward"]}, "call .requires_grad_()"),
        (
            both(writes_and_returns)
            | {"arguments": lambda make: (make.normal((4,), F32), make.output((4,), F32))},
            "the reference writes 1. Name it",
        ),
    ],
)
def test_a_mistake_in_the_case_says_what_to_write(changes, advice, measured):
    result = measured(**changes)
    assert (result.outcome, advice in result.message) == ("misdeclared", True), result.message


def test_a_kernels_own_type_error_is_a_crash(measured):
    assert measured(kernel=lambda x: torch.neg(x, x, x)).outcome == "crashed"


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"kernel": Doubling}, r"write Doubling.apply"),
        ({"arguments": {"x": 1}}, "lambda make"),
        ({"outputs": None}, "such as Tolerance"),
        ({"outputs": {"y": 1e-3}}, "such as Tolerance"),
        ({"overwrites": "x"}, r"\('x',\)"),
        ({"passes": ["fwd"]}, "expected passes among"),
        ({"bytes_moved": {"backward": 8}}, "among its passes"),
        ({"flops": 2.5e9}, "a positive int for flops"),
    ],
)
def test_a_mistake_that_shows_at_once_is_refused_at_once(changes, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        replace(CASE, **changes)


def test_a_sweep_names_its_cases_and_stores_their_parameters(device):
    def declare(rows, dtype, shape):
        return None if (rows, dtype) == (16, F32) else CASE

    cases = sweep(declare, rows=[8, 16], dtype=[BF16, F32], shape=[(2, 3)])
    assert [case.id for case in cases] == [
        *("case-rows8-bfloat16-2x3", "case-rows8-float32-2x3", "case-rows16-bfloat16-2x3")
    ]
    result = result_of(cases[0], device)
    assert result.sweep == "case"
    assert result.parameters == {"rows": 8, "dtype": "bfloat16", "shape": "2x3"}


@pytest.mark.parametrize(
    "axes", [{}, {"n": []}, {"n": 8}, {"n": "ab"}, {"n": range(10**9)}, {"n": [object()]}]
)
def test_a_sweep_that_cannot_be_meant_is_refused(axes):
    with pytest.raises((TypeError, ValueError), match="sweep: "):
        sweep(lambda n: CASE, **axes)
