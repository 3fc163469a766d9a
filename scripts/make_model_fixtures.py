#!/usr/bin/env python3
"""Write the small checkpoints and reference logits that the engine's tests compare against.

    pip install -r scripts/requirements.txt
    python scripts/make_model_fixtures.py [NAME...]

With no names it writes everything. The names of real models download them, and
smollm3-3b needs 14 GB of memory.
"""

import argparse
import copy
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel

Json = dict[str, Any]

TESTDATA = Path(__file__).resolve().parent.parent / "testdata"
# Trains the small tokenizers, and is the real model's prompt.
SAMPLE = Path(__file__).with_name("model_fixture_text.txt").read_text(encoding="utf-8")

PLAIN_KERNELS: Json = {"attn_implementation": "eager", "experts_implementation": "eager"}

CONTEXT = 8192
VOCAB = 331
SIZES = {"vocab_size": VOCAB, "max_position_embeddings": CONTEXT}
POSITIONS = [0, 1, 17, 39, 40, 41, 128, 255, 256, 257, 512, 599]
VARIANT_POSITIONS = [20, 47]
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

# Standard deviations that the random weights aim for. Sharper attention would
# amplify BF16 rounding as much as it does mistakes.
SCORE_SPREAD = 2.0
LOGIT_SPREAD = 1.5
ROUTER_SPREAD = 1.5
# At every position, each router's last choice leads the next expert by this much.
# That is several times what BF16 rounding moves a router's logit.
ROUTER_MARGIN = 0.1

REAL_MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm3-3b": "HuggingFaceTB/SmolLM3-3B",
    "granite-1b": "ibm-granite/granite-3.1-1b-a400m-instruct",
}


@dataclass(frozen=True)
class Fixture:
    """One checkpoint. `config` has the classic field names that hub checkpoints use."""

    architecture: str
    dtype: str
    seed: int
    config: Json
    shard_size: str = "1GB"
    # Keep config.json and the chat template as this transformers version writes them.
    modern: bool = False
    # Other options for the same weights, each with a short reference in variants.json.
    variants: list[Json] = field(default_factory=list)


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
GEMMA4: Json = {
    "model_type": "gemma4_text", "hidden_size": 44, "intermediate_size": 66, "num_attention_heads": 4,
    "attention_k_eq_v": True, "final_logit_softcapping": 4.0, "hidden_size_per_layer_input": 0, "sliding_window": 40,
    "use_bidirectional_attention": "vision", "tie_word_embeddings": True,
    "rope_parameters": {
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 100000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1000.0},
    },
}  # fmt: skip

