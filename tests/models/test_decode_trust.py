"""`decode` gives `generate`'s tokens for a model as it now stands, or refuses it."""

import pytest
import torch

from kernelgate import models
from kernelgate.models.generation.fused_parts import Parts
from kernelgate.models.generation.fused_path import FusedPath
from kernelgate.models.generation.general_path import GeneralPath
from tests.models.every_family import try_family
from tests.models.support import (
    CACHE,
    WITH_LOGITS,
    both_ways,
    kept_step,
    language_model,
    prompts,
    tokenizer_of_letters,
    transformers,
)
from tests.support import ROOT, python


@pytest.fixture
def llama(device):
    return language_model("Llama", device)


@pytest.mark.parametrize(
    ("family", "verdict"),
    [
        *((name, "works") for name in ("mixtral", "phi", "granite", "glm4", "smollm3", "gpt2")),
        *((name, "works") for name in ("deepseek_v3", "diffllama", "falcon_h1")),
        *((name, "refused") for name in ("bloom", "minimax", "llama4_text", "recurrent_gemma")),
    ],
)
def test_a_sample_of_families(family, verdict, device):
    outcome = try_family(family, device)
    assert outcome.verdict == verdict, outcome.detail


@pytest.mark.parametrize("family", ["Gemma 2", "Qwen3-VL"])
def test_the_general_path_leaves_the_model_as_it_was(family, device):
    model = language_model(family, device)
    before = model.config.to_dict(), model.config.get_text_config()._attn_implementation
    both_ways(model, prompts(device))
    assert (model.config.to_dict(), model.config.get_text_config()._attn_implementation) == before
    assert isinstance(kept_step(model).path, GeneralPath)
    assert bool(kept_step(model).graph) == (device.type == "cuda")


def test_a_fused_step_that_disagrees_gives_way_to_the_general_one(llama, device, monkeypatch):
    ran = []  # without its MLPs, the step runs to its end and gives other logits
    monkeypatch.setattr(Parts, "mlp", lambda *_: lambda x, residual=None: ran.append(1) or x)
    both_ways(llama, prompts(device))
    assert len(ran) > len(llama.model.layers)
    assert isinstance(kept_step(llama).path, GeneralPath)


def test_if_that_disagrees_too_the_call_is_refused_and_a_cache_is_as_it_was(
    llama, device, monkeypatch
):
    cache = transformers.DynamicCache(config=llama.config)
    llama(**{name: x[:, :4] for name, x in prompts(device).items()}, **{CACHE: cache})
    keys = cache.layers[0].keys
    for path in FusedPath, GeneralPath:
        monkeypatch.setattr(path, "forward", lambda *_: torch.randn(2, 97, device=device))
    with pytest.raises(NotImplementedError, match="logits would differ from its own forward's by"):
        both_ways(llama, prompts(device), **{CACHE: cache})
    assert cache.layers[0].keys is keys


def swap_layers(model):
    model.model.layers = model.model.layers[::-1]


def replace_a_norm(model):
    model.model.layers[1].input_layernorm.forward = torch.tanh


def replace_a_module(model):
    model.model.layers[0].mlp = torch.nn.Tanh()


def prune(model):
    del model.model.layers[1]


@pytest.mark.parametrize("change", [swap_layers, replace_a_norm, replace_a_module, prune])
def test_a_step_does_not_outlive_what_it_was_made_from(llama, change, device):
    both_ways(llama, prompts(device), max_new_tokens=3)
    first = kept_step(llama)
    change(llama)
    both_ways(llama, prompts(device), max_new_tokens=3)
    assert kept_step(llama) is not first


def test_a_weight_that_keeps_its_data_inside_counts_as_moved(llama, device):
    llama.lm_head.weight.packed = torch.zeros(3)  # as a quantised one does
    both_ways(llama, prompts(device), max_new_tokens=2)
    first, llama.lm_head.weight.packed = kept_step(llama), torch.ones(3)
    both_ways(llama, prompts(device), max_new_tokens=2)
    assert kept_step(llama) is not first


@pytest.mark.parametrize("kind", ["PromptTuningConfig", "PrefixTuningConfig"])
def test_virtual_tokens_come_before_the_padding(kind, llama, device):
    peft = pytest.importorskip("peft", reason="needs peft")
    config = getattr(peft, kind)(task_type="CAUSAL_LM", num_virtual_tokens=3)
    both_ways(peft.get_peft_model(llama, config).to(device).eval(), prompts(device))


def test_a_registered_attention_is_refused(llama, device):
    transformers.AttentionInterface.register("mine", lambda *given, **named: None)
    llama.config._attn_implementation = "mine"
    with pytest.raises(NotImplementedError, match="the attention 'mine'"):
        both_ways(llama, prompts(device))


def test_a_patched_model_takes_the_general_path_too(device):
    model = language_model("Qwen3", device)
    models.patch(model)
    replace_a_norm(model)
    both_ways(model, prompts(device), max_new_tokens=3)
    models.unpatch(model)


def test_under_autocast_a_step_follows_weights_that_change_in_place(llama, device):
    steps = []
    for _ in range(2):
        options = prompts(device) | WITH_LOGITS | {"max_new_tokens": 3}
        with torch.autocast(device.type, torch.bfloat16):
            ours = llama.generate(**options, custom_generate=models.decode)
            mask = torch.nn.functional.pad(options["attention_mask"], (0, 2), value=1)
            positions = (mask.cumsum(1) - 1).clamp(min=0)
            theirs = llama(ours.sequences[:, :-1], mask, positions).logits[:, -1]
        assert (ours.logits[-1] - theirs).norm() < 0.05 * theirs.float().norm()
        steps.append(kept_step(llama))
        with torch.no_grad():
            llama.lm_head.weight.neg_()
    assert steps[0] is steps[1]


def test_the_grpo_example_generates_through_decode(tmp_path):
    pytest.importorskip("trl", reason="needs trl")
    language_model("Llama", "cpu").save_pretrained(tmp_path)
    tokenizer_of_letters().save_pretrained(tmp_path)
    options = f"--model={tmp_path}", "--steps=2", "--tokens=3"
    variables = {} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"}
    done = python(ROOT / "examples/grpo.py", *options, cwd=tmp_path, **variables)
    assert done.stdout.endswith("decode wrote the replies of 2 steps.\n"), done.stderr
