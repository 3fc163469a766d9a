"""A request's keys. vLLM's own block hashes can differ between processes."""

import functools
import hashlib
import json
import re
import uuid
from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any

import vllm

from ..keys import Namespace, weights_id
from ..settings import Settings

_CONTENT_HASH = re.compile(r"(.*:)?[0-9a-f]{64,}")


def _weights(model: Any) -> str:
    return f"{weights_id(model.model, model.revision)} {model.dtype} {model.quantization}"


def namespace_of(config: Any, settings: Settings, layout: str) -> Namespace:
    model, drafts = config.model_config, config.speculative_config
    architecture = json.dumps(_portable(model.hf_config.to_dict()), sort_keys=True, default=str)
    return Namespace(
        engine=f"vllm {vllm.__version__}",
        weights=_weights(model),
        revision=settings.revision,
        dummy_seed=config.load_config.load_format == "dummy" and str(model.seed),
        architecture=architecture,
        # LongRoPE picks its factors by the context length.
        context="longrope" in architecture and model.max_model_len,
        media=model.multimodal_config and model.multimodal_config.mm_processor_kwargs,
        drafts=drafts and (drafts.method, drafts.draft_model_config and _weights(drafts.draft_model_config)),
        kv_dtype=config.cache_config.cache_dtype,
        layout=layout,
        page_size=settings.page_size,
    )


def _portable(value: Any) -> Any:
    """Leaves out where a model lies, and which library read it."""
    if not isinstance(value, dict):
        return value
    return {str(k): _portable(v) for k, v in value.items() if k not in ("_name_or_path", "_commit_hash", "transformers_version")}


@functools.lru_cache(1024)
def _adapter(loaded_as: int, path: str) -> str:
    """Its files may change while vLLM goes on with what it loaded, so they are read once."""
    try:
        config = Path(path, "adapter_config.json")
        return weights_id(path) + (config.read_bytes().hex() if config.exists() else "")
    except OSError:
        return uuid.uuid4().hex


def page_key(link: bytes, lane: int, shard: int) -> bytes:
    return hashlib.sha256(b"%s%d/%d" % (link, lane, shard)).digest()


class Chain:
    """One link a page, each covering all that comes before it."""

    def __init__(self, request: Any, namespace: Namespace, tenant: str, page_size: int, life: str) -> None:
        self._request, self._page_size = request, page_size
        lora = request.lora_request
        if lora and lora.load_inplace:
            _adapter.cache_clear()
        self._last = namespace.key(
            Namespace(
                tenant=tenant,
                salt=request.cache_salt or "",
                lora=lora and (lora.lora_name, _adapter(lora.lora_int_id, lora.lora_path)),
                life=life,
            ).key(b"")
        )
        self.links: list[bytes] = []
        self._media: dict[int, list[tuple[str, int, int]]] = defaultdict(list)
        # Token ids say nothing of embeddings, and a streamed input rewrites its own.
        self._limit = 0 if request.prompt_embeds is not None or request.resumable else 1 << 62
        for item in request.mm_features:
            start = item.mm_position.offset
            self._media[start // page_size].append((item.identifier, start, item.mm_position.length))
            # Any other name, such as a counter's, may mean another image after a restart.
            if not _CONTENT_HASH.fullmatch(item.identifier):
                self._limit = min(self._limit, start)

    def extend(self, tokens: int) -> int:
        """Returns how many pages of so many tokens can be shared, and makes their links."""
        pages, size = min(tokens, self._limit) // self._page_size, self._page_size
        for depth in range(len(self.links), pages):
            ids = array("I", self._request.all_token_ids[depth * size : (depth + 1) * size])
            self._last = hashlib.sha256(self._last + ids.tobytes() + json.dumps(self._media.get(depth)).encode()).digest()
            self.links.append(self._last)
        return pages
