"""Every declared case against its reference: at full size on a GPU, else the small ones."""

import pytest
import torch

from kernelgate.measure import TensorFactory
from kernelgate.measure.cases.discovery import load_suite
from kernelgate.measure.cases.outputs import name_outputs
from kernelgate.measure.correctness.first_call import check_case
from kernelgate.measure.correctness.later_calls import check_later_calls
from kernelgate.measure.timing.compiled_peer import compiled_peer
from kernelgate.suite.decoding import sampling_case

CASES = {case.id: case for case in load_suite().cases}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.id, marks=() if case.interpretable else pytest.mark.gpu)
        for case in CASES.values()
    ],
)
def test_the_kernel_matches_its_reference(case, device):
    check = check_case(case, device)
    # Without a GPU, `bench` checks the later calls of these same cases.
    later = check_later_calls(case, device, check.outputs).problems if device.type == "cuda" else []
    problems = check.problems or later
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    "case_id", [case.id for case in CASES.values() if case.eager and case.interpretable]
)
def test_the_eager_peer_does_the_references_work(case_id, device):
    case = CASES[case_id]
    arguments = case.arguments(TensorFactory(device))
    results = case.eager(**arguments)
    results = [results] if isinstance(results, torch.Tensor) else results
    given = case.arguments(TensorFactory(device))
    expected = name_outputs(case, case.reference(**given), given)
    for result, output in zip(results, expected.values(), strict=True):
        assert torch.equal(result[~result.isnan()], output[~output.isnan()])


@pytest.mark.parametrize("case_id", [case.id for case in CASES.values() if case.interpretable])
def test_the_compiled_peer_is_one_graph(case_id):
    case = CASES[case_id]
    peer = case.eager or case.reference
    traced, plain = (case.arguments(TensorFactory("cpu")) for _ in range(2))
    results = compiled_peer(peer, traced, "eager")(**traced)
    torch.testing.assert_close(results, peer(**plain), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("case_id", "megabytes"),
    [
        ("qk_norm_forward-4x1024-q8kv4d128-bf16", 33.8),
        ("qk_norm_forward-4x1024-q8kv4d128-fp32", 67.3),
        ("qk_norm_forward-4x1024-q16kv2d128-bf16", 42.2),
        ("qk_norm_backward-4x1024-q8kv4d128-bf16", 46.3),
        ("qk_norm_backward-4x1024-q8kv4d128-fp32", 92.5),
        ("qk_norm_backward-4x1024-q16kv2d128-bf16", 61.1),
        ("qkv_split_norm_rope-small", 0.56),
        ("qkv_split_norm_rope-vl_512", 8.7),
        ("qkv_split_norm_rope-wan_1k", 25.7),
        ("qkv_split_norm_rope-wan_2520", 63.2),
        ("qkv_split_norm_rope-wan_4096", 102.8),
        ("qkv_split_joint3_cat-joint3_small", 0.99),
        ("qkv_split_joint3_cat-joint3_vla", 95.4),
        ("qkv_split_rope_kvcache-pi05_decoder_gqa_kvcache", 0.11),
        ("rope_3d-1x1-q32k8d128-bf16", 0.02),
        ("rope_3d-1x256-q32k8d128-bf16", 5.4),
        ("rope_3d-1x1024-q32k8d128-bf16", 21.5),
        ("rope_3d-1x4096-q32k8d128-bf16", 86.0),
        ("nvfp4-2x8x256x128-bf16", 2.1),
        ("nvfp4-4x16x256x128-bf16", 8.4),
        ("nvfp4-1x24x4096x128-bf16", 50.3),
        ("nvfp4-1x12x32768x128-bf16", 201.3),
        ("nvfp4_q-1x24x4096x128-bf16", 50.3),
        ("nvfp4_kv-1x24x4096x128-bf16", 100.7),
        ("fmha_decode-1x128-q1kv1d64-bf16", 0.03),
        ("fmha_decode-1x32768-q1kv1d64-window128-bf16", 0.03),
        ("fmha_decode-1x4096-q32kv8d128-bf16", 16.8),
        ("fmha_decode-1x1152-q128kv1d512-bf16", 2.6),
        ("fmha_decode-32x1152-q128kv1d512-bf16", 83.9),
        ("decode_attention-1x32768-q32kv8d128-page16-bf16", 134.2),
        ("decode_attention-16ragged32768-q32kv8d128-page16-bf16", 134.5),
    ],
)
def test_bytes_moved_counts_each_input_and_output_once(case_id, megabytes):
    assert round(CASES[case_id].bytes_moved / 1e6, 1 if megabytes > 1 else 2) == megabytes


def test_the_peer_for_choosing_tokens_chooses_the_references():
    case = sampling_case(8, 500)
    arguments = case.arguments(TensorFactory("cpu"))
    assert torch.equal(case.eager(**arguments), case.reference(**arguments))
