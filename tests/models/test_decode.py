"""`generate(custom_generate=kernelgate.models.decode)`, against `generate` alone."""

import copy
import functools
import gc
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from kernelgate import models
from kernelgate.models import decoding
from kernelgate.models.generation import refusals
from kernelgate.models.generation.fused_path import FusedPath
from tests.models.every_family import tiny_model
from tests.models.support import (
    CACHE,
    DECODERS,
    WITH_LOGITS,
    both_ways,
    kept_step,
    language_model,
    prompts,
    tokenizer_of_letters,
    transformers,
)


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
    assert isinstance(kept_step(model).path, FusedPath)
    if device.type == "cuda" and family not in ("Qwen3-MoE", "gpt-oss"):
        assert kept_step(model).graph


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
    step = kept_step(llama)
    graph = step.graph
    both_ways(llama, {name: x[:, 1:] for name, x in prompts(device).items()})
    assert (kept_step(llama), step.graph, step.cache.capacity) == (step, graph, 12)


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


@pytest.mark.parametrize("family", ["Llama", "Gemma 2"])
def test_a_deleted_model_takes_its_cache_along(family, device):
    model = language_model(family, device)
    model.generate = functools.partial(model.generate, max_new_tokens=3)
    both_ways(model, prompts(device), max_new_tokens=3)
    cache = weakref.ref(kept_step(model).cache.stores[0].keys)
    del model
    gc.collect()
    assert cache() is None


def test_a_projects_own_package_named_kernels_is_not_trusted(monkeypatch):
    hook = types.FunctionType((lambda: None).__code__, {"__name__": "kernels.mine"})
    monkeypatch.setitem(sys.modules, "kernels", types.ModuleType("kernels"))
    assert not refusals.is_trusted(hook)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (lambda model: {"num_beams": 2}, "beam search"),
        (lambda model: {"assistant_model": model}, "assisted generation"),
        (lambda model: {"output_hidden_states": True}, "output_hidden_states"),
        (lambda model: {"use_cache": False}, "use_cache=False"),
        (lambda model: {"cache_implementation": "static"}, "cache_implementation"),
        (lambda model: model.lm_head.register_forward_hook(print) and {}, "the one on lm_head"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(llama, device, options, name):
    with pytest.raises(NotImplementedError, match=f"does not support .*{name}"):
        llama.generate(
            **prompts(device) | options(llama), max_new_tokens=2, custom_generate=models.decode
        )


def test_real_weights_give_the_same_text(device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {type(error).__name__}")
    chat = [
        {"role": "user", "content": "What is the capital of France?"},
        {"role": "assistant", "content": "The capital of France"},
    ]
    inputs = tokenizer.apply_chat_template(chat, continue_final_message=True, return_tensors="pt")
    ids = both_ways(model.to(device), dict(inputs.to(device)), max_new_tokens=2)
    assert tokenizer.decode(ids[0, -6:]) == "The capital of France is Paris"


def test_a_callers_limit_on_length_takes_the_place_of_the_configs(llama, device):
    longer = transformers.StoppingCriteriaList([transformers.MaxLengthCriteria(11)])
    assert (
        both_ways(llama, prompts(device), max_new_tokens=2, stopping_criteria=longer).shape[1] == 11
    )


def test_stop_strings_end_a_reply(llama, device):
    tokenizer = tokenizer_of_letters()
    prompt = {"input_ids": prompts(device)["input_ids"][:1]}
    stop = tokenizer.decode(both_ways(llama, prompt)[0, 8:10])
    assert both_ways(llama, prompt, stop_strings=stop, tokenizer=tokenizer).shape[1] == 10


def test_a_streamer_works_through_a_wrapper(llama, device):
    streamer = transformers.TextIteratorStreamer(
        tokenizer_of_letters(), skip_prompt=True, timeout=5
    )
    ids = llama.generate(
        prompts(device)["input_ids"][:1],
        max_new_tokens=3,
        streamer=streamer,
        custom_generate=lambda *given, **named: models.decode(*given, **named),
    )
    assert "".join(streamer) == streamer.tokenizer.decode(ids[0, -3:])


@pytest.mark.parametrize("family", ["Qwen2", "Gemma 2", "qwen3_5_text"])
@pytest.mark.parametrize("has_windows", [True, False])
def test_a_chat_passes_its_cache_from_turn_to_turn(family, has_windows, device):
    model = (language_model if family[0].isupper() else tiny_model)(family, device)
    config = model.config if has_windows or not family[0].isupper() else None

    def chat(**loop):
        inputs, cache, logits = prompts(device), transformers.DynamicCache(config=config), []
        for _ in range(2):
            # It ends early, when one more step has already started.
            stop = [
                lambda ids, _, end=inputs["input_ids"].shape[1] + 3, **__: (
                    ids[:, 0] * 0 + ids.shape[1] >= end
                )
            ]
            options = {"max_new_tokens": 9, "stopping_criteria": stop, CACHE: cache, **WITH_LOGITS}
            reply = model.generate(**inputs, **options, **loop)
            assert reply[CACHE] is cache
            logits += reply.logits
            ids = torch.cat([reply.sequences, reply.sequences[:1, :2].expand(2, 2)], dim=1)
            inputs = {
                "input_ids": ids,
                "attention_mask": F.pad(inputs["attention_mask"], (0, 5), value=1),
            }
        return logits

    torch.testing.assert_close(chat(custom_generate=models.decode), chat(), rtol=1e-4, atol=1e-4)


def test_a_layer_with_a_window_keeps_only_that(device):
    model = language_model("Qwen2", device)
    both_ways(model, prompts(device), max_new_tokens=8)
    assert [store.slots for store in kept_step(model).cache.stores.values()] == [5, 1024]


def test_padding_may_lie_anywhere_but_not_in_a_window(llama, device):
    inputs = prompts(device)
    inputs["attention_mask"][0, 2:4] = 0
    both_ways(llama, inputs)
    with pytest.raises(NotImplementedError, match="a window with padding that is not on the left"):
        both_ways(language_model("Mistral", device), inputs)


def test_threads_decode_at_once_while_another_samples(device):
    model, is_done = language_model("Gemma 2", device), threading.Event()
    ids = prompts(device)["input_ids"][:1]

    def ask(batch, **options):
        return model.generate(ids.repeat(batch, 1), max_new_tokens=3, **options).tolist()

    def keep_sampling():
        while not is_done.wait(0 if device.type == "cuda" else 0.2):
            ask(1, do_sample=True)

    batches = [1, 2, 3] * (4 if device.type == "cuda" else 1)
    with ThreadPoolExecutor(3) as pool:
        neighbour = pool.submit(keep_sampling)
        try:
            replies = list(pool.map(functools.partial(ask, custom_generate=models.decode), batches))
        finally:
            is_done.set()
        neighbour.result()
    assert replies == list(map(ask, batches))


def test_a_release_that_lacks_a_private_name_gets_a_clear_error(llama, device, monkeypatch):
    monkeypatch.delattr(transformers.GenerationMixin, "_prefill")
    with pytest.raises(RuntimeError, match=r"needs LlamaForCausalLM\._prefill, which transformers"):
        llama.generate(**prompts(device), max_new_tokens=2, custom_generate=models.decode)


def test_no_step_runs_past_the_last_position(device):
    config = transformers.GPT2Config(vocab_size=97, n_positions=8, n_embd=32, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config).to(device).eval()
    stop = [lambda ids, _, **__: ids[:, 0] * 0 + ids.shape[1] > 8]
    assert both_ways(model, prompts(device), stopping_criteria=stop, pad_token_id=0).shape[1] == 9
