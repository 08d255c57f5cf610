"""Forward, backward and both from one declaration, for a function and for a module."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from kernelgate.measure import Case, sweep
from tests.measure.support import CLOSE, expanded, results_of


class Product(torch.autograd.Function):
    """Its backward pass works in place on the gradient that it is given, as Liger's do."""

    @staticmethod
    def forward(ctx, x, w, fault):
        ctx.save_for_backward(x, w)
        ctx.fault = fault
        return x * w

    @staticmethod
    def backward(ctx, dy):
        x, w = ctx.saved_tensors
        dw = (dy * x).sum(0)
        return dy.mul_(w), {"": dw, "halved": dw / 2, "dropped": None}[ctx.fault], None


def product(fault=""):
    return Case(
        id="product",
        arguments=lambda make: (
            make.normal((8, 64), torch.float32).requires_grad_(),
            make.normal((64,), torch.float32).requires_grad_(),
            fault,
        ),
        kernel=Product.apply,
        reference=lambda x, w, fault: x * w,
        outputs=CLOSE,
        passes=("forward", "backward", "both"),
    )


def test_each_pass_is_a_case_whose_gradients_are_held_against_float64(device):
    results = results_of(product(), device)
    assert {name: (one.outcome, list(one.outputs)) for name, one in results.items()} == {
        "product-forward": ("ok", ["out"]),
        "product-backward": ("ok", ["grad_0", "grad_1"]),
        "product-both": ("ok", ["out", "grad_0", "grad_1"]),
    }
    assert 0 < results["product-backward"].outputs["grad_1"].rel_l2 < 1e-6


@pytest.mark.parametrize("fault", ["halved", "dropped"])
def test_a_wrong_gradient_fails_the_passes_that_have_it(fault, device):
    results = results_of(product(fault), device).values()
    assert [one.outcome for one in results] == ["ok", "wrong", "wrong"]
    assert all(one.message.startswith("grad_1:") for one in results if one.message)


def test_tolerances_and_bytes_can_be_given_by_name(device):
    outputs = {"y": CLOSE, "grad_0": CLOSE, "grad_1": replace(CLOSE, atol=0.5)}
    results = results_of(
        replace(product(), outputs=outputs, bytes_moved={"both": 7}, flops=512), device
    )
    assert [one.flops for one in results.values()] == [512, 0, 0]
    assert [one.bytes_moved for one in results.values()] == [4352, 6656, 7]
    assert results["product-both"].outputs["grad_1"].atol == 0.5

    del outputs["grad_1"]
    message = results_of(replace(product(), outputs=outputs), device)["product-both"].message
    assert message == "['grad_1'] have no tolerance. Add them to `outputs`"
    with pytest.raises(ValueError, match='as in "grad_x"'):
        expanded(replace(product(), outputs={"y": CLOSE}))


def test_each_pass_of_a_sweep_is_a_sweep():
    (case,) = sweep(lambda rows: product(), rows=[8])
    assert [(one.id, one.sweep) for one in expanded(case)][1] == (
        "product-rows8-backward",
        "product-backward",
    )


class Scale(nn.Module):
    def __init__(self, fault=""):
        super().__init__()
        self.weight, self.fault = nn.Parameter(torch.linspace(1, 2, 64)), fault

    def forward(self, x):
        return Product.apply(x, self.weight, self.fault)


class PlainScale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(64))

    def forward(self, x):
        return x * self.weight


def of_modules(kernel, reference):
    def arguments(make):
        return {"x": make.normal((8, 64), torch.float32).requires_grad_()}

    return replace(product(), arguments=arguments, kernel=kernel, reference=reference)


def test_a_modules_reference_gets_its_weights_and_neither_is_changed(device):
    kernel, reference = Scale(), PlainScale()
    both = results_of(of_modules(kernel, reference), device)["product-both"]
    assert (both.outcome, list(both.outputs)) == ("ok", ["out", "grad_x", "grad_weight"])
    assert both.own_source_digest not in ("", both.reference_digest)
    assert (kernel.weight.grad, reference.weight.any().item()) == (None, False)

    faulty = results_of(of_modules(Scale("halved"), reference), device)["product-backward"]
    assert faulty.message.startswith("grad_weight:")


@pytest.mark.parametrize("reference", [nn.Linear(64, 64), lambda x: x])
def test_a_reference_with_other_parameters_is_a_mistake(reference, device):
    for result in results_of(of_modules(Scale(), reference), device).values():
        assert (result.outcome, "{'weight': (64,)}" in result.message) == ("misdeclared", True)


def test_a_module_made_in_the_arguments_has_gradients_too(device):
    case = replace(
        product(),
        arguments=lambda make: {
            "m": Scale().to(make.device),
            "x": make.normal((8, 64), torch.float32),
        },
        kernel=lambda m, x: m(x),
        reference=lambda m, x: x * m.weight,
    )
    result = results_of(case, device)["product-backward"]
    assert (result.outcome, list(result.outputs)) == ("ok", ["grad_m.weight"])
