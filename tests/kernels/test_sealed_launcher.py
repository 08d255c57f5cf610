"""The launcher steps aside where it is untested, and refuses what a replay would get wrong."""

import ast
import inspect
import traceback
import warnings

import pytest
import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from kernelgate.kernels.runtime import internals
from kernelgate.kernels.runtime.derivatives import Effects
from kernelgate.kernels.runtime.launch import launch
from kernelgate.kernels.runtime.replay import entry
from kernelgate.kernels.runtime.replay.plan import NotReplayable, allocate
from tests.kernels.every_function import FUNCTIONS
from tests.kernels.support import arguments_of
from tests.kernels.watched_launches import Watcher
from tests.support import ROOT, python


@pytest.fixture
def watcher(monkeypatch, device):
    monkeypatch.delenv("KERNELGATE_REPLAY", raising=False)
    return Watcher(monkeypatch, device)


def gone(*arguments):
    raise AttributeError("planted: no such name")


OBSTACLES = {
    "KERNELGATE_REPLAY is 0": lambda patch: patch.setenv("KERNELGATE_REPLAY", "0"),
    "untested with triton 4.0.0": lambda patch: patch.setattr(triton, "__version__", "4.0.0"),
    "untested with torch 2.99.0a0": lambda patch: patch.setattr(torch, "__version__", "2.99.0a0"),
    "could not be built": lambda patch: patch.setattr(internals, "guard_of", gone),
    "planted: no such name": lambda patch: patch.setattr(internals, "dispatching_to", gone),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_calls_go_through_tritons_dispatch_with_one_warning(reason, watcher, monkeypatch, device):
    cases = [FUNCTIONS[name] for name in ("qk_norm_forward", "qk_norm_rope")] * 2
    calls = [(case.kernel, arguments_of(case, device)) for case in cases]
    expected = [watcher.outcome_of_tritons_dispatch(*call) for call in calls]
    OBSTACLES[reason](monkeypatch)
    entry.forget_replays()
    with pytest.warns(RuntimeWarning, match=reason) as warned:
        assert [watcher.outcome(*call) for call in calls] == expected
    before = watcher.dispatches
    watcher.outcome(*calls[0])
    assert (len(warned), watcher.dispatches) == (1, before + 1)


def test_replays_can_be_tried_on_an_untested_release(watcher, monkeypatch, device):
    monkeypatch.setattr(triton, "__version__", "4.0.0")
    monkeypatch.setenv("KERNELGATE_REPLAY", "1")
    case = FUNCTIONS["qk_norm_forward"]
    for _ in range(3):
        case.kernel(**arguments_of(case, device))
    assert watcher.dispatches == 1


def test_a_setting_that_is_neither_0_nor_1_is_refused(watcher, monkeypatch, device):
    monkeypatch.setenv("KERNELGATE_REPLAY", "off")
    case = FUNCTIONS["qk_norm_forward"]
    with pytest.raises(ValueError, match="KERNELGATE_REPLAY: expected 0 or 1, got 'off'"):
        case.kernel(**arguments_of(case, device))


def test_a_bad_argument_does_not_end_replays(watcher, device):
    case = FUNCTIONS["qk_norm_forward"]
    arguments = arguments_of(case, device)
    with pytest.raises(ValueError, match=r"^eps") as raised:
        case.kernel(**arguments | {"eps": -1.0})
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        for _ in range(2):
            case.kernel(**arguments)
    assert (raised.value.__context__, watcher.dispatches) == (None, 1)


WITHOUT_THE_PRIVATE_NAMES = """
import sys, torch, torch._dynamo
from triton.runtime import interpreter
guards = sys.modules["torch._C._dynamo.guards"]
count = torch._C._len_torch_dispatch_stack
del guards.TensorGuards, torch._C._len_torch_dispatch_stack, interpreter._convert_float
from kernelgate import kernels, refs
torch._C._len_torch_dispatch_stack = count  # this release's own code still needs it
x = torch.randn(1, 1, 4, 16)
print(kernels.fake_quantize_nvfp4(x).equal(refs.fake_quantize_nvfp4(x)))
kernels.fake_quantize_q[1, 1](x, x, *x.stride(), *x.stride(), 1, "four", HEAD_DIM=16)
"""


def test_the_import_survives_lost_names_and_an_uncaught_error_shows_generated_lines():
    done = python("-c", WITHOUT_THE_PRIVATE_NAMES, TRITON_INTERPRET="1")
    assert done.stdout == "True\n", done.stderr
    assert "cannot make Triton" in done.stderr
    assert "    return _plan(_key, q, fake_q" in done.stderr


def test_only_one_module_uses_private_names():
    users = {
        path.name
        for path in (ROOT / "kernels").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute | ast.Import | ast.ImportFrom)
        for words in [ast.unparse(node).removeprefix("from ").removeprefix("import ")]
        if words.startswith(("torch", "triton", "tl.", "interpreter", "driver"))
        if "._" in words.replace(".__", "") or " _" in words
    }
    assert users == {"internals.py"}


@triton.jit
def takes_anything(x, extra):
    pass


def launching(x, extra=None):
    launch(takes_anything, 1, x.device, x=x, extra=extra)


MISTAKES = {
    "given a TensorDescriptor": lambda x: launching(x, TensorDescriptor.from_tensor(x, [16, 16])),
    "TensorDescriptor, which": lambda x: launching(
        x, (1, TensorDescriptor.from_tensor(x, [16, 16]))
    ),
    "an address as a number": lambda x: launching(x, x.data_ptr() + 64),
    "calls aten.zero_": lambda x: launching(x.zero_()),
    "calls aten.fill_": lambda x: allocate(x, (4,)).fill_(1),
    "calls aten.clone": lambda x: launching(x.T.contiguous()),
    "calls aten._local_scalar_dense": lambda x: launching(x, x[0, 0].item()),
    "returns a Tensor that is neither": lambda x: x[0],
    "returns a list": lambda x: [x],
}


def as_public_function(body):
    def function(x):
        return body(x)

    return entry.replayed(
        function, inspect.signature(function), tensors=["x"], effects=Effects("function", ["x"])
    )


@pytest.mark.parametrize("cause", MISTAKES)
def test_what_a_replay_would_get_wrong_is_an_error_when_planned(cause, watcher, device):
    x = torch.ones(1024, 1024, device=device)
    function = as_public_function(MISTAKES[cause])
    for _ in range(2):
        with pytest.raises(NotReplayable, match=f"^function cannot be replayed: .*{cause}"):
            function(x)
    assert (watcher.launches, x.all()) == ([], True)


def test_a_tensor_from_elsewhere_is_an_error_and_a_view_is_not(watcher, device):
    x, elsewhere = torch.ones(8, device=device), torch.ones(8, device=device)
    with pytest.raises(NotReplayable, match="neither part of an argument nor from allocate"):
        as_public_function(lambda x: launching(x, elsewhere))(x)
    as_public_function(lambda x: launching(x[1:], (3, 0.5, None)))(x)
    assert len(watcher.launches) == 1


def test_a_replay_shows_its_source_in_a_traceback(watcher, device):
    class Failing(list):
        def append(self, launched):
            raise RuntimeError("planted")

    watcher.launches = Failing()
    with pytest.raises(RuntimeError, match="planted") as raised:
        as_public_function(launching)(torch.ones(8, device=device))
    (frame,) = [one for one in traceback.extract_tb(raised.tb) if one.name == "replay"]
    assert "_stream" in frame.line
    assert "_at_x" in frame.line
