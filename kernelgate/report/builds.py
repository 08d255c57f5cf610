"""A build's resource figures as a terminal table."""

from kernelgate.console import print_line, print_table
from kernelgate.gate.builds import BuildJudgement
from kernelgate.gate.judgement import Step
from kernelgate.report.terminal import STATUS_STYLES


def print_build_report(judgement: BuildJudgement) -> None:
    header = ["Case", "Kernel", "Arch", "Registers", "Spill B", "Shared B", "Load B", "Store B"]
    kernels = sorted(judgement.build.kernels, key=lambda kernel: (kernel.case, kernel.kernel))
    rows = [
        [
            kernel.case,
            kernel.kernel,
            kernel.arch,
            str(kernel.registers),
            str(kernel.spill_bytes),
            str(kernel.shared_bytes),
            str(kernel.load_bytes),
            str(kernel.store_bytes),
            kernel.binary_hash[:8],
        ]
        for kernel in kernels
    ]
    print_table([*header, "Code"], rows, left=3)
    print_line("Load and store are a thread's widest global accesses.")
    for failure in (*judgement.build.failures, *judgement.regressions):
        print_line(f"{failure.case} for {failure.arch}:", "red")
        for line in failure.message.splitlines():
            print_line(f"  {line}")
    print_line(_summarise(judgement), f"bold {STATUS_STYLES[judgement.status]}")


def build_as_step(judgement: BuildJudgement) -> Step:
    faults = [
        f"{failure.case} for {failure.arch}: {failure.message}"
        for failure in (*judgement.build.failures, *judgement.regressions)
    ]
    return Step("build", judgement.status, (_summarise(judgement), *faults))


def _summarise(judgement: BuildJudgement) -> str:
    build = judgement.build
    spilling = sum(kernel.spill_bytes > 0 for kernel in build.kernels)
    reused = f" and {build.reused} unchanged since the baseline" if build.reused else ""
    new = len(judgement.new_cases)
    return (
        f"Triton {build.triton}: {len(build.kernels) - build.reused} kernels compiled{reused}, "
        f"{spilling} with spills; "
        f"{len(build.failures)} failures, {len(judgement.regressions)} regressions"
        + (f"; cases without a build baseline for this Triton: {new}." if new else ".")
    )
