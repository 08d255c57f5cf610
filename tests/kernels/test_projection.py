"""The projections of a decoding step, against their references in float64."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

from kernelgate.kernels.projection import forms, functions
from kernelgate.kernels.projection.forms import Norm
from kernelgate.kernels.projection.functions import Experts
from kernelgate.kernels.runtime.hardware import Hardware, hardware_for
from kernelgate.refs import projection as refs

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@pytest.fixture
def draw(device):
    generator = torch.Generator().manual_seed(0)

    def normal(dtype, *shape, std=1.0):
        return (std * torch.randn(shape, generator=generator)).to(device, dtype)

    return normal


def assert_as_precise_as_eager(name, *given, **named):
    wide, wide_named = tree_map_only(torch.Tensor, torch.Tensor.double, (given, named))
    truth, eager = getattr(refs, name)(*wide, **wide_named), getattr(refs, name)(*given, **named)
    ours = getattr(functions, name)(*given, **named)
    assert (ours.shape, ours.dtype) == (eager.shape, eager.dtype)
    ours, eager = ((one - truth).norm() / truth.norm() for one in (ours, eager))
    assert ours <= max(1.05 * eager, 1e-6)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("tokens", [1, 3, 16])
class TestEachForm:
    def test_q_k_and_v_after_a_norm(self, draw, tokens, dtype):
        sizes, width = (150, 34, 34), 200
        weights = [draw(dtype, size, width, std=0.1) for size in sizes]
        biases = [draw(dtype, 150), None, draw(dtype, 34)]
        norm, x = Norm(draw(dtype, width), eps=0.1), draw(dtype, tokens, width)
        assert_as_precise_as_eager("project", x, weights, biases, norm=norm)

    def test_a_residual(self, draw, tokens, dtype):
        x, residual = draw(dtype, tokens, 2560), draw(dtype, tokens, 128)
        weights = [draw(dtype, 128, 2560, std=0.02)]
        assert_as_precise_as_eager("project", x, weights, residual=residual)

    @pytest.mark.parametrize(("activation", "has_bias"), [("silu", False), ("gelu_tanh", True)])
    def test_gate_and_up(self, draw, tokens, dtype, activation, has_bias):
        weights = [draw(dtype, 301, 64, std=0.2) for _ in range(2)]
        biases = [draw(dtype, 301) for _ in range(2 * has_bias)]
        norm, x = Norm(draw(dtype, 64), eps=1e-6, offset=1.0), draw(dtype, tokens, 64)
        assert_as_precise_as_eager("project", x, weights, biases, norm=norm, activation=activation)

    @pytest.mark.parametrize(("count", "chosen", "normalises"), [(6, 2, True), (20, 3, False)])
    def test_experts(self, draw, tokens, dtype, count, chosen, normalises):
        shapes = (count, 72), (count, 2 * 24, 72), (count, 72, 24)
        weights = (draw(dtype, *shape, std=0.2) for shape in shapes)
        experts, x = Experts(*weights, "silu", chosen, normalises), draw(dtype, tokens, 72)
        assert_as_precise_as_eager("mix_experts", x, experts, residual=x if normalises else None)


@pytest.mark.parametrize("tokens", [1, 2])
def test_an_odd_width_and_results_in_fp32(draw, tokens):
    x, weight = draw(torch.bfloat16, tokens, 7), draw(torch.bfloat16, 5, 7)
    result = functions.project(x, [weight], dtype=torch.float32)
    torch.testing.assert_close(result, (x.double() @ weight.double().T).float())


def test_a_norm_of_rows_that_lie_apart(draw):
    x, residual = draw(torch.bfloat16, 40, 300)[:, 20:120], draw(torch.bfloat16, 40, 100)
    norm = Norm(draw(torch.float32, 100), eps=0.5, offset=1.0)
    assert_as_precise_as_eager("normalise", x, norm, residual=residual)


def test_experts_that_nobody_chose_are_not_used_and_nan_stays_in_its_token(draw):
    x, router = draw(torch.float32, 3, 16).abs(), draw(torch.float32, 8, 16).abs()
    gate_up, down = draw(torch.float32, 8, 32, 16), draw(torch.float32, 8, 16, 16)
    router[4:] *= -1
    gate_up[4:], down[4:], x[1] = torch.nan, torch.nan, torch.nan
    result = functions.mix_experts(x, Experts(router, gate_up, down, "silu", 2, True))
    assert result.isnan().sum(1).tolist() == [0, 16, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 16])
@pytest.mark.parametrize("width", [896, 3584, 18944, 53248])
def test_a_chain_of_overlapping_launches_equals_one_that_waits(draw, tokens, width):
    up, down = draw(torch.bfloat16, width, 1024, std=0.03), draw(torch.bfloat16, 1024, width)
    norm, start = Norm(draw(torch.bfloat16, 1024), 1e-6), draw(torch.bfloat16, tokens, 1024)

    def chain(between):
        x = start
        for _ in range(20):
            hidden = functions.project(x, [up, up], norm=norm, activation="silu")
            between()
            x = functions.project(hidden, [down], residual=x)
            between()
        return x

    expected, graph = chain(torch.cuda.synchronize), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = chain(lambda: None)
    for _ in range(20):
        graph.replay()
        assert torch.equal(result, expected)
    assert_as_precise_as_eager("project", draw(torch.bfloat16, tokens, width), [down])


@pytest.mark.parametrize("shared_kib", [64, 227])
@pytest.mark.parametrize(("rows", "weights"), [(40, 1), (70, 1), (130, 1), (70, 2), (130, 2)])
def test_the_tiles_that_a_card_gets(draw, rows, weights, shared_kib, monkeypatch, device):
    """On three multiprocessors, so that few rows reach each rule."""
    card = hardware_for("x", torch.empty(0, device=device))
    card = card._replace(multiprocessors=3, shared_bytes=min(shared_kib * 1024, card.shared_bytes))
    monkeypatch.setattr(forms, "INTERPRETED", False)
    monkeypatch.setattr(functions, "hardware_for", lambda *_: card)
    matrices = [draw(torch.bfloat16, rows, 1096, std=0.03) for _ in range(weights)]
    activation = "silu" if weights == 2 else None
    for tokens in 1, 5:
        x = draw(torch.bfloat16, tokens, 1096)
        assert_as_precise_as_eager("project", x, matrices, activation=activation)


@pytest.mark.parametrize("shared_bytes", [99 * 1024, 227 * 1024])
@pytest.mark.parametrize("itemsize", [2, 4])
@pytest.mark.parametrize(("rows", "width"), [(128, 2048), (576, 256), (1024, 3072), (4096, 4096)])
def test_a_part_of_a_tile_takes_several_loads(rows, width, itemsize, shared_bytes, monkeypatch):
    """With one, newer releases of Triton put all its rows in one bank of shared memory."""
    monkeypatch.setattr(forms, "INTERPRETED", False)
    tiles = forms.matrix_tiles(rows, width, 1, itemsize, Hardware(132, shared_bytes, True, True))
    part_bytes = tiles.rows * tiles.columns // tiles.parts * itemsize
    assert part_bytes >= 2 * tiles.warps * 32 * 16
