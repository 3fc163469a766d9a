"""A tiny random Qwen3.5 for both engines' tests."""

import shutil
from pathlib import Path

_QWEN3 = Path(__file__).parents[2] / "testdata/models/qwen3"


def write_qwen35(folder):
    """Writes two Gated DeltaNet layers and a full-attention one, with the tiny Qwen3's tokenizer."""
    import torch
    from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

    rope = {"rope_type": "default", "rope_theta": 1e6, "partial_rotary_factor": 0.25}
    config = Qwen3_5TextConfig(
        vocab_size=331,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=3,
        layer_types=["linear_attention", "linear_attention", "full_attention"],
        full_attention_interval=3,
        num_attention_heads=8,
        num_key_value_heads=8,
        head_dim=64,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=64,
        linear_value_head_dim=64,
        rope_parameters=rope | {"mrope_section": [3, 3, 2], "mrope_interleaved": True},
        max_position_embeddings=16384,
        initializer_range=0.2,
        eos_token_id=2,
    )
    torch.manual_seed(0)
    model = Qwen3_5ForCausalLM(config)
    for name, weight in model.named_parameters():
        # Slow decays, so that a state of the wrong position changes the answer.
        if name.endswith("A_log"):
            torch.nn.init.uniform_(weight, -9, -5)
    model.to(torch.bfloat16).save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(_QWEN3 / name, folder)
    return folder
