import pytest
from msgspec.structs import replace

from kernelgate.cli import main
from kernelgate.gate.builds import accept_build, judge_build
from kernelgate.records.files import to_json
from kernelgate.records.schema import Build, BuildFailure, CompiledKernel
from tests.support import commit


def kernel(case="norm", name="_norm", **changes):
    made = CompiledKernel(
        case=case,
        file=f"cases/{case}.py",
        arch="sm_90",
        kernel=name,
        registers=40,
        spill_bytes=8,
        shared_bytes=0,
        load_bytes=16,
        store_bytes=8,
        binary_hash="code",
    )
    return replace(made, **changes)


def build(*kernels, **changes):
    return replace(Build(triton="3.6.0", path="cases", kernels=[*kernels], failures=[]), **changes)


ROPE, ON_AMD = kernel("rope"), kernel(arch="gfx942")
BASELINE = accept_build(build(kernel(), ROPE, ON_AMD), None, "First")


@pytest.mark.parametrize(
    ("now", "status", "message"),
    [
        (build(kernel(registers=64, binary_hash="other"), ROPE), "passed", ""),
        (build(kernel(spill_bytes=0, store_bytes=16), ROPE), "passed", ""),
        (build(kernel(), path="cases/norm.py"), "passed", ""),
        (build(kernel(spill_bytes=16), ROPE), "failed", "spills grew from 8 to 16 bytes"),
        (build(kernel(load_bytes=4), ROPE), "failed", "load narrowed from 16 to 4"),
        (build(kernel(store_bytes=2), ROPE), "failed", "store narrowed from 8 to 2"),
        (build(kernel(name="_renamed", load_bytes=4), ROPE), "failed", "load narrowed"),
        (build(kernel(name="_first", spill_bytes=0, load_bytes=4), kernel(), ROPE), "passed", ""),
        (build(kernel(), kernel(name="_second"), ROPE), "failed", "is new, and spills 8 bytes"),
        (build(kernel()), "failed", "launches nothing now"),
        (build(kernel(), ROPE, kernel("new")), "failed", "is new, and spills"),
        (build(kernel(), ROPE, kernel("new", spill_bytes=0)), "could not judge", ""),
        (build(kernel("theirs"), path="elsewhere"), "could not judge", ""),
    ],
)
def test_a_build_against_its_baseline(now, status, message):
    judgement = judge_build(now, BASELINE)
    assert judgement.status.value == status
    assert [message in one.message for one in judgement.regressions] == [True] * bool(message)


def test_accepting_keeps_other_architectures_and_drops_what_is_gone():
    worse = kernel(spill_bytes=16)
    assert accept_build(build(worse), BASELINE, "Why").kernels == [ON_AMD, worse]
    assert accept_build(build(worse), BASELINE, "Why", ["n*"]).kernels == [ON_AMD, worse, ROPE]
    assert accept_build(build(kernel(), ROPE), BASELINE, "Why") is BASELINE


def test_each_triton_has_a_baseline_of_its_own(store, tmp_path, capsys):
    def command(name, made, *more):
        (tmp_path / "build.json").write_text(to_json(made))
        return main([name, "build.json", *more])

    assert command("gate", build(kernel())) == 2
    assert command("accept", build(kernel()), "--reason=First") == 0
    assert (command("gate", build(kernel())), command("gate", build(kernel(load_bytes=2)))) == (
        0,
        1,
    )
    newer = build(kernel(), triton="3.7.0+git1")
    assert command("gate", newer) == 2
    assert command("gate", newer, f"--baseline={store.build_baseline_path('3.6.0')}") == 2
    assert "is for Triton 3.6.0" in capsys.readouterr().err

    failed = build(failures=[BuildFailure(case="norm", arch="sm_90", message="rejected")])
    for unfit in (failed, build(kernel(), commit=commit(dirty=True))):
        assert command("accept", unfit, "--reason=Why") == 2
    assert store.read_build_baseline("3.6.0").kernels == [kernel()]
