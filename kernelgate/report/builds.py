"""A build's resource figures as a terminal table."""

from kernelgate.console import print_line, print_table
from kernelgate.gate.builds import BuildJudgement
from kernelgate.gate.judgement import Step
from kernelgate.report.sentences import words
from kernelgate.report.wording import STATUS_STYLES


def print_build_report(judgement: BuildJudgement) -> None:
    header = ["Case", "Kernel", "Arch", "Registers", "Spill B", "Shared B", "Load B", "Store B"]
    kernels = sorted(judgement.build.kernels, key=lambda kernel: (kernel.case, kernel.kernel))
    rows = [
        [
            kernel.case,
            kernel.label,
            kernel.arch,
            str(kernel.registers),
            str(kernel.spill_bytes),
            str(kernel.shared_bytes),
            str(kernel.load_bytes),
            str(kernel.store_bytes),
            kernel.assembly_hash[:8],
        ]
        for kernel in kernels
    ]
    print_table([*header, "Code"], rows, left=3)
    print_line("Load and store are a thread's widest global accesses.")
    for line in _skipped(judgement):
        print_line(line, "yellow")
    for where, message in _faults(judgement):
        print_line(f"{where}:", "red")
        for line in message.splitlines():
            print_line(f"  {line}")
    print_line(_summarise(judgement), f"bold {STATUS_STYLES[judgement.status]}")


def build_as_step(judgement: BuildJudgement) -> Step:
    faults = [f"{where}: {message}" for where, message in _faults(judgement)]
    return Step("build", judgement.status, (_summarise(judgement), *faults, *_skipped(judgement)))


def _faults(judgement: BuildJudgement) -> list[tuple[str, str]]:
    faults = [(one.case, one.arch, one.message) for one in judgement.build.failures]
    faults += [(one.case, one.arch, words(one.reason)) for one in judgement.regressions]
    return [(f"{case} for {arch}", text) for case, arch, text in faults]


def _skipped(judgement: BuildJudgement) -> list[str]:
    reasons = {one.case: one.message for one in judgement.build.skipped}
    return [f"{case} cannot be built without a GPU: {why}" for case, why in reasons.items()]


def _summarise(judgement: BuildJudgement) -> str:
    build = judgement.build
    spilling = sum(kernel.spill_bytes > 0 for kernel in build.kernels)
    reused = f" and {build.reused} unchanged since the baseline" if build.reused else ""
    new, skipped = len(judgement.new_cases), len(_skipped(judgement))
    against = f", against {judgement.borrowed_from}'s baseline" if judgement.borrowed_from else ""
    return (
        f"Triton {build.triton}{against}: "
        f"{len(build.kernels) - build.reused} kernels compiled{reused}, "
        f"{spilling} with spills; "
        f"{len(build.failures)} failures, {len(judgement.regressions)} regressions"
        + (f"; cases that cannot be built without a GPU: {skipped}" if skipped else "")
        + (f"; cases without a build baseline: {new}." if new else ".")
    )
