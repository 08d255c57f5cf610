"""Compiling with no GPU. `nox -s build` does the whole suite; these test the figures."""

import json

import pytest

from kernelgate.cli import main
from kernelgate.measure.offline.resources import widest_amd_access, widest_ptx_access

CASES = """
import dataclasses
import torch, triton, triton.language as tl
from kernelgate.kernels import qk_norm_backward
from kernelgate.suite.qk_norm import Shape, backward_case, forward_case

@triton.jit
def rejected(x):
    tl.store(x + tl.arange(0, 3), 0.0)

@triton.jit
def spilling(x):
    index = tl.arange(0, 16384)
    values = tl.load(x + index)
    tl.store(x + index, values - tl.sum(values))

WIDEST_BACKWARD = backward_case(Shape(2, 9, 3, 1, 256, torch.float32))

def with_options(inp, abs_max, **rest):
    view = inp.transpose(0, 1).contiguous().transpose(0, 1)
    qk_norm_backward(inp=view, abs_max=torch.empty(1, device=inp.device), **rest)

def variant(name, length=64, head_dim=72, **changes):
    case = forward_case(Shape(2, length, 5, 1, head_dim, torch.bfloat16))
    return dataclasses.replace(case, id=name, **changes)

CASES = [
    variant("d72"),
    variant("another length", length=1001),
    variant("odd head size", head_dim=71),
    dataclasses.replace(WIDEST_BACKWARD, id="options", kernel=with_options),
    variant("spilling", kernel=lambda r_rms, **_: spilling[(1,)](r_rms, num_warps=1)),
    variant("rejected", kernel=lambda r_rms, **_: rejected[(1,)](r_rms)),
]
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    (folder / "cases.py").write_text(CASES)
    code = main(
        ["build", str(folder / "cases.py"), "--arch", "sm_90", "gfx942", f"--json={folder}/b.json"]
    )
    record = json.loads((folder / "b.json").read_text())
    kernels = {(kernel["case"], kernel["arch"]): kernel for kernel in record["kernels"]}
    return code, kernels, record["failures"]


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
def test_widths_follow_the_alignment_of_the_real_call(built, arch):
    _, kernels, _ = built
    assert (kernels["d72", arch]["load_bytes"], kernels["d72", arch]["store_bytes"]) == (16, 16)
    assert kernels["odd head size", arch]["store_bytes"] == 4  # r_rms; the heads go 2 at a time


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
def test_views_and_abs_max_compile_though_no_timed_case_uses_them(built, arch):
    _, kernels, _ = built
    assert kernels["options", arch]["load_bytes"] == 16


def test_registers_and_spills_are_read(built):
    _, kernels, _ = built
    assert 16 <= kernels["d72", "sm_90"]["registers"] <= 128
    assert kernels["d72", "sm_90"]["spill_bytes"] == 0
    assert kernels["spilling", "sm_90"]["spill_bytes"] > 0


def test_the_hash_follows_the_code_which_does_not_depend_on_the_length(built):
    _, kernels, _ = built
    same, other_length, other = (
        kernels[case, "sm_90"]["code_hash"] for case in ("d72", "another length", "odd head size")
    )
    assert same == other_length != other


def test_code_that_the_compiler_rejects_fails_the_build(built):
    code, _, failures = built
    assert code == 1
    assert [(f["case"], f["arch"]) for f in failures] == [
        ("rejected", "sm_90"),
        ("rejected", "gfx942"),
    ]
    assert "power of 2" in failures[0]["message"]


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        ("CASES = sys.exit()", 2, "SystemExit"),
        ("CASES = pytest.importorskip('absent')", 2, "kernelgate: cannot import"),
        ("CASES = [case('gone', lambda out, x: sys.exit(), 8)]", 1, "SystemExit"),
        ("CASES = [case('gone', lambda out, x: pytest.skip('no card'), 8)]", 1, "no card"),
    ],
    ids=["file-exits", "file-skips", "case-exits", "case-skips"],
)
def test_cases_that_exit_or_skip_are_no_pass(content, code, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    imports = "import sys, pytest\nfrom tests.measure.planted_cases import case\n"
    (tmp_path / "cases.py").write_text(imports + content)
    assert main(["build", "cases.py", "--arch=sm_90"]) == code
    assert cause in "".join(capsys.readouterr())


def test_an_unknown_architecture_is_named(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["build", "--arch", "sm90"]) == 2
    assert "'sm90'. Choose from: sm_80" in capsys.readouterr().err


def test_a_path_after_the_architectures_is_not_called_one(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tests").mkdir()
    assert main(["build", "--arch", "sm_90", "tests"]) == 2
    assert "tests is a path, and no architecture. Put it before --arch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("instruction", "opcode", "width"),
    [
        ("@%p1 ld.global.v4.b32 { %r1, %r2, %r3, %r4 }, [ %rd1 + 0 ];", "ld", 16),
        ("ld.global.L1::evict_last.L2::cache_hint.b16 { %rs1 }, [ %rd1 ], %rd2;", "ld", 2),
        ("st.global.v2.b32 [ %rd1 + 0 ], { %r1, %r2 };", "st", 8),
        ("cp.async.cg.shared.global [ %r1 + 0 ], [ %rd1 + 0 ], 0x10, %r2;", "ld", 16),
        ("ld.shared.v4.b32 { %r1, %r2, %r3, %r4 }, [ %r5 ];", "ld", 0),
        ("buffer_load_dwordx4 v[0:3], v4, s[0:3], 0 offen", "load", 16),
        ("global_store_short_d16_hi v[0:1], v2, off", "store", 2),
        ("global_load_ushort v1, v[2:3], off", "store", 0),
    ],
)
def test_access_widths(instruction, opcode, width):
    widest = widest_ptx_access if opcode in ("ld", "st") else widest_amd_access
    assert widest(instruction, opcode) == width


TOO_LARGE = """
import torch, triton, triton.language as tl
from kernelgate.measure import Case

@triton.jit
def three_products(a, b, out, steps):
    rows, columns, inner = tl.arange(0, 128), tl.arange(0, 256), tl.arange(0, 16)
    first = tl.zeros((128, 256), tl.float32)
    second, third = first, first
    for step in range(steps):
        left = tl.load(a + step * 2048 + rows[:, None] * 16 + inner)
        right = b + step * 4096 + inner[:, None] * 256 + columns
        first = tl.dot(left, tl.load(right), first)
        second = tl.dot(left, tl.load(right + 4096), second)
        third = tl.dot(left, tl.load(right + 8192), third)
    tl.store(out + rows[:, None] * 256 + columns, first * second * third)

@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 2048), 0.0)

def case(name, kernel):
    return Case(id=name, arguments=lambda make: [make.normal((65536,), torch.half)], kernel=kernel)

CASES = [
    case("products", lambda x: three_products[(1,)](x, x, x, 4, num_warps=8, num_stages=2)),
    case("threads", lambda x: fill[(1,)](x, num_warps=64)),
]
"""


def test_a_kernel_that_a_card_could_not_load_fails(tmp_path):
    (tmp_path / "cases.py").write_text(TOO_LARGE)
    options = "--arch=sm_100", f"--json={tmp_path}/b.json"
    assert main(["build", str(tmp_path / "cases.py"), *options]) == 1
    failures = json.loads((tmp_path / "b.json").read_text())["failures"]
    products, threads = (one["message"] for one in failures)
    assert products.endswith("columns of tensor memory, and sm_100 has 512")
    assert threads.endswith("2048 threads in a program, and sm_100 has 1024")
