"""Times `generate` with and without `kernelgate.models.decode`, on models with random weights.

A token's time is the wall clock's difference between replies of 144 and 16 tokens, to prompts of
1,024. It needs a GPU and the `transformers` extra.
"""

import argparse
import time
from typing import Any

import torch
import transformers

from kernelgate.models import decode

PROMPT, SHORT = 1024, 16
FIELDS = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "head_dim", "vocab_size"),
)
EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
MODELS: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    "Qwen3-8B": ("qwen3", (4096, 12288, 36, 32, 8, 128, 151936), {}),
    "Qwen2.5-7B": ("qwen2", (3584, 18944, 28, 28, 4, 128, 152064), {}),
    "Mistral-7B": ("mistral", (4096, 14336, 32, 32, 8, 128, 32768), {"sliding_window": None}),
    "Gemma-3-4B": ("gemma3_text", (2560, 10240, 34, 8, 4, 256, 262208), {"sliding_window": 1024}),
    "Llama-3.2-1B": ("llama", (2048, 8192, 16, 32, 8, 64, 128256), {}),
    "Qwen3-0.6B": ("qwen3", (1024, 3072, 28, 16, 8, 128, 151936), {}),
    "Qwen3-30B-A3B-12-layers": ("qwen3_moe", (2048, 6144, 12, 32, 4, 128, 151936), EXPERTS),
}
SAMPLING = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95}
WAYS: dict[str, dict[str, Any]] = {
    "decode": {"custom_generate": decode},
    "sampling": {"custom_generate": decode, **SAMPLING},
    "generate": {},
    "static": {"cache_implementation": "static"},  # which transformers compiles
}


def random_model(name: str) -> Any:
    family, sizes, more = MODELS[name]
    fields = dict(zip(FIELDS, sizes, strict=True))
    config = transformers.AutoConfig.for_model(family, eos_token_id=None, **fields, **more)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def report(model: Any, way: str, batch: int, tokens: int, repeats: int) -> str:
    # One size of static cache for both replies, so that it is compiled once.
    options = WAYS[way] | ({"max_cache_len": PROMPT + SHORT + tokens} if way == "static" else {})

    def seconds(reply: int) -> float:
        ids = torch.randint(2, model.config.vocab_size, (batch, PROMPT), device="cuda")
        torch.cuda.synchronize()
        start = time.perf_counter()
        model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=reply, **options)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    first = seconds(SHORT)
    long, short = (min(seconds(SHORT + more) for _ in range(repeats)) for more in (tokens, 0))
    each = (long - short) / tokens
    return (
        f"{way:9} batch {batch:2}: {1e3 * each:6.3f} ms a step, {batch / each:6.0f} tokens/s; "
        f"the first call took {first - short:.1f} s longer"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="Qwen3-8B")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--tokens", type=int, default=128, help="more in the longer reply")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    chosen = random_model(options.model)
    for way in options.ways:
        for batch in options.batches:
            print(report(chosen, way, batch, options.tokens, options.repeats))
