import pytest
from msgspec.structs import replace

from kernelgate.cli import main
from kernelgate.gate.builds import accept_build, judge_build
from kernelgate.gate.reasons import Why
from kernelgate.records.files import to_json
from kernelgate.records.schema import Build, BuildFailure, CompiledKernel
from tests.support import commit, whys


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
        assembly_hash="code",
    )
    return replace(made, **changes)


def build(*kernels, **changes):
    return replace(Build(triton="3.6.0", path="cases", kernels=[*kernels], failures=[]), **changes)


ROPE, ON_AMD = kernel("rope"), kernel(arch="gfx942")
BASELINE = accept_build(build(kernel(), ROPE, ON_AMD), None, "First")


@pytest.mark.parametrize(
    ("now", "status", "faults"),
    [
        (build(kernel(registers=64, assembly_hash="other"), ROPE), "passed", []),
        (build(kernel(spill_bytes=0, store_bytes=16), ROPE), "passed", []),
        (build(kernel(), path="cases/norm.py"), "passed", []),
        (build(kernel(spill_bytes=16), ROPE), "failed", [Why.MORE_SPILLS]),
        (build(kernel(load_bytes=4), ROPE), "failed", [Why.NARROWER_ACCESS]),
        (build(kernel(store_bytes=2), ROPE), "failed", [Why.NARROWER_ACCESS]),
        (build(kernel(name="_renamed", load_bytes=4), ROPE), "failed", [Why.NARROWER_ACCESS]),
        (build(kernel(name="_first", spill_bytes=0, load_bytes=4), kernel(), ROPE), "passed", []),
        (build(kernel(), kernel(name="_second"), ROPE), "failed", [Why.NEW_AND_SPILLS]),
        (build(kernel()), "failed", [Why.NO_LAUNCH]),
        (build(kernel(), ROPE, kernel("new")), "failed", [Why.NEW_AND_SPILLS]),
        (build(kernel(), ROPE, kernel("new", spill_bytes=0)), "could not judge", []),
        (build(kernel("theirs"), path="elsewhere"), "could not judge", []),
    ],
)
def test_a_build_against_its_baseline(now, status, faults):
    judgement = judge_build(now, BASELINE)
    assert judgement.status.value == status
    assert [whys([one.reason])[-1] for one in judgement.regressions] == faults


def test_accepting_keeps_other_architectures_and_drops_what_is_gone():
    worse = kernel(spill_bytes=16)
    assert accept_build(build(worse), BASELINE, "Why").kernels == [ON_AMD, worse]
    assert accept_build(build(worse), BASELINE, "Why", ["n*"]).kernels == [ON_AMD, worse, ROPE]
    assert accept_build(build(kernel(), ROPE), BASELINE, "Why") is BASELINE


def test_a_build_is_gated_once_it_is_accepted(store, tmp_path):
    def command(name, made, *more):
        (tmp_path / "build.json").write_text(to_json(made))
        return main([name, "build.json", *more])

    assert command("gate", build(kernel())) == 2
    assert command("accept", build(kernel()), "--reason=First") == 0
    assert (command("gate", build(kernel())), command("gate", build(kernel(load_bytes=2)))) == (
        0,
        1,
    )

    failed = build(failures=[BuildFailure(case="norm", arch="sm_90", message="rejected")])
    for unfit in (failed, build(kernel(), commit=commit(dirty=True))):
        assert command("accept", unfit, "--reason=Why") == 2
    assert store.build_baseline_for("3.6.0").kernels == [kernel()]


def accept_into(store, made):
    return store.write_baseline(accept_build(made, store.build_baseline_for(made.triton), "Why"))


@pytest.mark.parametrize(
    ("triton", "judged_by"),
    [
        ("3.7.1", "3.7.1"),
        ("3.7.0", "3.7.1"),
        ("3.8.0+git1", "3.7.1"),
        ("3.10.0", "3.9.0"),
        ("3.5.0", "3.6.0"),
    ],
)
def test_a_build_is_judged_by_its_own_minor_release_or_else_the_nearest(triton, judged_by, store):
    for held in ("3.6.0", "3.9.0", "3.7.1"):
        accept_into(store, build(kernel(), triton=held))
    assert store.build_baseline_for(triton).triton == judged_by


def test_an_upgrade_that_spills_fails_once_and_then_both_baselines_stay(store):
    accept_into(store, build(kernel(), ON_AMD))
    upgraded = build(kernel(spill_bytes=968), triton="3.10.0")
    first = judge_build(upgraded, store.build_baseline_for("3.10.0"))
    assert (first.status.value, first.borrowed_from) == ("failed", "3.6.0")
    accept_into(store, upgraded)
    assert judge_build(upgraded, store.build_baseline_for("3.10.0")).status.value == "passed"
    assert store.build_baseline_for("3.10.0").kernels == [ON_AMD, kernel(spill_bytes=968)]
    assert store.build_baseline_for("3.6.0").kernels == [ON_AMD, kernel()]


def test_a_patch_release_moves_the_baseline_of_its_minor_release(store):
    path = accept_into(store, build(kernel()))
    assert accept_into(store, build(kernel(registers=48), triton="3.6.1")) == path
    assert store.build_baseline_for("3.6.0").kernels == [kernel(registers=48)]
