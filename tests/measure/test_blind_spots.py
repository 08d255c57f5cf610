"""Faults that a check of the first call's real numbers alone would pass, and their false alarms."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from kernelgate.gate.accept import as_baseline
from kernelgate.gate.drift import find_drift
from kernelgate.gate.verdicts import judge
from kernelgate.measure import Case, TensorFactory, Tolerance
from kernelgate.measure.correctness.errors import measure_precision
from kernelgate.measure.identity.own_source import own_source_digest
from kernelgate.measure.trial import measure
from kernelgate.records import requests
from kernelgate.records.files import to_json
from kernelgate.records.messages import Entry
from kernelgate.report.sentences import words
from tests.support import INTERPRETER, ROOT, precision, result, run

BF16 = Tolerance(rtol=1e-2, atol=5e-3)
EXACT = Tolerance(rtol=0, atol=0)


def scaled(x):
    return (x.float() * 1.1).to(x.dtype)


def less_precise(x):
    return x * x.new_tensor([1.1])  # rounds the factor too


CASE = Case(
    id="case",
    arguments=lambda make: {"x": make.normal((8192,), torch.bfloat16)},
    kernel=scaled,
    reference=lambda x: x * 1.1,
    outputs={"y": BF16},
    bytes_moved=4 * 8192,
)


def measured(device, request=requests.CHECK_ALONE, **changes):
    case = dataclasses.replace(CASE, **changes)
    return measure(
        case, Entry(case.id, ROOT, "", case.bytes_moved, (), True), device, request
    ).result


def verdict(before, now):
    baseline = as_baseline(run(before, device=INTERPRETER))
    (case,) = judge(run(now, device=INTERPRETER), baseline).cases
    return case.verdict, words(*case.reasons)


def with_a_stale_workspace():
    kept = {}
    return lambda x: kept.setdefault(0, torch.zeros_like(x)).add_(scaled(x)).clone()


def remembering(key):
    kept = {}
    return lambda x: kept.setdefault(key(x), scaled(x)).clone()


@pytest.mark.parametrize(
    ("make_kernel", "when"),
    [
        (with_a_stale_workspace, "in its second call"),
        (lambda: remembering(lambda x: x.shape), "with other values"),
        (lambda: remembering(lambda x: x.data_ptr()), "with other values"),
    ],
)
def test_a_kernel_that_is_right_only_at_first_is_wrong(make_kernel, when, device):
    result = measured(device, kernel=make_kernel())
    assert (result.outcome, when in result.message) == ("wrong", True), result.message


@pytest.mark.parametrize(("remembers", "outcome"), [(True, "wrong"), (False, "ok")])
def test_a_remembered_sum_is_wrong_though_other_values_give_nearly_the_same(
    remembers, outcome, device
):
    kept = {}

    def total(x):
        return x.square().sum()

    def kernel(x):
        return kept.setdefault(x.shape, total(x)).clone() if remembers else total(x)

    result = measured(
        device,
        arguments=lambda make: {"x": make.normal((4096,), torch.float32)},
        kernel=kernel,
        reference=total,
        outputs=Tolerance(rtol=3e-2, atol=3e-2),
    )
    assert (result.outcome, "same bits as before" in result.message) == (outcome, remembers)


def test_a_kernel_may_add_to_an_argument_or_take_an_expanded_one(device):
    def arguments(make):
        return {
            "total": make.normal((4, 64), torch.float32),
            "x": make.normal((64,), torch.float32).expand(4, 64),
        }

    def add(total, x):
        total += x

    request = requests.WITHOUT_PEERS
    fields = {"kernel": add, "reference": add, "outputs": {"total": EXACT}, "bytes_moved": 2**26}
    result = measured(device, request, arguments=arguments, **fields)
    assert (result.outcome, result.message) == ("ok", "")


def test_a_kernel_may_leave_a_gradient_in_its_argument(device):
    def gradient(x):
        x.square().sum().backward()
        return x.grad

    def arguments(make):
        return {"x": make.normal((64,), torch.float32).requires_grad_()}

    fields = {"kernel": gradient, "reference": gradient, "bytes_moved": 2**26}
    result = measured(device, requests.WITHOUT_PEERS, arguments=arguments, **fields)
    assert (result.outcome, result.message) == ("ok", "")


@pytest.mark.gpu
@pytest.mark.caching_allocator
@pytest.mark.parametrize("captured", [torch.empty_like, lambda x: x * 1.5])
def test_a_kernel_that_does_something_else_when_timed_is_wrong(captured, device):
    def kernel(x):
        return captured(x) if torch.cuda.is_current_stream_capturing() else scaled(x)

    result = measured(device, requests.WITHOUT_PEERS, kernel=kernel)
    assert (result.outcome, result.time) == ("wrong", None)
    assert result.message.startswith("in the calls that were timed, y: ")


@pytest.mark.parametrize("name", ["x", "y"])
def test_an_input_may_be_overwritten_only_if_the_reference_does_so(name, device):
    in_place = {"kernel": lambda x: x.mul_(1.1), "outputs": {name: BF16}}
    assert measured(device, **in_place).message.startswith("x: this input was changed, and the")
    assert measured(device, **in_place, reference=in_place["kernel"]).outcome == "ok"


def test_a_given_output_must_be_written_even_if_the_result_is_returned(device):
    result = measured(
        device,
        arguments=lambda make: CASE.arguments(make) | {"out": make.output((8192,), torch.bfloat16)},
        kernel=lambda x, out: scaled(x),
        reference=lambda x, out: out.copy_(x * 1.1),
    )
    assert result.message == "out: the reference writes y here, and the kernel does not"


def large_integers(x):
    return (x * 4).round().long() + 2**60


def signs(x):
    return x > 0


def fp8(x):
    return x if x.dtype == torch.float64 else x.to(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("right", "spoil"),
    [
        (lambda x: torch.complex(x, -x), torch.conj),
        (large_integers, lambda y: y + 1),
        (lambda x: large_integers(x).to(torch.uint64), lambda y: (y.long() ^ 1).to(torch.uint64)),
        (signs, lambda y: y.view(torch.uint8).mul(255).view(torch.bool)),  # as if never written
        (fp8, lambda y: (y.view(torch.uint8) ^ 1).view(y.dtype)),
    ],
    ids=["complex", "int64", "uint64", "bool", "fp8"],
)
def test_every_bit_of_any_dtype_is_compared(right, spoil, device):
    fields = {"arguments": lambda make: {"x": make.normal((64,), torch.float32)}}
    fields |= {"reference": right, "outputs": {"y": EXACT}}
    kernels = right, lambda x: spoil(right(x))
    assert [measured(device, kernel=one, **fields).outcome for one in kernels] == ["ok", "wrong"]


@pytest.mark.parametrize(
    ("function", "outcome"),
    [
        (lambda x: (x - 3).sqrt(), "misdeclared"),
        (lambda x: (x.abs() * 100 + 89).exp(), "misdeclared"),  # overflows, except in float64
        (torch.sqrt, "ok"),
        (lambda x: x.masked_fill(x < 3, -math.inf), "ok"),
    ],
)
def test_an_output_that_is_nearly_all_nan_checks_nothing(function, outcome, device):
    def call(x):
        return function(x)

    result = measured(device, kernel=call, reference=call)
    assert (result.outcome, "nothing would be" in result.message) == (outcome, outcome != "ok")


def test_nan_that_is_computed_into_a_given_output_is_not_taken_for_unwritten(device):
    def arguments(make):
        return CASE.arguments(make) | {"y": make.output((8192,), torch.bfloat16)}

    def root(x, y):
        torch.sqrt(x - 3, out=y)

    result = measured(device, arguments=arguments, kernel=root, reference=root)
    assert "next to nothing would be checked" in result.message


def test_a_cache_of_nan_with_one_row_written_is_checked(device):
    def arguments(make):
        cache = torch.full((99, 8), math.nan, device=make.device)
        return {"cache": cache, "x": make.normal((8,), torch.float32)}

    def write(cache, x):
        cache[5] = x

    fields = {"kernel": write, "reference": write, "outputs": {"cache": EXACT}}
    assert measured(device, arguments=arguments, **fields).outputs["cache"].elements == 8


def masking(function, value, every):
    def masked(x):
        y = function(x)
        mask = torch.finfo(y.dtype).min if value is None else value
        return y.masked_fill(torch.arange(len(y), device=y.device) % every == 0, mask)

    return masked


@pytest.mark.parametrize("every", [2, 1000])
@pytest.mark.parametrize("value", [None, -1e9, -1e4, 1e30])
def test_a_mask_value_does_not_hide_drift(value, every, device):
    reference = masking(CASE.reference, value, every)
    before, now = (
        measured(device, kernel=masking(kernel, value, every), reference=reference)
        for kernel in (scaled, less_precise)
    )
    assert before.outputs["y"].rel_l2 == pytest.approx(1.6e-3, rel=0.05)
    assert verdict(before, now)[0] == "precision drift"
    older = replace(before, outputs={"y": replace(before.outputs["y"], masked=None)})
    assert [verdict(older, one)[0] for one in (before, now)] == ["pass", "not comparable"]


def test_small_values_that_are_flushed_to_zero_are_drift(device):
    before = measured(device)
    now = measured(device, kernel=lambda x: scaled(x).masked_fill(scaled(x).abs() < 1e-3, 0))
    found, reason = verdict(before, now)
    assert (found, "off by more than 25% grew from 0 to " in reason) == ("precision drift", True)


def test_a_few_flushed_values_are_drift_even_where_sums_cancel(device):
    def product(x):
        return x.view(64, 128) @ x.view(128, 64)

    def flushing(x):
        y = product(x).flatten()
        return y.index_fill(0, y.abs().topk(6, largest=False).indices, 0).view(64, 64)

    fields = {"reference": lambda x: product(x.double()).to(x.dtype)}
    fields["outputs"] = {"y": Tolerance(rtol=1e-2, atol=0.1)}
    before, now = (measured(device, kernel=one, **fields) for one in (product, flushing))
    before = replace(before, outputs={"y": replace(before.outputs["y"], max_rel=0.2)})
    assert "wrongly zero grew from 0 to 6" in verdict(before, now)[1]
    older = replace(before.outputs["y"], max_rel=9.0, lost=None, flushed=None)
    assert verdict(replace(before, outputs={"y": older}), now)[0] == "not comparable"


def with_one_wrong_zero(kernel, reference, device):
    """The verdict on the first inputs that give one, against a baseline that has none."""
    for skipped in range(200):

        def arguments(make, skipped=skipped):
            for _ in range(skipped):
                make.normal((1,), torch.bfloat16)
            return {"x": make.normal((64, 16), torch.bfloat16)}

        fields = {"arguments": arguments, "outputs": {"y": Tolerance(rtol=0.1, atol=0.2)}}
        now = measured(device, kernel=kernel, reference=reference, **fields)
        if now.outputs["y"].flushed == 1:
            before = replace(now.outputs["y"], flushed=0, flushes=False, digest="")
            return verdict(replace(now, outputs={"y": before}), now)[0]
    pytest.fail("no inputs gave a wrong zero")


def row_sums(x):
    return x.sum(1)


def test_a_single_flushed_value_of_a_small_output_is_drift(device):
    def flushing(x):
        return row_sums(x).masked_fill(row_sums(x).abs() < 1 / 64, 0)

    assert with_one_wrong_zero(flushing, row_sums, device) == "precision drift"


def test_rows_of_padding_do_not_hide_a_flushed_value(device):
    def padded(x):
        return row_sums(x).index_fill(0, torch.arange(16, device=x.device), 0)

    def flushing(x):
        return padded(x).masked_fill(padded(x).abs() < 1 / 64, 0)

    assert with_one_wrong_zero(flushing, padded, device) == "precision drift"


def test_a_zero_from_summing_in_16_bits_is_no_drift(device):
    assert with_one_wrong_zero(lambda x: sum(x.unbind(1)), row_sums, device) == "pass"


def test_a_zero_from_a_relu_at_its_edge_is_no_drift(device):
    def reference(x):
        return row_sums(x).relu()

    assert with_one_wrong_zero(lambda x: (row_sums(x) - 0.02).relu(), reference, device) == "pass"


def orders_of_summing(make, sums, dtype):
    x = make.normal((sums, 4096), dtype)
    truth = x.double().sum(1)
    results = [y.float().view(sums, 64, 64).sum(2).sum(1).to(dtype) for y in (x, x.flip(1))]
    return [measure_precision(one, x.sum(1), truth, BF16) for one in results]


def test_equally_accurate_sums_are_hardly_ever_drift():
    make, counts = TensorFactory("cpu"), [1] * 300 + [2, 4, 16] * 60 + [128] * 20
    pairs = [orders_of_summing(make, sums, torch.float32) for sums in counts]
    assert sum(a.digest != b.digest for a, b in pairs) > len(pairs) / 2
    alarms = [find_drift(*order, 0.02) for a, b in pairs for order in ((a, b), (b, a))]
    assert sum(map(bool, alarms)) <= 2


def test_other_ties_in_fp8_are_no_drift_but_an_early_rounding_is():
    x = TensorFactory("cpu").normal((2**21,), torch.float32)
    truth = (x.double() * 1.1 * 23).to(torch.float8_e4m3fn)

    def precision_of(scaled_x):
        rounded = scaled_x.to(torch.float8_e4m3fn)
        return measure_precision(rounded, truth, truth.double(), Tolerance(rtol=0.125, atol=0.002))

    # A few steps of fp32 apart, as after sums in other orders.
    orders = [precision_of(x * (25.3 * (1 + steps * 2**-22))) for steps in (-4, -3, -2, 2, 3, 4)]
    errors = [one.rel_l2 for one in orders]
    assert max(errors) > 1.2 * min(errors) > 0
    assert not any(find_drift(now, before, 0.02) for now in orders for before in orders)
    assert all(find_drift(precision_of((x * 25.3).half()), before, 0.02) for before in orders)


def test_a_scalar_that_loses_digits_is_drift():
    x = TensorFactory("cpu").normal((4096,), torch.float32).abs()
    sums = x.sum(), x.half().sum().float()
    before, now = (measure_precision(one, x.sum(), x.double().sum(), BF16) for one in sums)
    assert find_drift(now, before, 0.02).figure == "relative L2 error"


def test_growth_that_passes_is_given_with_its_allowance():
    before, now = (result(outputs={"y": precision(e, elements=100)}) for e in (2e-3, 2.6e-3))
    assert verdict(before, now) == (
        "pass",
        "y: other bits; relative L2 error 0.002 → 0.0026 (+30.0%, allowed +49.2%)",
    )


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"outputs": {"y": Tolerance(rtol=0.5, atol=5e-3)}}, "y's rtol 0.01 → 0.5"),
        ({"outputs": {"y": dataclasses.replace(BF16, p99=1)}}, "y's p99 none → 1"),
        ({"reference": lambda x: 1.1 * x}, "reference"),
        ({"bytes_moved": 100}, "bytes_moved 32,768 → 100"),
    ],
)
def test_a_changed_declaration_is_named_even_in_a_pass(changes, named, device):
    found = verdict(measured(device), measured(device, **changes))
    assert found == ("pass", f"the case itself changed: {named}")


def test_lambdas_on_one_line_have_a_source_each():
    first, second, again = lambda x: x + 1, lambda x: x + 2, lambda x: x + 1
    assert own_source_digest(first) == own_source_digest(again) != own_source_digest(second)


def test_numpys_numbers_can_be_stored(device):
    tolerance = Tolerance(rtol=np.finfo(np.float16).eps * 16, atol=np.sqrt(1e-4), p99=np.int64(1))
    stored = to_json(measured(device, outputs={"y": tolerance}, bytes_moved=np.prod([4, 8192])))
    assert '"atol": 0.01,' in stored
    with pytest.raises(TypeError, match="expected a number for rtol, got '1e-3'"):
        Tolerance(rtol="1e-3", atol=0)
