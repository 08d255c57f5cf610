"""`qk_norm_rope` and its gradients, against PyTorch's autograd in float64."""

import math

import pytest
import torch

from kernelgate import kernels, refs
from kernelgate.measure import TensorFactory
from kernelgate.suite.norm_rope import Shape, backward_case, forward_arguments, forward_case
from tests.kernels.support import (
    LAYOUTS,
    SPOILERS,
    assert_right,
    every_dtype,
    every_other_channel,
    same_bits,
)

SMALL = Shape(2, 5, 4, 2, 16, torch.float32)
INPUTS = ("q", "k", "q_weight", "k_weight")
# Of a tensor's largest value: one rounding, and a little for fp32's own errors.
LIMITS = {torch.float32: 2**-18, torch.float16: 1.1 * 2**-11, torch.bfloat16: 1.1 * 2**-8}


def arguments_for(shape, device, **changes):
    return forward_arguments(shape, TensorFactory(device)) | changes


def with_random_gradient(outputs, dtype):
    make = TensorFactory(outputs[0].device)
    return sum((output * make.normal(output.shape, dtype).flip(-1)).sum() for output in outputs)


def plain_sum(outputs, dtype):
    return outputs[0].sum() + outputs[1].sum()


def differentiate(function, arguments, wanted, loss, dtype):
    leaves = {name: arguments[name].detach().requires_grad_() for name in wanted}
    outputs = function(**arguments | leaves)
    gradients = torch.autograd.grad(
        loss(outputs, dtype), list(leaves.values()), materialize_grads=True
    )
    return dict(zip(["q_out", "k_out", *wanted], [*outputs, *gradients], strict=True))


def assert_as_float64(arguments, wanted=INPUTS, loss=with_random_gradient):
    dtype = arguments["q"].dtype
    exact = {n: x.double() if torch.is_tensor(x) else x for n, x in arguments.items()}
    truth = differentiate(refs.qk_norm_rope, exact, wanted, loss, dtype)
    results = differentiate(kernels.qk_norm_rope, arguments, wanted, loss, dtype)
    for name, ours in results.items():
        assert ours.dtype == arguments[name.removesuffix("_out")].dtype
        largest = truth[name].abs().max().item() if ours.numel() else 0
        limit = LIMITS[ours.dtype] * largest
        torch.testing.assert_close(
            ours.double(), truth[name], rtol=0, atol=limit, msg=lambda text, n=name: f"{n}: {text}"
        )
    return results


@every_dtype
@pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "pairs"])
@pytest.mark.parametrize("rotated", [16, 6, 0])
def test_outputs_and_gradients(dtype, interleaved, rotated, device):
    shape = SMALL._replace(dtype=dtype, interleaved=interleaved, rotated=rotated)
    assert_as_float64(arguments_for(shape, device))


@pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "pairs"])
@pytest.mark.parametrize(
    ("q_heads", "k_heads", "head_dim", "rotated"),
    [(1, 1, 4, 2), (5, 3, 72, 72), (16, 8, 80, 20), (12, 4, 96, 64), (2, 1, 510, 256)],
)
def test_head_counts_and_sizes(q_heads, k_heads, head_dim, rotated, interleaved, device):
    length = 2 if device.type == "cpu" else 333
    shape = Shape(2, length, q_heads, k_heads, head_dim, torch.bfloat16, rotated, interleaved)
    assert_as_float64(arguments_for(shape, device))


def test_each_program_sweeps_many_tiles(device):
    length = 150 if device.type == "cpu" else 20_001
    assert_as_float64(arguments_for(Shape(2, length, 2, 1, 256, torch.bfloat16), device))


@pytest.mark.parametrize(
    "wanted", [("q_weight", "k_weight"), ("q", "k"), ("q",), ("k_weight",), ("k", "q_weight")]
)
def test_only_some_inputs_need_a_gradient(wanted, device):
    assert_as_float64(arguments_for(SMALL, device), wanted)


@pytest.mark.parametrize(
    "loss",
    [
        plain_sum,
        lambda outputs, dtype: outputs[1].sum(),
        lambda outputs, dtype: with_random_gradient(
            [x.permute(3, 2, 1, 0) for x in outputs], dtype
        ),
    ],
    ids=["all-strides-0", "q-unused", "transposed"],
)
def test_a_gradient_of_any_strides(loss, device):
    assert_as_float64(arguments_for(SMALL, device), loss=loss)


@pytest.mark.parametrize(("batch", "length"), [(0, 5), (2, 0)])
def test_without_tokens_the_weights_gradients_are_0(batch, length, device):
    arguments = arguments_for(SMALL._replace(batch=batch, length=length), device)
    results = assert_as_float64(arguments, loss=plain_sum)
    assert results["q_weight"].tolist() == results["k_weight"].tolist() == [0] * 16


@pytest.mark.parametrize("absent", [["q_weight"], ["k_weight"], ["q_weight", "k_weight"]])
def test_a_weight_of_none_skips_the_norm(absent, device):
    arguments = arguments_for(SMALL, device, **dict.fromkeys(absent))
    assert_as_float64(arguments, [name for name in INPUTS if name not in absent])


