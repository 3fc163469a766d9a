#!/usr/bin/env python3
"""Write the small checkpoints and reference logits of the models that keep a recurrent state.

    pip install -r scripts/requirements.txt
    python scripts/make_recurrent_fixtures.py [NAME...]

With --real-width it writes four random layers of Qwen3.5-27B's width instead. That takes 3 GB of
disk and 10 GB of memory.
"""

import argparse
import json
import math
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import make_model_fixtures as plain
import torch
import transformers
from make_model_fixtures import Fixture
from transformers import PreTrainedModel

Json = dict[str, Any]

# The tokens that are tried at each position of a prompt.
CANDIDATES = 64
# Each router's and indexer's last choice should lead the next by the first of these, and must by the second.
WANTED_MARGIN = 0.15
LEAST_MARGIN = 0.05
# The end-of-text token cuts n-grams short, so it is tried first at every so many positions.
EOS_INTERVAL = 13

LINEAR = "linear_attention"
FULL = "full_attention"
ROPE: Json = {
    "rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 0.25,
    "mrope_interleaved": True, "mrope_section": [2, 1, 1],
}  # fmt: skip
# As in Qwen3.5-27B, three value heads share a key head, and six query heads a KV head.
TEXT: Json = {
    "hidden_size": 48, "num_attention_heads": 6, "num_key_value_heads": 1, "head_dim": 32, "rope_parameters": ROPE,
    "linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 24, "linear_value_head_dim": 20,
    "linear_conv_kernel_dim": 4, "tie_word_embeddings": False, **plain.TOKEN_IDS, **plain.SIZES,
}  # fmt: skip
EXPERTS: Json = {"num_experts": 9, "num_experts_per_tok": 3, "moe_intermediate_size": 14, "shared_expert_intermediate_size": 22}
VISION: Json = {
    "depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2, "out_hidden_size": 48,
    "num_position_embeddings": 4,
}  # fmt: skip
QWEN4 = TEXT | {
    "hc_count": 4, "hc_lowrank": 10, "output_gate_type": "sigmoid",
    "indexer_n_heads": 3, "indexer_kv_heads": 1, "indexer_head_dim": 24, "indexer_budget": 32, "indexer_compress_ratio": 4,
}  # fmt: skip


def layers(*types: str) -> Json:
    return {"num_hidden_layers": len(types), "layer_types": list(types)}


def multimodal(model_type: str, text: Json) -> Json:
    return {
        "model_type": model_type, "tie_word_embeddings": text["tie_word_embeddings"], "vision_config": VISION,
        "text_config": text | {"model_type": model_type + "_text"},
    }  # fmt: skip


FIXTURES = {
    "qwen35": Fixture("Qwen3_5ForConditionalGeneration", "bfloat16", 13, multimodal("qwen3_5", TEXT | {
        "intermediate_size": 70, "tie_word_embeddings": True, **layers(LINEAR, FULL, LINEAR, FULL),
    })),
    # Its last layer is recurrent, and its keys are smaller than its values.
    "qwen35moe": Fixture("Qwen3_5MoeForCausalLM", "bfloat16", 14, TEXT | EXPERTS | layers(LINEAR, FULL, LINEAR) | {
        "model_type": "qwen3_5_moe_text", "num_key_value_heads": 2, "attention_bias": True,
        "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 32,
    }, variants=[
        {"rope_parameters": ROPE | plain.YARN | {"partial_rotary_factor": 0.5, "attention_factor": 1.3}},
        {"rope_parameters": None, "layer_types": None, "full_attention_interval": 2, "rms_norm_eps": 0.01},
        {"rope_parameters": {"rope_theta": 50.0}, "partial_rotary_factor": 1.0, "num_experts_per_tok": 1},
    ]),
    "qwen4": Fixture("Qwen4ForCausalLM", "bfloat16", 15, QWEN4 | layers(LINEAR, FULL, LINEAR, FULL) | {
        "model_type": "qwen4_text", "intermediate_size": 38, "num_attention_heads": 4, "linear_num_key_heads": 1,
        "linear_num_value_heads": 3,
    }, variants=[
        {"indexer_compress_ratio": 3, "indexer_budget": 9, "output_gate_type": None},
        {"indexer_compress_ratio": 1, "indexer_budget": 6, "rope_parameters": ROPE | plain.YARN | {"partial_rotary_factor": 0.5}},
    ]),
    "qwen4moe": Fixture("Qwen4MoeForConditionalGeneration", "bfloat16", 16, multimodal("qwen4_moe", QWEN4 | EXPERTS | {
        "num_attention_heads": 4, "num_key_value_heads": 2, "linear_num_key_heads": 1, "linear_num_value_heads": 3,
        "ple_layer_ids": [1, 3], "ple_embed_dim": 30, "heads_per_ngram": 3, "ngram_vocab_size_base": 90,
        "split_ngram_parts": 3, "norm_topk_prob": False, **layers(LINEAR, FULL, LINEAR),
    })),
}  # fmt: skip

