"""Page keys, which cover everything that changes a page's bytes or who may read them."""

import hashlib
import os
from pathlib import Path

_VERSION = "1"
"""Changing how keys are made orphans every stored page."""

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
_SAMPLES, _SAMPLE_BYTES = 256, 1024


class Namespace:
    """Turns an engine's name for a page into a key. Fields are compared as text."""

    def __init__(self, **fields: object) -> None:
        digest = hashlib.sha256(b"C")
        for name, value in [("version", _VERSION), *sorted(fields.items())]:
            for text in (name, str(value)):
                encoded = text.encode(errors="surrogatepass")
                digest.update(len(encoded).to_bytes(8, "little") + encoded)
        self._root = digest.digest()
        self.fingerprint = self._root.hex()[:12]

    def key(self, name: bytes | str) -> bytes:
        return hashlib.sha256(self._root + (name.encode() if isinstance(name, str) else name)).digest()


def weights_id(model: str, revision: str | None = None) -> str:
    """Identifies a model by its configuration and samples of its weights, wherever they lie.

    Reading all of a large model's would take minutes. One whose weights are neither in its
    folder nor in the Hugging Face cache goes by its name and revision too, since a fine-tune has its base's configuration.
    """
    folder = _folder(model, revision)
    if folder is None:
        return f"{model}@{revision or ''}"
    digest, sampled = hashlib.sha256(), False
    for path in [folder] if folder.is_file() else sorted(folder.iterdir()):
        if path.name in ("config.json", "params.json", "hf_quant_config.json", "adapter_config.json"):
            digest.update(path.read_bytes())
        elif path.suffix in _WEIGHTS and path.is_file():
            size, sampled = path.stat().st_size, True
            digest.update(f"{path.name}:{size}:".encode())
            with path.open("rb", buffering=0) as file:
                for offset in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                    digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, offset))
    return digest.hexdigest() if sampled else f"{model}@{revision or ''}:{folder.name}:{digest.hexdigest()}"


def _folder(model: str, revision: str | None) -> Path | None:
    if os.path.exists(model):
        return Path(model)
    try:
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(model, "config.json", revision=revision or None)
    except (ImportError, ValueError):
        return None
    return Path(config).parent if isinstance(config, str) else None
