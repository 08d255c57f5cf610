"""Write the README's headline table from the H100's baseline. With --check, fail if it differs."""

import re
import sys
from pathlib import Path

from kernelgate.gate.figures import figures_of
from kernelgate.records.schema import Baseline, CaseResult, Device
from kernelgate.records.store import Store

ROOT = Path(__file__).resolve().parent.parent
H100 = Device(arch="sm_90", name="NVIDIA H100 80GB HBM3")
BLOCK = re.compile(r"(?<=<!-- .ci/headline.py writes this -->\n).*(?=<!-- end -->)", re.DOTALL)

# By case: the operation, and (B, L, heads, D).
ROWS = {
    "qk_norm_rope-1x4096-q32k8d128-bf16": ("Norm and RoPE, forward", "1, 4096, 32/8, 128"),
    "qk_norm_rope_backward-1x4096-q32k8d128-bf16": ("Its backward pass", "1, 4096, 32/8, 128"),
    "qkv_norm_rope_append-4096-q32kv8d128-bf16": (
        "Split, norm, RoPE and paged write",
        "1, 4096, 32/8, 128",
    ),
    "qkv_norm_rope_append-1-q32kv8d128-bf16": ("The same, one token", "1, 1, 32/8, 128"),
    "qk_norm_forward-4x1024-q8kv4d128-bf16": ("Packed QK norm, forward", "4, 1024, 8/4, 128"),
    "qk_norm_backward-4x1024-q8kv4d128-bf16": ("Its backward pass", "4, 1024, 8/4, 128"),
    "qkv_split_norm_rope-wan_2520": ("Split, norm across heads and RoPE", "1, 2520, 24, 128"),
    "rope_3d-1x4096-q32k8d128-bf16": ("Norm and 3D RoPE", "1, 4096, 32/8, 128"),
    "nvfp4-1x24x4096x128-bf16": ("NVFP4 fake quantisation", "1, 4096, 24, 128"),
    "fmha_decode-1x4096-q32kv8d128-bf16": ("Decode attention", "1, 4096, 32/8, 128"),
    "fmha_decode-16x4096-q32kv8d128-bf16": ("The same, in a batch", "16, 4096, 32/8, 128"),
    "decode_attention-16x4096-q32kv8d128-page16-bf16": ("The same, paged", "16, 4096, 32/8, 128"),
}
PEERS = {"compile": "Speedup over `torch.compile`", "eager": "Over eager", "sdpa": "Over SDPA"}


def row_of(result: CaseResult) -> list[str]:
    figures = figures_of(result, H100)
    if not (figures.time_us and figures.share_of_copy_speed):
        sys.exit(f"{result.id}: the baseline has no time for it, or for its copy")
    operation, shape = ROWS[result.id]
    speedups = [figures.speedups.get(peer) for peer in PEERS]
    return [
        operation,
        f"({shape})",
        f"{figures.time_us:.2f}",
        f"{1 / figures.share_of_copy_speed:.2f}×",
        *(f"{x:.{2 if x < 10 else 1}f}×" if x else "–" for x in speedups),
    ]


def block_of(baseline: Baseline) -> str:
    results, accepted = {case.id: case for case in baseline.cases}, baseline.acceptances_by_case()
    toolchains = {
        f"torch {accepted[case].versions['torch']} and Triton {accepted[case].versions['triton']}"
        for case in ROWS
    }
    header = ["Operation", "(B, L, heads, D)", "µs", "Time over copy", *PEERS.values()]
    alignment = ["---"] * 2 + ["--:"] * (len(header) - 2)
    rows = [header, alignment, *(row_of(results[case]) for case in ROWS)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"\nbf16 on an {H100.name}, with {', or '.join(sorted(toolchains))}.\n\n{table}\n"


if __name__ == "__main__":
    readme, stored = ROOT / "README.md", Store(ROOT / "baselines").read_baseline(H100)
    if stored is None:
        sys.exit(f"there is no baseline for the {H100.name}")
    text = readme.read_text(encoding="utf-8")
    (before, after) = BLOCK.split(text)
    current = before + block_of(stored) + after
    if "--check" not in sys.argv:
        readme.write_text(current, encoding="utf-8")
    elif current != text:
        sys.exit("The README's table differs from the baseline. Run: nox -s headline")