REAL_WIDTH = Fixture("Qwen3_5ForCausalLM", "bfloat16", 17, TEXT | layers(LINEAR, LINEAR, LINEAR, FULL) | {
    "model_type": "qwen3_5_text", "hidden_size": 5120, "intermediate_size": 17408,
    "num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256,
    "linear_num_key_heads": 16, "linear_num_value_heads": 48, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
    "rope_parameters": ROPE | {"rope_theta": 10000000.0, "mrope_section": [11, 11, 10]},
})  # fmt: skip
REAL_WIDTH_POSITIONS = [0, 1, 31, 32, 64, 99, 149]


def draw_weight(name: str, shape: torch.Size, tied: bool, rng: torch.Generator) -> torch.Tensor:
    """Draw a weight under which its part of the model moves the logits."""
    value = torch.randn(shape, generator=rng)
    if name.endswith("A_log"):
        # The slowest head keeps most of its state over a whole prompt, and the fastest for a few tokens.
        return torch.linspace(math.log(0.0005), math.log(0.3), len(value)) + 0.1 * value
    if name.endswith("bias"):
        return 0.5 * value
    if name.endswith("linear_attn.norm.weight"):
        return 1 + 0.3 * value
    if len(shape) == 1:
        value = 1 + 0.3 * value
        if name.endswith("q_norm.weight"):
            value *= plain.SCORE_SPREAD
        elif tied and name.endswith("model.norm.weight"):
            # Random signs stop a tied model from always predicting its own input.
            value *= torch.randn(shape, generator=rng).sign()
        return value - 1  # These norms multiply by 1 + weight.
    if "ngram_embedding" in name or ("embed_tokens" in name and not tied):
        return value
    gains = {
        "embed_tokens": plain.LOGIT_SPREAD, "lm_head": plain.LOGIT_SPREAD, "mlp.gate.weight": plain.ROUTER_SPREAD,
        "experts.down_proj": 1, "down_proj": 0.5, "ple.conv1d": 0.5,
        # The model divides these by the number of streams.
        "input_mix_weight_down": 4, "block_inject_weight": 4,
    }  # fmt: skip
    gain = next((gain for part, gain in gains.items() if part in name), 1)
    return value.mul_(gain * shape[-1] ** -0.5)


def randomise(model: PreTrainedModel, rng: torch.Generator) -> None:
    for name, weight in model.named_parameters():
        weight.copy_(draw_weight(name, weight.shape, model.config.tie_word_embeddings, rng))


def save_random(folder: Path, fixture: Fixture, rng: torch.Generator) -> None:
    fields = fixture.config | {"architectures": [fixture.architecture], "dtype": fixture.dtype}
    config = plain.model_config(fields)
    model = getattr(transformers, fixture.architecture)._from_config(config, dtype=torch.bfloat16)
    randomise(model, rng)
    model.save_pretrained(folder)
    plain.write_json(folder / "config.json", fields)
    plain.write_json(folder / "generation_config.json", plain.TOKEN_IDS)


def load(folder: Path, options: Json) -> PreTrainedModel:
    """Read a checkpoint back in float32, so that the reference depends only on the saved files."""
    fields = json.loads((folder / "config.json").read_text(encoding="utf-8")) | options
    model_class = getattr(transformers, fields["architectures"][0])
    return model_class.from_pretrained(folder, config=plain.model_config(fields), dtype=torch.float32, **plain.PLAIN_KERNELS)