@pytest.mark.parametrize("options", [{"weight_offset": 1.0}, {"eps": 0.5}, {"eps": 0.0}], ids=str)
@pytest.mark.filterwarnings("ignore:.* encountered in")  # numpy's, for masked rows
def test_options(options, device):
    assert_as_float64(arguments_for(SMALL, device, **options))


def test_fp32_weights_and_a_table_for_each_batch_row(device):
    arguments = arguments_for(SMALL, device)
    arguments |= {name: arguments[name].bfloat16() for name in "qk"}
    arguments |= {n: torch.cat([arguments[n], arguments[n].flip(1)]) for n in ("cos", "sin")}
    assert_as_float64(arguments)


@pytest.mark.filterwarnings("ignore:.* encountered in")
def test_known_values(device):
    q = torch.tensor([1.0, -1, 1, -1], device=device).view(1, 1, 1, 4) * 3
    weight = torch.tensor([0.0, 1, 2, 3], device=device)
    quarter_turn = q.new_zeros(1, 1, 1), q.new_ones(1, 1, 1)
    ours = kernels.qk_norm_rope(q, q, weight, None, *quarter_turn, eps=0, weight_offset=1)
    expected = [[2, 1, 3, -4], [3, 3, 3, -3]]
    assert [x.flatten().tolist() for x in ours] == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize("case", [forward_case, backward_case])
@pytest.mark.parametrize("layout", [*LAYOUTS, "every-other-channel"])
def test_views_are_read_and_left_unchanged(case, layout, device):
    def as_views(arguments, make):
        views = {}
        for number, (name, dense) in enumerate(arguments.items()):
            if torch.is_tensor(dense) and layout in LAYOUTS:
                parent_shape, view = LAYOUTS[layout](dense.shape, number)
                parent = make.normal(parent_shape, dense.dtype).fill_(math.nan)
                views[name] = view(parent).copy_(dense)
            elif torch.is_tensor(dense) and dense.ndim == 4:
                views[name] = every_other_channel(dense)
        return views

    assert_right(case(SMALL._replace(dtype=torch.bfloat16)), device, as_views)


def test_only_inputs_are_saved_for_the_backward_pass(device):
    arguments = arguments_for(SMALL, device, k_weight=None)
    arguments["q"].requires_grad_()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.data_ptr()), print):
        kernels.qk_norm_rope(**arguments)
    assert saved == [arguments[name].data_ptr() for name in ("q", "q_weight", "cos", "sin")]


def test_the_same_inputs_give_the_same_bits(device):
    arguments = arguments_for(SMALL if device.type == "cpu" else Shape(2, 2000), device)
    dtype = arguments["q"].dtype
    first, *others = (
        differentiate(kernels.qk_norm_rope, arguments, INPUTS, with_random_gradient, dtype)
        for _ in range(3)
    )
    assert all(same_bits(first[name], other[name]) for other in others for name in first)


def test_a_second_derivative_is_refused(device):
    arguments = arguments_for(SMALL, device)
    q = arguments["q"].requires_grad_()
    loss = kernels.qk_norm_rope(**arguments)[0].square().sum()
    (gradient,) = torch.autograd.grad(loss, q, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.sum().backward()


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_each_tensor_is_checked(spoiler, device):
    spoil, error = SPOILERS[spoiler]
    arguments = arguments_for(SMALL, device)
    for name in INPUTS[2:] if spoiler == "last-dimension-not-dense" else [*INPUTS, "cos", "sin"]:
        with pytest.raises(error, match=f"^{name}: expected .+, got "):
            kernels.qk_norm_rope(**arguments | {name: spoil(arguments[name])})


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("q", lambda x: x[..., :15], ValueError, "an even D"),
        ("k", lambda x: x[:, :4], ValueError, r"\(2, 5, 2, 16\), got \(2, 4, 2, 16\)"),
        ("cos", lambda x: x.repeat(1, 1, 2), ValueError, "R/2 at most 8"),
        ("cos", lambda x: x[:, :4], ValueError, r"\(2 or 1, 5, R/2\)"),
        ("cos", lambda x: x.requires_grad_(), ValueError, "do not require grad"),
        ("eps", lambda x: -x, ValueError, "at least 0"),
        ("interleaved", lambda x: "no", TypeError, "a bool, got str"),
        ("weight_offset", lambda x: math.nan, ValueError, "got nan"),
    ],
)
def test_wrong_values_are_named(name, spoil, error, message, device):
    arguments = arguments_for(SMALL, device)
    with pytest.raises(error, match=f"^{name}.*{message}"):
        kernels.qk_norm_rope(**arguments | {name: spoil(arguments[name])})


@pytest.mark.gpu
@pytest.mark.usefixtures("much_memory")
@pytest.mark.parametrize("axis", range(4))
def test_elements_that_lie_more_than_two_to_the_31_apart(axis, device):
    arguments = arguments_for(SMALL._replace(dtype=torch.bfloat16), device)
    q = arguments["q"]
    strides = list(q.stride())
    strides[axis] = (2**31 + 2**20) // (q.shape[axis] - 1)
    arguments["q"] = q.new_empty(2**31 + 2**21).as_strided(q.shape, strides).copy_(q)
    assert_as_float64(arguments)
