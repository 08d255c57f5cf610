"""The checker, given kernels with planted faults."""

import dataclasses
import hashlib
import math

import pytest
import torch

from kernelgate.measure import Case, TensorFactory, Tolerance
from kernelgate.measure.cases import draws
from kernelgate.measure.correctness.digests import digest_of, start_digest
from kernelgate.measure.correctness.errors import measure_precision
from kernelgate.measure.correctness.first_call import check_case

CLOSE = Tolerance(rtol=1e-3, atol=1e-3)


def double(out, x):
    out.copy_(x * 2)


CASE = Case(
    id="double",
    arguments=lambda make: {
        "out": make.output((200,), torch.float32),
        "x": make.normal((200,), torch.float32),
    },
    kernel=double,
    reference=double,
    outputs={"out": CLOSE},
    bytes_moved=1600,
)


def check(device, **changes):
    return check_case(dataclasses.replace(CASE, **changes), device)


def beside(tensor, shift):
    return tensor.as_strided((1,), (1,), tensor.storage_offset() + shift)


def test_a_right_kernel_has_no_problems(device):
    assert check(device).problems == []


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        (lambda out, x: out.mul_(1.1), "outside tolerance"),  # which a cosine cannot see
        (lambda out, x: out[-1].fill_(math.nan), "out: 1 outside tolerance"),
        (lambda out, x: x[3].add_(1), "x: this input was changed"),
        (lambda out, x: beside(out, 200).zero_(), "memory beside a tensor"),
        (lambda out, x: beside(out, -1).zero_(), "memory beside a tensor"),
        (lambda out, x: beside(out, 200).copy_(beside(x, 200)), "memory beside a tensor"),
        (lambda out, x: out[:1].add_(beside(x, 200) * 0), "out: 1 outside tolerance"),
    ],
    ids=["scale", "nan", "input", "after", "before", "copy-overrun", "read-overrun"],
)
def test_a_planted_fault_is_found(fault, problem, device):
    def faulty(out, x):
        double(out, x)
        fault(out, x)

    (found,) = check(device, kernel=faulty).problems
    assert problem in found


@pytest.mark.parametrize(("moved", "passes"), [(2, True), (3, False)])
def test_p99_allows_one_element_in_a_hundred(moved, passes, device):
    def slightly_off(out, x):
        double(out, x)
        out[:moved] += 0.5

    outputs = {"out": Tolerance(rtol=0, atol=1, p99=0.25)}
    problems = check(device, kernel=slightly_off, outputs=outputs).problems
    expected = "out: the p99 error against the reference is 0.5, above 0.25"
    assert [one.partition("; worst at")[0] for one in problems] == ([] if passes else [expected])


@pytest.mark.parametrize("p99", [-1, math.nan, math.inf])
def test_a_p99_that_bounds_nothing_is_refused(p99):
    with pytest.raises(ValueError, match="a finite p99"):
        Tolerance(rtol=0, atol=0, p99=p99)


@pytest.mark.parametrize(("error", "passes"), [(0.019, True), (0.021, False)])
def test_an_error_ratio_bounds_the_error_by_the_references_own(error, passes, device):
    def reference(out, x):
        return x * (1.0 if x.dtype == torch.float64 else 1.01)

    problems = check(
        device,
        kernel=lambda out, x: x * (1 + error),
        reference=reference,
        outputs={"y": Tolerance(rtol=1, atol=0, error_ratio=2)},
    ).problems
    expected = (
        "y: expected a relative L2 error against float64 of at most 2 times the reference's 0.01, "
        "got 0.021"
    )
    assert [one.partition("; worst at")[0] for one in problems] == ([] if passes else [expected])


@pytest.mark.parametrize("ratio", [-1, math.nan, math.inf])
def test_an_error_ratio_that_bounds_nothing_is_refused(ratio):
    with pytest.raises(ValueError, match="a finite error_ratio"):
        Tolerance(rtol=0, atol=0, error_ratio=ratio)


def test_an_unwritten_output_is_found(device):
    (found,) = check(device, kernel=lambda out, x: None).problems
    assert "200 outside tolerance" in found


def test_a_failure_gives_max_p99_mean_and_the_count(device):
    def off_in_four_places(out, x):
        double(out, x)
        out[:4] += torch.tensor([4.0, 3, 2, 1], device=device)

    assert check(device, kernel=off_in_four_places).problems == [
        "out: 4 outside tolerance (rtol 0.001, atol 0.001) among 200 elements; worst at [0]: "
        "expected -0.457005, got 3.543; those outside tolerance are only in elements 0 to 3; "
        "error against float64: max 4, p99 2, mean 0.05"
    ]