FIXTURES = {
    "llama": Fixture("LlamaForCausalLM", "float32", 1, shard_size="150KB", config={
        "model_type": "llama", "hidden_size": 42, "intermediate_size": 100, "num_hidden_layers": 2,
        "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 24,
        "hidden_act": "silu", "rms_norm_eps": 1e-5, "tie_word_embeddings": False,
        "attention_bias": False, "mlp_bias": False, "rope_theta": 5000.0,
        "rope_scaling": {
            "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 256,
        },
    }),
    "qwen2": Fixture("Qwen2ForCausalLM", "float16", 2, config={
        "model_type": "qwen2", "hidden_size": 64, "intermediate_size": 144, "num_hidden_layers": 3,
        "num_attention_heads": 4, "num_key_value_heads": 2,
        "hidden_act": "silu", "rms_norm_eps": 1e-6, "tie_word_embeddings": True,
        # Qwen2 checkpoints name a window that they do not use.
        "sliding_window": 32, "use_sliding_window": False, "max_window_layers": 1, "rope_theta": 10000.0,
        "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048},
    }),
    "qwen3": Fixture("Qwen3ForCausalLM", "bfloat16", 3, modern=True, config={
        "model_type": "qwen3", "hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64,
        "hidden_act": "silu", "rms_norm_eps": 1e-6, "tie_word_embeddings": False, "rope_theta": 1000000.0,
    }),
    "gemma3": Fixture("Gemma3ForCausalLM", "bfloat16", 4, config={
        "model_type": "gemma3_text", "hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 6,
        "num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 32,
        # As on the hub, tie_word_embeddings is absent and defaults to true.
        "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "query_pre_attn_scalar": 20,
        "attention_bias": False, "attn_logit_softcapping": None, "final_logit_softcapping": None,
        "sliding_window": 40, "sliding_window_pattern": 3, "rope_local_base_freq": 1000.0,
        "rope_theta": 100000.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    }),
    "nanbeige": Fixture("NanbeigeForCausalLM", "bfloat16", 5, config={
        "model_type": "nanbeige", "hidden_size": 48, "intermediate_size": 112, "num_hidden_layers": 2,
        "num_attention_heads": 6, "num_key_value_heads": 1, "head_dim": 32, "kv_channels": 32,
        "hidden_act": "silu", "rms_norm_eps": 1e-5, "tie_word_embeddings": False, "attention_bias": False,
        "num_loops": 2, "loop_loss_weights": [], "skip_loop_final_norm": False,
        "rope_theta": 70000000, "rope_scaling": None,
    }),
    "smollm3": Fixture("SmolLM3ForCausalLM", "bfloat16", 6, config={
        "model_type": "smollm3", "hidden_size": 80, "intermediate_size": 86, "num_hidden_layers": 4,
        "num_attention_heads": 4, "num_key_value_heads": 1,
        "hidden_act": "silu", "rms_norm_eps": 1e-6, "tie_word_embeddings": True,
        "no_rope_layer_interval": 4, "no_rope_layers": [1, 1, 1, 0], "layer_types": ["full_attention"] * 4,
        "sliding_window": None, "use_sliding_window": False, "rope_theta": 5000000.0, "rope_scaling": None,
    }, variants=[
        {"no_rope_layers": [0, 1, 0, 1, 1]},
        {"no_rope_layers": None, "no_rope_layer_interval": 3},
        {"no_rope_layers": [1, 0, 1, 0], "layer_types": None, "use_sliding_window": True, "sliding_window": 9},
        {"layer_types": ["sliding_attention", "full_attention"] * 2, "sliding_window": 9},
        {"rope_scaling": YARN},
    ]),
    "granitemoe": Fixture("GraniteMoeForCausalLM", "bfloat16", 7, config={
        "model_type": "granitemoe", "hidden_size": 48, "intermediate_size": 24, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "num_local_experts": 32, "num_experts_per_tok": 8,
        "hidden_act": "silu", "rms_norm_eps": 1e-6, "tie_word_embeddings": True,
        "attention_multiplier": 0.0625, "embedding_multiplier": 12.0, "residual_multiplier": 0.22,
        "logits_scaling": 6.0, "rope_theta": 1500000.0, "rope_scaling": None,
    }, variants=[
        {"num_experts_per_tok": 32},
        {"rms_norm_eps": 4.0, "residual_multiplier": 0.1, "embedding_multiplier": 7, "logits_scaling": 5},
        {"hidden_act": "gelu_pytorch_tanh", "attention_multiplier": 0.03, "rope_scaling": YARN},
    ]),
    "qwen3moe": Fixture("Qwen3MoeForCausalLM", "bfloat16", 8, config={
        "model_type": "qwen3_moe", "hidden_size": 48, "intermediate_size": 144, "num_hidden_layers": 3,
        "num_attention_heads": 8, "num_key_value_heads": 1, "head_dim": 16,
        "num_experts": 40, "num_experts_per_tok": 8, "moe_intermediate_size": 18, "norm_topk_prob": True,
        "decoder_sparse_step": 1, "mlp_only_layers": [1],
        "hidden_act": "silu", "rms_norm_eps": 1e-6, "tie_word_embeddings": False,
        "sliding_window": None, "use_sliding_window": False, "rope_theta": 1000000.0, "rope_scaling": None,
    }, variants=[
        {"norm_topk_prob": False},
        {"norm_topk_prob": False, "num_experts_per_tok": 1},
        {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 2},
    ]),
    "gptoss": Fixture("GptOssForCausalLM", "bfloat16", 9, config={
        "model_type": "gpt_oss", "hidden_size": 45, "intermediate_size": 39, "num_hidden_layers": 3,
        "num_attention_heads": 8, "num_key_value_heads": 1, "head_dim": 16,
        "num_local_experts": 9, "num_experts_per_tok": 4, "sliding_window": 40,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        # The limit is low, so that it cuts many gates.
        "swiglu_limit": 1.25, "attention_bias": True, "rms_norm_eps": 1e-5, "tie_word_embeddings": False,
        "rope_theta": 150000, "rope_scaling": YARN | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False},
    }, variants=[
        {"swiglu_limit": 7.0, "swiglu_alpha": 1.0, "num_experts_per_tok": 1},
        {"layer_types": None, "sliding_window": 9, "rope_scaling": None},
    ]),
    # A layer of the full group takes 48 numbers a token and one of the window group 64, so blocks have room left.
    "gemma4": Fixture("Gemma4ForCausalLM", "bfloat16", 10, modern=True, config=GEMMA4 | {
        "num_hidden_layers": 5, "layer_types": ["sliding_attention", "full_attention"] * 2 + ["full_attention"],
        "num_key_value_heads": 2, "head_dim": 32, "num_global_key_value_heads": 1, "global_head_dim": 48,
    }, variants=[
        # As in the published checkpoints, layers that share still have k_proj, v_proj and k_norm.
        {"num_kv_shared_layers": 2, "sliding_window": 9},
        {"use_double_wide_mlp": True, "hidden_activation": "gelu_new", "rope_parameters": {
            "full_attention": YARN | {"rope_theta": 500.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5},
        }},
    ]),
    # Like E2B: most layers share KV and have double-wide MLPs. No layer's input starts on a whole vector.
    "gemma4shared": Fixture("Gemma4ForCausalLM", "bfloat16", 12, config=GEMMA4 | {
        "num_hidden_layers": 7, "layer_types": (["sliding_attention"] * 2 + ["full_attention"]) * 2 + ["full_attention"],
        "num_kv_shared_layers": 4, "use_double_wide_mlp": True, "intermediate_size": 50,
        "hidden_size_per_layer_input": 11, "vocab_size_per_layer_input": VOCAB + 5,
        "num_key_value_heads": 1, "head_dim": 16, "global_head_dim": 32, "attention_k_eq_v": False,
    }, variants=[
        {"hidden_activation": "silu", "rms_norm_eps": 0.5, "sliding_window": 9},
    ]),
    "gemma4moe": Fixture("Gemma4ForConditionalGeneration", "bfloat16", 11, config={
        "model_type": "gemma4", "tie_word_embeddings": True, "audio_config": None,
        "text_config": GEMMA4 | TOKEN_IDS | SIZES | {
            "num_hidden_layers": 3, "layer_types": ["sliding_attention"] * 2 + ["full_attention"],
            "num_key_value_heads": 4, "head_dim": 16, "num_global_key_value_heads": 1, "global_head_dim": 32,
            "enable_moe_block": True, "num_experts": 11, "top_k_experts": 3, "moe_intermediate_size": 14,
        },
        "vision_config": {
            "model_type": "gemma4_vision", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1,
            "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8, "patch_size": 2,
            "position_embedding_size": 4,
        },
    }),
}  # fmt: skip


