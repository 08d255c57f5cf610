"""What only a GPU can show of decode attention: graphs, compilation, memory and large sizes."""

import pytest
import torch
import triton

from kernelgate import kernels, refs
from kernelgate.suite.attention import cache_case, fmha_case
from tests.kernels.attention_support import assert_matches_reference, both_layouts_of_v, lengths
from tests.kernels.support import arguments_of, assert_right, every_dtype, same_bits

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("fp8", [False, True], ids=["bf16", "fp8"])
@pytest.mark.parametrize("queries", [(), (4,), (4, 0, 2), (8, 8, 1), (64, 3, 17)], ids=str)
@pytest.mark.parametrize("head_shape", [(32, 8, 128), (64, 8, 64), (8, 4, 256)], ids=str)
def test_each_tiling_for_fp8_and_for_several_queries(head_shape, queries, fp8, device):
    counts = [5000, 70, 1234][: len(queries) or 3]
    assert_right(cache_case(counts, head_shape, queries=queries, fp8=fp8), device)


@pytest.mark.caching_allocator
@pytest.mark.parametrize("page_size", [0, 16])
@pytest.mark.parametrize("batch", [1, 4])
def test_a_graph_captured_at_length_1_is_the_call_at_any_length(batch, page_size, device):
    """The same bits mean the same splits, and so the same speed."""
    arguments = arguments_of(cache_case([8000] * batch, page_size=page_size, sinks=True), device)
    arguments["seq_lens"].fill_(1)
    kernels.decode_attention(**arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = kernels.decode_attention(**arguments)
    for counts in ([8000] * 4, [1] * 4, [4097, 0, 8000, 33], [0] * 4, [8000] * 4):
        arguments["seq_lens"].copy_(lengths(counts[:batch], device))
        if page_size:
            arguments["block_table"].copy_(arguments["block_table"].roll(3))
        graph.replay()
        assert all(map(same_bits, replayed, assert_matches_reference(arguments)))


@pytest.mark.caching_allocator
@pytest.mark.parametrize(
    "case",
    [fmha_case((1, 32, 8, 8192, 128)), cache_case([5000, 7, 900, 64])],
    ids=["even", "balanced"],
)
def test_calls_back_to_back_wait_for_each_other(case, device):
    """Each call reads the last one's result, and gets its workspace from the allocator."""
    arguments = arguments_of(case, device)

    def chain(wait):
        q = arguments["q"]
        for _ in range(50):
            q, _ = case.kernel(**arguments | {"q": q, "scale": 4.0})
            wait()
        return q

    expected = chain(torch.cuda.synchronize)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = chain(lambda: None)
    for _ in range(20):
        graph.replay()
        assert same_bits(replayed, expected)


@pytest.mark.caching_allocator
@pytest.mark.parametrize(
    "case_of",
    [
        lambda keys: fmha_case((1, 28, 4, keys, 72)),
        lambda keys: fmha_case((1, 28, 4, keys, 72), dense_v=True),
        lambda keys: cache_case([keys, 5], (28, 4, 72)),
    ],
    ids=["v-view", "v-dense", "paged"],
)
def test_memory_does_not_grow_with_the_cache(case_of, device):
    for keys in (4096, 131072):
        arguments = arguments_of(case_of(keys), device)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        case_of(keys).kernel(**arguments)
        assert torch.cuda.max_memory_allocated() - before < 4 * 2**20


@pytest.mark.parametrize(
    "case_of",
    [
        lambda batch, keys: fmha_case((batch, 10, 2, keys, 96), n_comp=keys // 3, swa_len=keys),
        lambda batch, keys: cache_case([keys] * batch, (10, 2, 96), window=keys),
    ],
    ids=["fmha", "paged"],
)
def test_after_a_few_sizes_others_compile_nothing(case_of, device, monkeypatch):
    def call(batch, keys):
        case_of(batch, keys).kernel(**arguments_of(case_of(batch, keys), device))

    for batch in (1, 3):
        for keys in (20, 64, 1001, 1024):
            call(batch, keys)
    compiled = []
    monkeypatch.setattr(
        triton.knobs.runtime,
        "jit_post_compile_hook",
        lambda **about: compiled.append(about["repr"]),
    )
    for batch in (1, 3):
        for keys in (1, 2, 16, 17, 128, 300, 2048, 3000, 70_000):
            call(batch, keys)
    assert compiled == []


@both_layouts_of_v
@pytest.mark.parametrize("batch", [2, 9, 17, 40, 70])
def test_each_tiling_that_a_batch_size_selects(batch, dense_v, device):
    assert_right(fmha_case((batch, 32, 8, 520, 128), dense_v=dense_v), device)


@every_dtype
@pytest.mark.parametrize(
    "case_of",
    [
        lambda dtype: fmha_case((9, 128, 1, 1153, 512), dtype, n_comp=1024, swa_len=100, bias=True),
        lambda dtype: fmha_case((2, 8, 1, 140_000, 128), dtype, queries=2),
        lambda dtype: cache_case([3000, 0, 1152, 40, 5000], (128, 1, 512), dtype, page_size=64),
        lambda dtype: cache_case([i * 37 % 900 for i in range(300)], (16, 2, 256), dtype),
    ],
    ids=["compressed-history", "long", "paged-512", "many-sequences"],
)
def test_large_calls(case_of, dtype, device):
    assert_right(case_of(dtype), device)


@pytest.mark.parametrize("room", [0, 1000], ids=["even", "balanced"])
@pytest.mark.usefixtures("much_memory")
def test_more_sequences_than_a_short_grid_axis_holds(room, device):
    arguments = arguments_of(cache_case([16] * 4, (2, 1, 32), room=room), device)
    o, lse = assert_matches_reference(arguments)
    for name in ("q", "seq_lens", "block_table"):
        arguments[name] = torch.cat([arguments[name]] * 17_500)
    many_o, many_lse = kernels.decode_attention(**arguments)
    assert same_bits(many_o, torch.cat([o] * 17_500))
    assert same_bits(many_lse, torch.cat([lse] * 17_500))


@pytest.mark.usefixtures("much_memory")
@pytest.mark.parametrize("batch", [1, 3])
def test_pages_beyond_4_gib_and_two_to_the_31_elements(batch, device):
    arguments = arguments_of(cache_case([1000] * batch), device)
    expected = assert_matches_reference(arguments)
    count = len(arguments["k_cache"])
    pool = arguments["k_cache"].new_zeros(2**17 + 2 * count, 16, 8, 128)
    pool[-2 * count :] = torch.cat([arguments["k_cache"], arguments["v_cache"]])
    assert pool[: -2 * count].numel() == 2**31
    far = {"k_cache": pool[:-count], "v_cache": pool[count:]}
    far["block_table"] = arguments["block_table"] + 2**17
    assert all(map(same_bits, kernels.decode_attention(**arguments | far), expected))


@pytest.mark.usefixtures("much_memory")
@both_layouts_of_v
def test_one_head_of_more_than_two_to_the_31_elements(dense_v, device):
    small = arguments_of(fmha_case((1, 4, 1, 512, 128)), device)
    keys = 2**24 + 2**18
    k = small["k"].new_zeros(1, 1, keys, 128)
    v = k.new_zeros(1, 1, 128, keys) if dense_v else k.mT
    k[:, :, -512:] = small["k"]
    v[..., -512:] = small["k"].mT
    o, lse = kernels.fmha_multihead_decode_raw(**small | {"k": k, "v": v, "swa_len": 512})
    expected = refs.fmha_multihead_decode_raw(**small | {"v": small["k"].mT})
    torch.testing.assert_close((o, lse), expected, rtol=2**-7, atol=2**-9)


def test_the_launch_goes_to_the_tensors_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.cuda.device(0):
        assert_right(cache_case([5000, 7]), torch.device("cuda", 1))