def test_returned_tensors_are_compared_even_if_an_argument_has_their_name(device):
    functional = {"reference": lambda out, x: x * 2, "outputs": {"x": CLOSE}}
    assert check(device, kernel=lambda out, x: x * 2, **functional).problems == []
    assert check(device, kernel=lambda out, x: x * 3, **functional).problems
    (found,) = check(device, kernel=lambda out, x: (x * 2).half(), **functional).problems
    assert "expected torch.float32 (200,), got torch.float16" in found


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reference": lambda out, x: None}, "nothing would be checked"),
        ({"reference": lambda out, x: x.to(torch.int8).half()}, "given float64"),
        ({"outputs": {"result": CLOSE}}, "neither a returned tensor nor an argument"),
        ({"kernel": lambda out, x: (x, x)}, "2 values were returned"),
        ({"arguments": lambda make: {"x": {1}}}, "x: expected a tensor, number"),
        ({"outputs": {}}, "at least one name"),
        ({"id": "a\nb"}, "printable"),
        ({"bytes_moved": 0}, "positive int"),
        ({"peers": {"copy": double}}, "built-in peers"),
    ],
)
def test_a_declaration_that_would_check_nothing_is_refused(changes, message, device):
    with pytest.raises((TypeError, ValueError), match=message):
        check(device, **changes)


def test_the_input_digest_follows_inputs_and_not_workspaces(device):
    def digest(mean=0.0, factor=2, workspace=8):
        def arguments(make):
            x = make.normal((4,), torch.float32, mean=mean)
            return {"x": x, "factor": factor, "scratch": make.output((workspace,), torch.uint8)}

        def scale(x, factor, scratch):
            return x * factor

        return check(device, arguments=arguments, kernel=scale, reference=scale).input_digest()

    assert digest() == digest(workspace=16)
    assert len({digest(), digest(mean=1.0), digest(factor=3)}) == 3


def test_a_digest_is_of_the_bytes_at_its_start_however_many_buffers_they_fill(device):
    values = TensorFactory(device).integers((3, 2**20 + 5), torch.int64, high=2**62).t()
    expected = hashlib.sha256(values.cpu().numpy().tobytes()).hexdigest()[:16]
    started = [start_digest(values) for _ in range(12)]
    values.zero_()
    assert {one.result() for one in started} == {expected}
    assert digest_of(values[:0]) == hashlib.sha256().hexdigest()[:16]


def test_every_error_figure_by_hand():
    truth = torch.tensor([3.0, 4.0, 0.0, 0.0, math.nan], dtype=torch.float64)
    actual = torch.tensor([3.0, 5.0, 0.0, 2.0, math.nan])
    reference = torch.tensor([3.5, 4.0, 0.0, 0.0, math.nan])
    figures = measure_precision(actual, reference, truth, Tolerance(rtol=0.25, atol=0.0))
    assert (figures.dtype, figures.elements, figures.outside_tolerance) == ("float32", 4, 1)
    assert (figures.max_abs, figures.p99_abs, figures.mean_abs) == (2, 2, 0.75)
    assert (figures.max_rel, figures.mean_rel, figures.eager_rel_l2) == (0.25, 0.125, 0.1)
    assert figures.std_abs == pytest.approx(math.sqrt(5 / 4 - 0.75**2))
    assert figures.rel_l2 == pytest.approx(math.sqrt(5) / 5)
    assert figures.cosine == pytest.approx(29 / (math.sqrt(38) * 5))


def test_a_nan_never_reads_as_a_small_error():
    ones = torch.ones(4)
    figures = measure_precision(ones * math.nan, ones, ones.double(), CLOSE)
    assert figures.max_abs is figures.mean_abs is figures.rel_l2 is figures.cosine is None


def test_inputs_are_the_same_on_every_machine(device):
    make = TensorFactory(device)
    first = make.normal((1000, 100), torch.float32)
    second = make.normal((1000,), torch.bfloat16, mean=1.0, std=0.1)
    assert (digest_of(first), digest_of(second)) == ("098bd927bc2d45c6", "eaf797ed20ace99f")


def test_the_kernel_that_draws_on_a_gpu_gives_the_plain_values(device):
    places = draws.places_of(2**20 + 3, 2**33)[-5000:]
    plain = draws._plain_unit_normal(places, torch.device("cpu"))
    assert torch.equal(draws._fused_unit_normal(places, device).cpu(), plain)


def test_inputs_are_normal_and_independent(device):
    make = TensorFactory(device)
    x, y = (make.normal((1_000_000,), torch.float32).double() for _ in range(2))
    moments = [x.mean(), x.var() - 1, (x**4).mean() / 3 - 1, (x * y).mean()]
    lags = [(x[:-lag] * x[lag:]).mean() for lag in (1, 2, 128, 2048)]
    assert max(abs(moment) for moment in moments + lags) < 0.01


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        (lambda y: y, None),
        (lambda y: y * 1.02, "times the reference"),
        (lambda y: y.index_fill(0, y.abs().argmax(), 0), "1 outside tolerance"),
    ],
    ids=["right", "scaled", "one element"],
)
def test_an_error_ratio_needs_no_other_tolerance(device, fault, problem):
    found = check(
        device,
        arguments=lambda make: {"x": make.normal((4096,), torch.bfloat16)},
        kernel=lambda x: fault(x.float() * 1.1 + 1).to(x.dtype),
        reference=lambda x: x * 1.1 + 1,
        outputs={"y": Tolerance(error_ratio=2)},
    )
    assert (problem in found.problems[0]) if problem else found.problems == []
