"""Sum up a JSON report of these cases: each operation's time over its floor, and its worst shapes.

The floor of attention is a read of its bytes. That of the other operations is a copy.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

LEAST_BYTES = 50e6  # below that, the launch is much of the time
WORST_SHOWN = 5
FAULTS = "wrong", "crashed", "misdeclared"


def bytes_of(case: dict[str, Any]) -> float:
    return float(case["gb_per_s"] * case["time_us"] * 1e3)


def ratios_by_operation(cases: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    fastest_reads: dict[int, float] = {}
    for case in (one for one in cases if one["id"].startswith("read-")):
        size = round(bytes_of(case) / 2**20) * 2**20
        fastest_reads[size] = min(case["time_us"], fastest_reads.get(size, np.inf))
    sizes = sorted(fastest_reads)

    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for case in cases:
        operation = case["id"].partition("-")[0]
        if operation == "read" or bytes_of(case) < LEAST_BYTES:
            continue
        if not operation.endswith("attention"):
            ratios[operation][case["id"]] = 1 / case["share_of_copy_speed"]
        elif sizes and sizes[0] <= bytes_of(case) <= sizes[-1]:
            read_us = np.interp(bytes_of(case), sizes, [fastest_reads[size] for size in sizes])
            ratios[operation][case["id"]] = float(case["time_us"] / read_us)
        else:
            sys.exit('The reads are missing. If you choose cases with -k, add "or read".')
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="what `kernelgate bench --json` wrote")
    cases = json.loads(parser.parse_args().report.read_text(encoding="utf-8"))["cases"]
    unfit = [x["id"] for x in cases if x["verdict"] in FAULTS or not x["gb_per_s"]]
    by_operation = ratios_by_operation([case for case in cases if case["id"] not in unfit])
    for operation, ratios in by_operation.items():
        mean = statistics.geometric_mean(ratios.values())
        print(f"{operation}: {mean:.2f} times its floor, over {len(ratios)} shapes. The worst:")
        for name in sorted(ratios, key=ratios.__getitem__, reverse=True)[:WORST_SHOWN]:
            print(f"  {ratios[name]:.2f}  {name}")
    if unfit:
        sys.exit(f"These are wrong or have no valid time, and are left out: {', '.join(unfit)}")
    if not by_operation:
        sys.exit(f"The report has no case that moves {LEAST_BYTES / 1e6:g} MB or more.")


if __name__ == "__main__":
    main()
