"""What a server's pages depend on besides their tokens. SGLang's own hashes cover only those and the salt."""

import os
from pathlib import Path
from typing import Any

from sglang import __version__
from sglang.srt.environ import envs
from sglang.srt.runtime_context import get_exec, get_lora, get_model, get_serving, get_spec

from ..keys import weights_id
from ..settings import Settings

_FORMAT_VARIABLES = (
    "SGLANG_DSV4_KV_LAYOUT",
    "SGLANG_DSV4_COMPRESSED_KV_LAYOUT",
    "SGLANG_DSV4_COMPRESS_STATE_DTYPE",
    "SGLANG_DSV4_UNIFIED_KV_FP8",
)


def identity(config: Any, settings: Settings) -> dict[str, object]:
    """Returns the key fields that all pools of a rank share."""
    model, spec, execution = get_model(), get_spec(), get_exec()
    draft, scales = spec.speculative_draft_model_path, model.quantization_param_path
    return {
        "engine": ("sglang", __version__),
        "tenant": settings.tenant,
        "weights": weights_id(model.model_path, model.revision),
        "revision": (settings.revision, get_serving().weight_version),
        # SGLang knows these by name and path, which stay the same when one is trained again.
        "adapters": [weights_id(getattr(adapter, "lora_path", adapter)) for adapter in get_lora().lora_paths or ()],
        "dummy": model.load_format == "dummy",
        "overrides": model.json_model_override_args,
        "quantization": model.quantization,
        # A pool's own dtype is uint8 for every kind of fp8.
        "dtype": (model.dtype, model.kv_cache_dtype, execution.mamba.mamba_ssm_dtype),
        "scales": scales and Path(scales).read_text(),
        "format": (execution.kernel.dsv4_attn_backend, *(getattr(envs, name).get() for name in _FORMAT_VARIABLES)),
        # Bounded replay leaves parts of a window unwritten.
        "replay": (execution.features.enable_encoder_swa_bounded_replay, execution.features.enable_decoder_swa_bounded_replay),
        "draft": (
            spec.speculative_algorithm,
            draft and weights_id(draft, spec.speculative_draft_model_revision),
            spec.speculative_draft_kv_cache_dtype,
        ),
        "tp_size": config.tp_size,
        "pp": (config.pp_rank, config.pp_size, os.environ.get("SGLANG_PP_LAYER_PARTITION")),
        "cp": (config.attn_cp_rank, config.attn_cp_size),
        "dcp": (config.dcp_rank, config.dcp_size),
    }
