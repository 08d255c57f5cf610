"""The fused path takes a module for what it computes, and leaves any other to itself."""

import copy
import importlib.util
import inspect
import sys
from pathlib import Path

import pytest
import torch

from kernelgate import models
from kernelgate.models.generation.fused_path import FusedPath
from tests.models.support import (
    WITH_LOGITS,
    both_ways,
    kept_step,
    language_model,
    prompts,
    transformers,
    unsettled,
)


def kept_modules(model):
    path = kept_step(model).path
    assert isinstance(path, FusedPath)
    return path.kept


@pytest.mark.parametrize("family", ["Qwen2", "Qwen3-MoE", "Gemma 3", "OLMo 2"])
@pytest.mark.parametrize("is_patched", [False, True])
def test_nothing_of_a_known_layer_runs_by_itself(family, is_patched, device):
    model = language_model(family, device)
    if is_patched:
        models.patch(model)
    both_ways(model, {"input_ids": prompts(device)["input_ids"][:1]}, max_new_tokens=3)
    if is_patched:
        models.unpatch(model)
    assert kept_modules(model) == []


def copy_of_llama(folder, monkeypatch, device, old="", new=""):
    """As a checkpoint with code of its own has."""
    source = inspect.getsource(transformers.models.llama.modeling_llama)
    assert old in source
    source = source.replace(old, new).replace("from ...", "from transformers.")
    source = source.replace("from .conf", "from transformers.models.llama.conf")
    source = source.replace("Llama", "Vicuna").replace("VicunaConfig", "LlamaConfig")
    (path := Path(folder, "vicuna.py")).write_text(source)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("vicuna", path))
    monkeypatch.setitem(sys.modules, "vicuna", module)
    module.__spec__.loader.exec_module(module)
    return unsettled(module.VicunaForCausalLM(language_model("Llama", "cpu").config), device)


def test_a_copy_under_another_name_is_fused(tmp_path, monkeypatch, device):
    model = copy_of_llama(tmp_path, monkeypatch, device)
    both_ways(model, prompts(device), max_new_tokens=3)
    assert kept_modules(model) == []


@pytest.mark.parametrize("clipped", ["self.v_proj(hidden_states)", "torch.cat((-x2, x1), dim=-1)"])
def test_a_clip_that_no_check_would_see_is_not_fused_away(clipped, tmp_path, monkeypatch, device):
    model = copy_of_llama(tmp_path, monkeypatch, device, clipped, f"{clipped}.clamp(max=1e4)")
    both_ways(model, prompts(device), max_new_tokens=3)
    assert not isinstance(kept_step(model).path, FusedPath)


class Doubling(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_only_the_unknown_parts_keep_their_modules(device):
    model = language_model("Qwen3", device)
    first, second = model.model.layers
    first.self_attn.o_proj.__class__ = Doubling
    first.mlp.act_fn = torch.nn.Tanh()
    second.self_attn.k_norm = torch.nn.LayerNorm(16, device=device)
    torch.nn.utils.parametrize.register_parametrization(
        second.mlp.down_proj, "weight", torch.nn.Tanh()
    )
    both_ways(model, prompts(device), max_new_tokens=3)
    unknown = first.self_attn.o_proj, first.mlp, second.self_attn.k_norm, second.mlp.down_proj
    assert set(kept_modules(model)) == set(unknown)


def test_more_than_16_sequences_use_the_models_projections(device):
    model = language_model("Llama", device)
    ids = torch.randint(2, 97, (17, 3), generator=torch.Generator().manual_seed(0))
    both_ways(model, {"input_ids": ids.to(device)}, max_new_tokens=2)
    assert model.lm_head in kept_modules(model)


def test_positions_past_the_cache_after_a_call_with_usual_ones(device):
    model, inputs = language_model("Llama", device), prompts(device)
    both_ways(model, inputs, max_new_tokens=3)
    far = torch.arange(1020, 1027, device=device).expand(2, -1)
    both_ways(model, inputs, position_ids=far, max_new_tokens=3)
    assert isinstance(kept_step(model).path, FusedPath)


def test_a_kept_step_follows_frequencies_that_change_in_place(device):
    model, inputs = language_model("Llama", device), prompts(device)
    both_ways(model, inputs, max_new_tokens=2)
    step = kept_step(model)
    table = step.path.tables[None]
    model.model.rotary_emb.inv_freq /= 4
    both_ways(model, inputs, max_new_tokens=2)
    assert kept_step(model) is step
    assert step.path.tables[None] is table  # which its graph reads


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("family", ["Qwen3", "Gemma 3"])
def test_its_error_is_no_larger_than_the_models_own(family, batch, dtype, device):
    model = language_model(family, device)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    exact, ids = copy.deepcopy(model).double(), prompts(device)["input_ids"][:batch, 3:4]
    ours = model.generate(ids, max_new_tokens=9, custom_generate=models.decode, **WITH_LOGITS)
    assert kept_modules(model) == []
    with torch.no_grad():
        own, truth = (one(ours.sequences[:, :-1]).logits[:, 1:] for one in (model, exact))
    assert (torch.stack(ours.logits[1:], 1) - truth).norm() <= (own - truth).norm()
