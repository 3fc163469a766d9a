"""What a server's pages depend on besides their tokens. SGLang's own hashes cover only those and the salt."""

import os
from pathlib import Path
from typing import Any

from ..keys import weights_id
from ..settings import Settings
from .build import VERSION, argument, variable

_FORMAT_VARIABLES = (
    "SGLANG_DSV4_KV_LAYOUT",
    "SGLANG_DSV4_COMPRESSED_KV_LAYOUT",
    "SGLANG_DSV4_COMPRESS_STATE_DTYPE",
    "SGLANG_DSV4_UNIFIED_KV_FP8",
)


def identity(config: Any, settings: Settings) -> dict[str, object]:
    """Returns the key fields that all pools of a rank share."""
    draft = argument("spec.speculative_draft_model_path")
    scales = argument("model.quantization_param_path")
    state_dtype = argument("exec.mamba.mamba_ssm_dtype") or variable("SGLANG_MAMBA_SSM_DTYPE")
    return {
        "engine": ("sglang", VERSION),
        "tenant": settings.tenant,
        "weights": weights_id(argument("model.model_path"), argument("model.revision")),
        "revision": (settings.revision, argument("serving.weight_version")),
        # SGLang knows these by name and path, which stay the same when one is trained again.
        "adapters": [weights_id(getattr(adapter, "lora_path", adapter)) for adapter in argument("lora.lora_paths") or ()],
        "dummy": argument("model.load_format") == "dummy",
        "overrides": argument("model.json_model_override_args"),
        "quantization": argument("model.quantization"),
        # A pool's own dtype is uint8 for every kind of fp8.
        "dtype": (argument("model.dtype"), argument("model.kv_cache_dtype"), state_dtype),
        "scales": scales and Path(scales).read_text(),
        "format": (argument("exec.kernel.dsv4_attn_backend"), *map(variable, _FORMAT_VARIABLES)),
        # Bounded replay leaves parts of a window unwritten.
        "replay": (
            argument("exec.features.enable_encoder_swa_bounded_replay"),
            argument("exec.features.enable_decoder_swa_bounded_replay"),
        ),
        "draft": (
            argument("spec.speculative_algorithm"),
            draft and weights_id(draft, argument("spec.speculative_draft_model_revision")),
            argument("spec.speculative_draft_kv_cache_dtype"),
        ),
        "tp_size": config.tp_size,
        "pp": (config.pp_rank, config.pp_size, os.environ.get("SGLANG_PP_LAYER_PARTITION")),
        "cp": (config.attn_cp_rank, config.attn_cp_size),
        "dcp": (getattr(config, "dcp_rank", 0), getattr(config, "dcp_size", 1)),
    }
