"""Write the generated tables: the results from the baselines, and the commands from the parser.

With --check, fail if they differ. In a page, a table stands between `<!-- table: NAME -->` and
`<!-- end -->`.
"""

import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from command_tables import argument_rows, command_rows

from kernelgate.gate.figures import figures_of
from kernelgate.records.schema import Baseline, CaseResult, Device
from kernelgate.records.store import Store
from kernelgate.records.toolchains import toolchain_of

ROOT = Path(__file__).resolve().parent.parent
PAGES = "README.md", "docs/results.md", "docs/reference.md"
H100 = Device(arch="sm_90", name="NVIDIA H100 80GB HBM3")
H200 = Device(arch="sm_90", name="NVIDIA H200")
INTERPRETER = Device(arch="cpu", name="interpreter")
BLOCK = re.compile(r"(<!-- table: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


_PAGED, _LATENT = "decode_attention", "latent_attention"
HEADLINE = {
    "qk_norm_rope-1x4096-q32k8d128-bf16": "QK norm and RoPE, 4,096 tokens",
    "qk_norm_rope_backward-1x4096-q32k8d128-bf16": "Its backward pass",
    "qkv_norm_rope_append-1-q32kv8d128-bf16": "The same with a cache write, one token",
    "nvfp4-1x24x4096x128-bf16": "NVFP4, 4,096 tokens",
    "fmha_decode-1x4096-q32kv8d128-bf16": "Decode attention, 4,096 keys",
    "decode_attention-16x4096-q32kv8d128-page16-bf16": "The same, paged, 16 sequences",
}
# By table: the files of its cases.
FAMILIES = {
    "decoding": ("decoding",),
    "in a model": ("norm_rope", "paged_append"),
    "rope": ("qkv_split", "qkv_cache", "decode_norm_rope", "rope_3d"),
    "qk norm": ("qk_norm",),
    "nvfp4": ("nvfp4",),
    "attention": ("attention", "latent"),
}
# These libraries are no dependencies. Each time, in µs, was taken once by our method on an H100.
OTHER_LIBRARIES = {
    "qkv_split_norm_rope-small": ("FlashRT", 3.47),
    "qkv_split_norm_rope-vl_512": ("FlashRT", 7.49),
    "qkv_split_norm_rope-wan_4096": ("FlashRT", 48.8),
    "qkv_split_joint3_cat-joint3_small": ("FlashRT", 4.47),
    "qkv_split_joint3_cat-joint3_vla": ("FlashRT", 43.2),
    "qkv_split_rope_kvcache-pi05_decoder_gqa_kvcache": ("FlashRT", 1.56),
    "decode_q_stage_h24": ("FlashRT", 1.53),
    "decode_kvwrite_devpos_h8": ("FlashRT", 1.52),
    "rope_3d-1x1-q32k8d128-bf16": ("vLLM-Omni", 1.76),
    "rope_3d-1x4096-q32k8d128-bf16": ("vLLM-Omni", 182.5),
    "nvfp4-2x8x256x128-bf16": ("FastVideo", 8.2),
    "nvfp4-1x12x32768x128-bf16": ("FastVideo", 173.4),
    "decode_attention-1x4096-q32kv8d128-page16-bf16": ("FlashInfer", 15.4),
    "decode_attention-1x32768-q32kv8d128-page16-bf16": ("FlashInfer", 53.8),
    "decode_attention-16x4096-q32kv8d128-page16-bf16": ("FlashInfer", 96.6),
    "decode_attention-64x1024-q32kv8d128-page16-bf16": ("FlashInfer", 94.5),
    f"{_PAGED}-16x4096-q32kv8d128-t4-page16-bf16": ("FlashAttention 3", 95.8),
    f"{_PAGED}-16x4096-q32kv8d128-t8-page16-bf16": ("FlashAttention 3", 95.7),
    f"{_PAGED}-1x4096-q32kv8d128-page16-fp8-bf16": ("XQA", 10.8),
    f"{_PAGED}-16x4096-q32kv8d128-page16-fp8-bf16": ("XQA", 56.2),
    f"{_PAGED}-64x4096-q32kv8d128-page16-fp8-bf16": ("XQA", 201.2),
    f"{_PAGED}-16x4096-q32kv8d128-t4-page16-fp8-bf16": ("FlashAttention 3", 63.2),
    f"{_PAGED}-16x4096-q32kv8d128-t8-page16-fp8-bf16": ("FlashAttention 3", 63.6),
    f"{_LATENT}-1x32768-q16d576v512-page64-bf16": ("FlashMLA", 46.5),
    f"{_LATENT}-32x4096-q16d576v512-page64-bf16": ("FlashMLA", 59.6),
    f"{_LATENT}-32x4096-q128d576v512-page64-bf16": ("FlashMLA", 77.6),
}
# By case: the function, and who provides its outputs.
HOST_COSTS = {
    "qk_norm_forward-4x1024-q8kv4d128-bf16": ("qk_norm_forward", "given"),
    "qk_norm_backward-4x1024-q8kv4d128-bf16": ("qk_norm_backward", "given"),
    "qkv_split_norm_rope-wan_2520": ("qkv_split_norm_rope_bf16", "given"),
    "qkv_split_joint3_cat-joint3_vla": ("qkv_split_joint3_cat_bf16", "given"),
    "qkv_split_rope_kvcache-prefill_2x1100": ("qkv_split_rope_kvcache_bf16", "given"),
    "decode_kvwrite_devpos_h8": ("decode_k_norm_rope_kvwrite_devpos_bf16", "given"),
    "qkv_norm_rope_append-4096-q32kv8d128-bf16": ("qkv_norm_rope_append", "allocated"),
    "qk_norm_rope-1x4096-q32k8d128-bf16": ("qk_norm_rope", "allocated"),
    "qk_norm_rope_backward-1x4096-q32k8d128-bf16": ("qk_norm_rope, backward", "allocated"),
    "rope_3d-1x4096-q32k8d128-bf16": ("triton_qk_norm_rope", "allocated"),
    "nvfp4-1x24x4096x128-bf16": ("fake_quantize_nvfp4", "allocated"),
    "fmha_decode-1x4096-q32kv8d128-bf16": ("fmha_multihead_decode_raw", "allocated"),
    "decode_attention-1x4096-q32kv8d128-page16-bf16": ("decode_attention", "allocated"),
}

Results = dict[str, CaseResult]


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    rule = "|" + "---|" * left + "--:|" * (len(header) - left) + "\n"
    title, *lines = (f"| {' | '.join(row)} |\n" for row in (header, *rows))
    return "".join([title, rule, *lines])


def time_us(result: CaseResult) -> float:
    return figures_of(result, H100).time_us or sys.exit(f"{result.id}: the baseline has no time")


def speed_cells(result: CaseResult, peers: Sequence[str]) -> list[str]:
    figures = figures_of(result, H100)
    if not figures.share_of_copy_speed:
        sys.exit(f"{result.id}: the baseline has no time for its copy")
    speedups = [figures.speedups.get(peer) for peer in peers]
    return [
        f"{time_us(result):.2f}",
        f"{1 / figures.share_of_copy_speed:.2f}×",
        *(f"{x:.{2 if x < 10 else 1}f}×" if x else "–" for x in speedups),
    ]


def headline(h100: Results, newer: Sequence[Baseline]) -> str:
    rows = []
    for case, operation in HEADLINE.items():
        time, *ratios = speed_cells(h100[case], ["compile"])
        other_times = [f"{time_us(results_of(one)[case]):.2f}" for one in newer]
        rows.append([operation, time, *other_times, *ratios])
    times = "µs", *(f"With {toolchain_of(one).label}" for one in newer)
    return markdown(["In bf16", *times, "Time over a copy", "Speedup over `torch.compile`"], rows)


def other_tritons() -> str:
    rows = []
    for device in H100, H200:
        oldest, *others = baselines_of(device)
        before = results_of(oldest)
        for other in others:
            shared = [case for case in other.cases if case.id in before]
            changes = [time_us(case) / time_us(before[case.id]) - 1 for case in shared]
            spread = (f"{summary(changes):+.1%}" for summary in (min, statistics.median, max))
            rows.append([device.name, toolchain_of(other).label, *spread])
    return markdown(["Card", "Release", "Least change", "Median", "Most"], rows, left=2)


def family(files: Sequence[str], h100: Results, h200: Results) -> str:
    interpreted, shown = results_of(baselines_of(INTERPRETER)[0]), HEADLINE | OTHER_LIBRARIES
    cases = [case for case in h100.values() if Path(case.file).stem in files]
    # One that also runs in the interpreter is tiny, but a single token is a real shape.
    cases = [case for case in cases if case.id in shown or case.id not in interpreted]
    cases.sort(key=lambda case: (case.id.partition("-")[0], case.bytes_moved, case.id))
    peers = ["compile", "eager", *(["sdpa"] if any("sdpa" in case.peers for case in cases) else [])]
    rows = [
        [
            case.id,
            *speed_cells(case, peers),
            f"{figures_of(case, H100).rel_l2_error:.1e}",
            f"{time_us(h200[case.id]):.2f}" if case.id in h200 else "–",
        ]
        for case in cases
    ]
    speedups = [f"vs {peer}" for peer in peers]
    return markdown(["Case", "µs", "Over copy", *speedups, "Error", "H200, µs"], rows)


def other_libraries(h100: Results) -> str:
    rows = [
        [case, library, f"{theirs:g}", f"{theirs / time_us(h100[case]):.2f}×"]
        for case, (library, theirs) in OTHER_LIBRARIES.items()
    ]
    return markdown(["Case", "Library", "Its µs", "Our speedup"], rows, left=2)


def host_costs(h100: Results) -> str:
    rows = []
    for case, (function, outputs) in HOST_COSTS.items():
        result = h100[case]
        if not (result.host_us and result.add_host_us):
            sys.exit(f"{case}: the baseline has no host cost")
        adds = result.host_us / result.add_host_us / len(result.launches)
        rows.append([function, outputs, f"{result.host_us:.1f}", f"{adds:.2f}"])
    return markdown(["Function", "Outputs", "µs", "Adds per launch"], rows, left=2)


def toolchain(baseline: Baseline) -> str:
    accepted = baseline.acceptances_by_case()
    named = {
        "torch {torch}, Triton {triton} and driver {driver}".format(**accepted[case.id].versions)
        for case in baseline.cases
    }
    return f"Measured on an {H100.name}, with {', or '.join(sorted(named))}.\n"


def baselines_of(device: Device) -> list[Baseline]:
    """The oldest Triton's first. Only that one is timed beside `torch.compile`."""
    stored = sorted(Store(ROOT / "baselines").read_baselines(device), key=toolchain_of)
    return stored or sys.exit(f"there is no baseline for the {device.name}")


def results_of(baseline: Baseline) -> Results:
    return {case.id: case for case in baseline.cases}


def tables() -> dict[str, str]:
    baseline = baselines_of(H100)[0]
    h100, h200 = results_of(baseline), results_of(baselines_of(H200)[0])
    shown = {file for files in FAMILIES.values() for file in files}
    if left_out := {Path(case.file).stem for case in baseline.cases} - shown:
        sys.exit(f"no table shows the cases of {sorted(left_out)}. Add them to FAMILIES.")
    return {
        "toolchain": toolchain(baseline),
        "headline": f"{toolchain(baseline)}\n{headline(h100, baselines_of(H100)[1:][-1:])}",
        "other tritons": other_tritons(),
        **{name: family(files, h100, h200) for name, files in FAMILIES.items()},
        "other libraries": other_libraries(results_of(baselines_of(H100)[-1])),
        "host cost": host_costs(h100),
        "commands": markdown(["Command", "What it does"], command_rows(), left=2),
        "arguments": markdown(["Argument", "Commands", "Meaning"], argument_rows(), left=3),
    }


if __name__ == "__main__":
    by_name = tables()
    for page in PAGES:
        text = (ROOT / page).read_text(encoding="utf-8")
        current = BLOCK.sub(lambda found: f"{found[1]}\n{by_name[found[2]]}\n{found[3]}", text)
        if "--check" not in sys.argv:
            (ROOT / page).write_text(current, encoding="utf-8")
        elif current != text:
            sys.exit(f"The tables in {page} are out of date. Run: nox -s headline")
