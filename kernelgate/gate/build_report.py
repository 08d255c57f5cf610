"""A build's resource figures as a terminal table."""

from kernelgate.gate.text import print_line, print_table
from kernelgate.records.schema import Build


def print_build_report(build: Build) -> None:
    header = ["Case", "Kernel", "Arch", "Registers", "Spill B", "Shared B", "Load B", "Store B"]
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
            kernel.code_hash[:8],
        ]
        for kernel in sorted(build.kernels, key=lambda kernel: (kernel.case, kernel.kernel))
    ]
    print_table([*header, "Code"], rows, left=3)
    for failure in build.failures:
        print_line(f"{failure.case} for {failure.arch}:", "red")
        for line in failure.message.splitlines():
            print_line(f"  {line}")
    spilling = sum(kernel.spill_bytes > 0 for kernel in build.kernels)
    print_line(
        f"Triton {build.triton}: {len(build.kernels)} kernels compiled, {spilling} with spills; "
        f"{len(build.failures)} failures. Load and store are a thread's widest global accesses.",
        "bold red" if build.failures else "bold green",
    )
