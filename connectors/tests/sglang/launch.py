"""Starts real SGLang servers on the CPU, with tiny models. cpu/sitecustomize.py says what is replaced in them."""

import base64
import contextlib
import importlib.util
import io
import json
import os
import shutil
import sys
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file

from ..servers import Process, free_port

CHECKPOINT = Path(__file__).parents[3] / "testdata/models/qwen3"
NAME = "tiny"
PAGE = 64
CONTEXT_TOKENS = 2048
MODEL_FILES = {"qwen3", "qwen3_vl", "mellum", "qwen3_5_text"}
BACKEND = {
    "backend_name": "terrace",
    "module_path": "terrace_kv.sglang",
    "class_name": "TerraceStorage",
    "hicache_storage_pass_prefix_keys": True,
}
# In bfloat16 the size of a batch can change a close choice, with or without a cache.
FLAGS = [
    *"--device cpu --attention-backend torch_native --dtype float32 --disable-overlap-schedule --sleep-on-idle".split(),
    *f"--context-length {CONTEXT_TOKENS} --max-total-tokens 8192 --max-running-requests 4 --chunked-prefill-size 512".split(),
    *"--grammar-backend none --enable-metrics --enable-cache-report".split(),
]


def environment():
    """A PYTHONPATH that names another build of SGLang is kept."""
    path = [str(Path(__file__).parent / "cpu"), *filter(None, [os.environ.get("PYTHONPATH")])]
    models = Path(importlib.util.find_spec("sglang").origin).parent / "srt/models"
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(path),
        "SGLANG_USE_CPU_ENGINE": "1",
        "SGLANG_HOST_IP": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
        # Most of a start is spent compiling and importing Python.
        "PYTHONDONTWRITEBYTECODE": "",
        "SGLANG_DISABLED_MODEL_ARCHS": ",".join({file.stem for file in models.glob("*.py")} - MODEL_FILES),
        "SGLANG_MAMBA_CONV_DTYPE": "float32",
    }


def windowed_model(folder, window=2 * PAGE):
    """Writes the tiny Qwen3 as a Mellum, which is Qwen3 with sliding windows. SGLang gives Gemma 3 no window pool."""
    shutil.copytree(CHECKPOINT, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    layer_types = ["sliding_attention", "full_attention"]
    config |= {
        "architectures": ["MellumForCausalLM"],
        "model_type": "mellum",
        "layer_types": layer_types,
        "mlp_layer_types": ["dense", "dense"],
        "sliding_window": window,
        "rope_parameters": dict.fromkeys(layer_types, config["rope_parameters"]),
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_adapter(folder, rank=4):
    """Writes a random LoRA adapter for the tiny Qwen3."""
    model = json.loads((CHECKPOINT / "config.json").read_text())
    shapes = {"A": (rank, model["intermediate_size"]), "B": (model["hidden_size"], rank)}
    generator = torch.Generator().manual_seed(0)
    tensors = {
        f"base_model.model.model.layers.{layer}.mlp.down_proj.lora_{side}.weight": torch.randn(shape, generator=generator)
        for layer in range(model["num_hidden_layers"])
        for side, shape in shapes.items()
    }
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["down_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def png(colour):
    """Returns an image in base64."""
    file = io.BytesIO()
    Image.new("RGB", (64, 64), colour).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def storage_flags(backend, config):
    extra_config = f"--hicache-storage-backend-extra-config={json.dumps(config)}"
    return ["--enable-hierarchical-cache", f"--hicache-storage-backend={backend}", extra_config]


def terrace_flags(store, **config):
    """Returns the flags of the manual's command."""
    return storage_flags("dynamic", BACKEND | {"store": store.addr} | config)


@contextlib.contextmanager
def sglang(log, model, *flags):
    """Yields the URL of a server that is ready."""
    port = free_port()
    command = [sys.executable, "-m", "sglang.launch_server", "--model-path", model, "--served-model-name", NAME]
    command += ["--host", "127.0.0.1", "--port", port, "--page-size", PAGE, *FLAGS, *flags]
    with contextlib.closing(Process(log, *command, env=environment())) as server:
        server.expect("ready to roll")
        yield f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def terrace_serve(folder, model, own_flags, engine_flags, variables=None):
    """Yields the URL of `terrace serve --engine sglang`, once it is ready. Its cache is in the folder."""
    port = free_port()
    command = [os.environ["TERRACE_TEST_BINARY"], "serve", "--engine=sglang", "--model", model, "--served-model-name", NAME]
    command += ["--port", port, "--page-size", PAGE, "--data-dir", folder / "data", "--ram-cache=64MiB", "--disk-cache=64MiB"]
    command += [*own_flags, "--", *FLAGS, *engine_flags]
    with contextlib.closing(Process(folder / "log", *command, env=environment() | (variables or {}))) as server:
        server.expect("curl ")
        yield f"http://127.0.0.1:{port}"