def write_json(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def write_reference(path: Path, fields: dict[str, list[Any]]) -> None:
    """Write one field a line, which keeps the file small."""
    lines = [f'"{name}":{json.dumps(value, separators=(",", ":"))}' for name, value in fields.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def rounded(rows: torch.Tensor) -> list[list[float]]:
    return [[round(x, 4) for x in row] for row in rows.tolist()]


def write_tokenizer(folder: Path, modern: bool) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([SAMPLE], trainer)
    assert tokenizer.get_vocab_size() == VOCAB
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)

    config: Json = {name.removesuffix("_id"): SPECIAL_TOKENS[i] for name, i in TOKEN_IDS.items()}
    config |= {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": CONTEXT}
    if modern:
        (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE, encoding="utf-8")
    else:
        config["chat_template"] = CHAT_TEMPLATE
    write_json(folder / "tokenizer_config.json", config)


def model_config(fields: Json) -> transformers.PreTrainedConfig:
    """Parse a config.json. Nanbeige, which transformers lacks, has Llama's weights."""
    fields = json.loads(json.dumps(fields))  # transformers edits nested fields in place.
    model_type = fields.pop("model_type")
    return AutoConfig.for_model("llama" if model_type == "nanbeige" else model_type, **fields)


def load(folder: Path, options: Json) -> PreTrainedModel:
    """Read a fixture back in float32, so that the reference depends only on the saved files."""
    config = model_config(json.loads((folder / "config.json").read_text(encoding="utf-8")) | options)
    return AutoModelForCausalLM.from_pretrained(folder, config=config, dtype=torch.float32, **PLAIN_KERNELS)


@torch.no_grad()
def logits(model: PreTrainedModel, tokens: list[int]) -> torch.Tensor:
    """Return the logits at every position."""
    ids = torch.tensor([tokens])
    loops = getattr(model.config, "num_loops", 1)
    if loops == 1:
        return model(ids, use_cache=False).logits[0].float()
    # Nanbeige: each pass is the whole Llama stack, final norm included, at the
    # same positions. Without a cache, a pass attends to its own keys only.
    hidden = model.model.embed_tokens(ids)
    for _ in range(loops):
        hidden = model.model(inputs_embeds=hidden, use_cache=False).last_hidden_state
    return model.lm_head(hidden)[0].float()


@torch.no_grad()
def draw_tokens(model: PreTrainedModel, length: int, rng: torch.Generator) -> list[int]:
    """Draw a prompt in which no token's experts hang on rounding.

    An expert that flips at one position would reach all later ones through attention.
    """
    config = model.config.get_text_config()
    gemma4 = config.model_type == "gemma4_text"
    active = getattr(config, "top_k_experts" if gemma4 else "num_experts_per_tok", None)
    if active is None or active == getattr(config, "num_local_experts", None):
        return list(torch.randint(config.vocab_size, (length,), generator=rng).tolist())
    tokens: list[int] = []
    cache = DynamicCache()
    while len(tokens) < length:
        token = torch.randint(config.vocab_size, (1, 1), generator=rng)
        result = model(token, cache=copy.deepcopy(cache), use_cache=True, output_router_logits=True)
        scores = torch.cat(result.router_logits)
        ranked = (scores.log() if gemma4 else scores).sort(descending=True).values  # Gemma 4 gives probabilities.
        if (ranked[:, active - 1] - ranked[:, active]).min() >= ROUTER_MARGIN:
            tokens.append(int(token))
            cache = result.cache
    return tokens


@torch.no_grad()
def randomise(model: PreTrainedModel, rng: torch.Generator) -> None:
    """Draw BF16-representable weights under which every part of the model moves the logits."""
    gemma = model.config.model_type == "gemma3_text"
    gemma4 = model.config.get_text_config().model_type == "gemma4_text"
    attention = model.get_decoder().layers[0].self_attn
    # What to multiply unit queries by for scores with the spread that we want.
    query_gain = SCORE_SPREAD / (attention.scaling * attention.head_dim**0.5)
    # Granite's multipliers would otherwise leave its layers with little say in the logits.
    branch_gain = getattr(model.config, "embedding_multiplier", 1) / getattr(model.config, "residual_multiplier", 1)
    logit_gain = getattr(model.config, "logits_scaling", 1)
    for name, weight in model.named_parameters():
        value = torch.randn(weight.shape, generator=rng)
        name = name.replace("language_model.", "")
        if name.endswith(("norm.weight", "norm_1.weight", "norm_2.weight", "per_expert_scale")):
            value = 1 + 0.3 * value
            if "q_norm" in name:
                value *= query_gain
            elif (gemma or gemma4) and ".post_" in name:
                value *= 0.5  # These set the size of a block's output, as o_proj does elsewhere.
            elif name == "model.norm.weight" and model.config.tie_word_embeddings:
                # Random signs stop a tied model from always predicting its own input.
                value *= torch.randn(weight.shape, generator=rng).sign()
            if name == "model.norm.weight":
                value *= logit_gain
            if gemma:
                value -= 1  # Gemma multiplies by 1 + weight.
        elif name.endswith("bias"):
            value *= 0.5
        elif name.endswith("sinks"):
            value += 3  # Lower ones would draw next to no attention.
        elif name.endswith("router.scale"):
            value = (1 + 0.3 * value) * weight.shape[-1] ** 0.5
        else:
            value *= weight.shape[-1] ** -0.5
            if "embed_tokens" in name or "lm_head" in name:
                value *= LOGIT_SPREAD
            elif "q_proj" in name:
                value *= query_gain
            elif name.endswith(("router.weight", "mlp.gate.weight", "router.proj.weight")):
                value *= ROUTER_SPREAD
            elif "experts.down_proj" in name:
                value *= branch_gain  # A weighted mean of experts is already smaller than one of them.
            elif "o_proj" in name or "down_proj" in name:
                value *= 0.5 * branch_gain
        value = value.bfloat16().float()
        # Values this small would lose bits in F16.
        weight.copy_(value.masked_fill(value.abs() < 2**-14, 0))
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.copy_((0.6 + 0.6 * torch.rand(1, generator=rng)).bfloat16())


def write_fixture(name: str, fixture: Fixture) -> None:
    folder = TESTDATA / "models" / name
    shutil.rmtree(folder, ignore_errors=True)
    fields = fixture.config | TOKEN_IDS
    fields |= {"architectures": [fixture.architecture]} | SIZES

    rng = torch.Generator().manual_seed(fixture.seed)
    model = AutoModelForCausalLM.from_config(model_config(fields))
    randomise(model, rng)
    model.to(getattr(torch, fixture.dtype)).save_pretrained(folder, max_shard_size=fixture.shard_size)
    if not fixture.modern:
        write_json(folder / "config.json", fields | {"torch_dtype": fixture.dtype})
    write_json(folder / "generation_config.json", TOKEN_IDS)
    write_tokenizer(folder, fixture.modern)

    model = load(folder, {})
    tokens = draw_tokens(model, POSITIONS[-1] + 1, rng)
    rows = logits(model, tokens)[POSITIONS]
    write_reference(folder / "reference.json", {"tokens": tokens, "positions": POSITIONS, "logits": rounded(rows)})
    write_variants(folder, [variant(folder, options, rng) for options in fixture.variants])
    print(f"{name}: logit spread {rows.std():.2f}")


def write_variants(folder: Path, variants: list[Json]) -> None:
    if variants:
        lines = [json.dumps(variant, separators=(",", ":")) for variant in variants]
        (folder / "variants.json").write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


def variant(folder: Path, options: Json, rng: torch.Generator) -> Json:
    """Return the top logits of a fixture whose config.json has these options laid over it."""
    model = load(folder, options)
    return top_logits(model, draw_tokens(model, VARIANT_POSITIONS[-1] + 1, rng), options)


def top_logits(model: PreTrainedModel, tokens: list[int], options: Json) -> Json:
    top = logits(model, tokens)[VARIANT_POSITIONS].topk(32)
    return {
        "options": options,
        "tokens": tokens,
        "positions": VARIANT_POSITIONS,
        "top_ids": top.indices.tolist(),
        "top_logits": rounded(top.values),
    }


def write_real(name: str, repo: str) -> None:
    tokens = AutoTokenizer.from_pretrained(repo)(SAMPLE).input_ids
    last = len(tokens) - 1
    positions = [p for p in (0, 1, 31, 255, 256, 511, 700, 1023, 1024, 1500, 2048) if p < last] + [last]

    def run(dtype: torch.dtype) -> torch.Tensor:
        model = AutoModelForCausalLM.from_pretrained(repo, dtype=dtype, **PLAIN_KERNELS)
        with torch.no_grad():
            return model(torch.tensor([tokens]), logits_to_keep=torch.tensor(positions)).logits[0].float()

    top = run(torch.float32).topk(32)
    write_reference(
        TESTDATA / f"{name}-reference.json",
        {"tokens": tokens, "positions": positions, "top_ids": top.indices.tolist(), "top_logits": rounded(top.values)},
    )
    # How far transformers is from itself in BF16 is the yardstick for a tolerance.
    error = (run(torch.bfloat16).gather(1, top.indices) - top.values).abs()
    print(f"{name}: {len(tokens)} tokens; bfloat16 is off by {error.mean():.3f} on average, {error.max():.3f} at most")


def main() -> None:
    known = [*FIXTURES, *REAL_MODELS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"unknown fixture {unknown[0]}: choose from {', '.join(known)}")
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)  # The order of sums must not depend on the core count.
    for name in names:
        if name in REAL_MODELS:
            write_real(name, REAL_MODELS[name])
        else:
            write_fixture(name, FIXTURES[name])


if __name__ == "__main__":
    main()
