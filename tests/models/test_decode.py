"""`generate(custom_generate=kernelgate.models.decode)`, against `generate` alone."""

import copy
import gc
import sys
import types
import weakref

import pytest
import torch

from kernelgate import models
from kernelgate.models import decodable, decoding
from tests.models.support import DECODERS, language_model, prompts, transformers

WITH_LOGITS = {"return_dict_in_generate": True, "output_logits": True, "output_scores": True}


def both_ways(model, inputs, **options):
    results = []
    for loop in ({"custom_generate": models.decode}, {}):
        torch.manual_seed(2)
        results.append(
            model.generate(**{"max_new_tokens": 6} | inputs | options, **WITH_LOGITS, **loop)
        )
    ours, theirs = results
    assert ours.sequences.tolist() == theirs.sequences.tolist()
    torch.testing.assert_close(ours.logits, theirs.logits, rtol=1e-4, atol=1e-4)
    assert len(ours.scores) == len(theirs.scores)
    return ours.sequences


@pytest.fixture
def llama(device):
    return language_model("Llama", device)


@pytest.mark.parametrize("family", DECODERS)
def test_each_family_gives_generates_own_tokens_and_is_left_as_it_was(family, device):
    model = language_model(family, device)
    before = repr(model), copy.deepcopy(model.state_dict())
    both_ways(model, prompts(device))
    assert repr(model) == before[0]
    torch.testing.assert_close(model.state_dict(), before[1], rtol=0, atol=0)
    if device.type == "cuda" and family not in ("Qwen3-MoE", "gpt-oss"):
        assert decoding._kept_steps[model][1].graph


def test_sampling_with_processors_and_several_replies(llama, device):
    options = {"do_sample": True, "top_k": 9, "temperature": 1.5, "repetition_penalty": 1.3}
    assert len(both_ways(llama, prompts(device), num_return_sequences=2, **options)) == 4


def test_rows_that_end_early_are_padded_and_streamed(llama, device):
    class Recorder(transformers.generation.BaseStreamer):
        def put(self, value):
            streamed.append(value.tolist())

        def end(self):
            streamed.append("end")

    streamed, free = [], both_ways(llama, prompts(device))
    ends = [free[0, 8].item(), free[1, 10].item()]
    ids = both_ways(llama, prompts(device), eos_token_id=ends, streamer=Recorder())
    assert (ids.shape[1] <= 11, ids[0, -1].item()) == (True, 0)
    assert streamed[: len(streamed) // 2] == streamed[len(streamed) // 2 :]


def test_a_stopping_criterion_one_token_and_embeddings(llama, device):
    stop = transformers.StoppingCriteriaList(
        [lambda ids, _, **__: ids[:, 0] * 0 + ids.shape[1] > 9]
    )
    assert both_ways(llama, prompts(device), stopping_criteria=stop).shape == (2, 10)
    assert both_ways(llama, prompts(device), max_new_tokens=1).shape == (2, 8)
    both_ways(llama, {"inputs_embeds": llama.get_input_embeddings()(prompts(device)["input_ids"])})


def test_the_cache_grows_and_a_second_call_reuses_the_step(llama, device, monkeypatch):
    monkeypatch.setattr(decoding, "_GRANULE", 2)
    both_ways(llama, prompts(device))
    _, step = decoding._kept_steps[llama]
    graph = step.graph
    both_ways(llama, {"input_ids": prompts(device)["input_ids"][:, 4:]})
    assert (decoding._kept_steps[llama][1], step.graph, step.capacity) == (step, graph, 12)


def test_it_follows_an_adapter_that_is_switched_off_and_weights_that_move(device):
    peft = pytest.importorskip("peft", reason="needs peft")
    adapter = peft.LoraConfig(
        target_modules=["v_proj"], init_lora_weights=False, task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(language_model("Qwen3", device), adapter)
    models.patch(model)
    adapted = both_ways(model, prompts(device), max_new_tokens=3)
    with model.disable_adapter():
        assert not torch.equal(both_ways(model, prompts(device), max_new_tokens=3), adapted)
    model.lm_head.weight.data = model.lm_head.weight.flip(0)
    both_ways(model, prompts(device), max_new_tokens=3)
    models.unpatch(model)


def test_a_deleted_model_takes_its_cache_along(device):
    model = language_model("Llama", device)
    both_ways(model, prompts(device), max_new_tokens=3)
    cache = weakref.ref(decoding._kept_steps[model][1].caches[0])
    del model
    gc.collect()
    assert cache() is None


@pytest.mark.filterwarnings("error:keys or values")
def test_an_fp8_cache_gives_nearly_the_same_logits(llama, device):
    options = (
        prompts(device) | WITH_LOGITS | {"max_new_tokens": 2, "custom_generate": models.decode}
    )
    exact, narrow = (llama.generate(**options, kv_cache_dtype=x).logits[1] for x in ("auto", "fp8"))
    assert 1e-3 < (narrow - exact).norm() / exact.norm() < 0.15
    assert decoding._kept_steps[llama][1].caches[0].dtype == torch.float8_e4m3fn


def test_a_reply_that_outgrows_the_fp8_scales_gives_a_warning(llama, device):
    with torch.no_grad():
        llama.model.embed_tokens.weight[1] = 0  # so that the prompt's values are all 0
        llama.model.layers[0].self_attn.v_proj.weight *= 1e4
    with pytest.warns(UserWarning, match="were clipped"):
        llama.generate(
            torch.ones(1, 3, dtype=torch.int64, device=device),
            max_new_tokens=3,
            suppress_tokens=[0, 1],
            custom_generate=models.decode,
            kv_cache_dtype="fp8",
        )


def test_a_projects_own_package_named_kernels_is_not_trusted(monkeypatch):
    hook = types.FunctionType((lambda: None).__code__, {"__name__": "kernels.mine"})
    monkeypatch.setitem(sys.modules, "kernels", types.ModuleType("kernels"))
    assert not decodable._is_trusted(hook)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (lambda model: {"num_beams": 2}, "beam search"),
        (lambda model: {"assistant_model": model}, "assisted generation"),
        (lambda model: {"output_hidden_states": True}, "output_hidden_states"),
        (lambda model: {"use_cache": False}, "use_cache=False"),
        (lambda model: {"cache_implementation": "static"}, "cache_implementation"),
        (lambda model: {"past_key_values": transformers.DynamicCache()}, "a cache of your own"),
        (
            lambda model: {"attention_mask": prompts(model.device)["attention_mask"].flip(1)},
            "padding on the right",
        ),
        (lambda model: model.lm_head.register_forward_hook(print) and {}, "the one on lm_head"),
        (lambda model: setattr(model.model.norm, "forward", abs) or {}, "a LlamaRMSNorm whose"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(llama, device, options, name):
    with pytest.raises(NotImplementedError, match=f"does not support .*{name}"):
        llama.generate(
            **prompts(device) | options(llama), max_new_tokens=2, custom_generate=models.decode
        )


def test_another_family_is_refused(device):
    model = language_model("Qwen3-VL", device)
    with pytest.raises(
        NotImplementedError, match=r"Qwen3VLForConditionalGeneration\. It takes Llama"
    ):
        model.generate(**prompts(device), max_new_tokens=2, custom_generate=models.decode)


def test_real_weights_give_the_same_text(device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {type(error).__name__}")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    inputs = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt"
    )
    ids = both_ways(model.to(device), dict(inputs.to(device)), max_new_tokens=6)
    assert tokenizer.decode(ids[0, -6:]) == "The capital of France is Paris"