@contextmanager
def watch_margins(model: PreTrainedModel) -> Iterator[list[torch.Tensor]]:
    """Collect, for each choice of experts or runs, how far each sequence's last pick leads the next."""
    margins: list[torch.Tensor] = []

    def note(scores: torch.Tensor, count: int) -> None:
        if scores.shape[-1] > count:
            top = scores.topk(count + 1).values
            margins.append((top[..., -2] - top[..., -1]).nan_to_num(nan=math.inf).flatten())

    source = sys.modules[type(model).__module__]
    choose_runs = getattr(source, "select_topk_indices", None)

    def watched(scores: torch.Tensor, budget: int) -> Any:
        assert choose_runs is not None
        note(scores, budget)
        return choose_runs(scores, budget)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(source, "select_topk_indices", watched, create=True))
        for name, module in model.named_modules():
            if name.endswith("mlp.gate"):
                stack.enter_context(module.register_forward_hook(lambda router, _, out: note(out[0], router.top_k)))
        yield margins


def draw_tokens(model: PreTrainedModel, length: int, rng: torch.Generator) -> list[int]:
    """Draw a prompt in which no token's experts or runs hang on rounding."""
    config = model.config.get_text_config()
    if not hasattr(config, "num_experts") and not hasattr(config, "indexer_budget"):
        return list(torch.randint(config.vocab_size, (length,), generator=rng).tolist())
    tokens: list[int] = []
    cache = None
    with watch_margins(model) as margins:
        for position in range(length):
            candidates = torch.randint(config.vocab_size, (CANDIDATES, 1), generator=rng)
            if position % EOS_INTERVAL == 0:
                candidates[0] = config.eos_token_id
            margins[:] = [torch.full((CANDIDATES,), WANTED_MARGIN)]
            cache = model(candidates, cache=cache, use_cache=True).cache
            margin, best = torch.stack(margins).amin(0).max(0)
            assert margin >= LEAST_MARGIN, f"no token at position {position} has a margin over {margin}"
            tokens.append(int(candidates[best]))
            cache.reorder_cache(best.repeat(CANDIDATES))
    return tokens


def write_reference(folder: Path, model: PreTrainedModel, positions: list[int], rng: torch.Generator) -> None:
    tokens = draw_tokens(model, positions[-1] + 1, rng)
    rows = plain.logits(model, tokens)[positions]
    plain.write_reference(folder / "reference.json", {"tokens": tokens, "positions": positions, "logits": plain.rounded(rows)})
    print(f"{folder.name}: logit spread {rows.std():.2f}, {len(set(tokens))} different tokens")


def variant(folder: Path, options: Json, rng: torch.Generator) -> Json:
    model = load(folder, options)
    return plain.top_logits(model, draw_tokens(model, plain.VARIANT_POSITIONS[-1] + 1, rng), options)


def write_fixture(name: str, fixture: Fixture) -> None:
    folder = plain.TESTDATA / "models" / name
    shutil.rmtree(folder, ignore_errors=True)
    rng = torch.Generator().manual_seed(fixture.seed)
    save_random(folder, fixture, rng)
    plain.write_tokenizer(folder, modern=True)
    write_reference(folder, load(folder, {}), plain.POSITIONS, rng)
    plain.write_variants(folder, [variant(folder, options, rng) for options in fixture.variants])


def write_real_width(folder: Path) -> None:
    rng = torch.Generator().manual_seed(REAL_WIDTH.seed)
    save_random(folder, REAL_WIDTH, rng)
    write_reference(folder, load(folder, {}), REAL_WIDTH_POSITIONS, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(FIXTURES))
    parser.add_argument("--real-width", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in FIXTURES]:
        parser.error(f"unknown fixture {unknown[0]}: choose from {', '.join(FIXTURES)}")
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)  # The order of sums must not depend on the core count.
    torch.set_grad_enabled(False)
    if args.real_width:
        write_real_width(args.real_width)
        return
    for name in args.names or FIXTURES:
        write_fixture(name, FIXTURES[name])


if __name__ == "__main__":
    main()
