#!/usr/bin/env python3
"""Write a small checkpoint in each quantised format, with the tools that publishers use.

    pip install -r scripts/requirements.txt
    pip install -c scripts/requirements.txt compressed-tensors==0.21.0 nvidia-modelopt==0.49.0 requests
    pip install --no-deps autoawq==0.2.9 auto-gptq==0.7.1
    python scripts/make_quantized_fixtures.py [NAME...]

Each reference is what transformers computes in float32, on the weights as that tool unpacks them.
"""

import argparse
import importlib
import importlib.util
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import make_model_fixtures as plain
import make_recurrent_fixtures as recurrent
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, PreTrainedModel

Json = dict[str, Any]
Tensors = dict[str, torch.Tensor]
# A writer quantises the 16-bit checkpoint in a folder, and returns the weights that it changed, unpacked.
Writer = Callable[[Path], Tensors]

WEIGHTS = "model.safetensors"
POSITIONS = [0, 7, 23]

SHAPE: Json = {
    "hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 1, "num_attention_heads": 3,
    "num_key_value_heads": 1, "head_dim": 32, "vocab_size": 48, "max_position_embeddings": 256,
    "tie_word_embeddings": False, **plain.TOKEN_IDS,
}  # fmt: skip
DENSE = SHAPE | {"model_type": "qwen3"}
WIDE = DENSE | {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 1, "head_dim": 128}
ROUTED = SHAPE | {"model_type": "qwen3_moe", "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
GPT_OSS = SHAPE | {"model_type": "gpt_oss", "intermediate_size": 96, "num_local_experts": 3, "num_experts_per_tok": 2}
GEMMA4 = plain.GEMMA4 | SHAPE | {
    "intermediate_size": 48, "global_head_dim": 32, "num_global_key_value_heads": 1, "tie_word_embeddings": True,
    "enable_moe_block": True, "num_experts": 3, "top_k_experts": 2, "moe_intermediate_size": 48,
}  # fmt: skip
QWEN35 = SHAPE | recurrent.layers(recurrent.LINEAR, recurrent.FULL) | {
    "model_type": "qwen3_5_moe_text", "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32, "linear_num_key_heads": 1, "linear_num_value_heads": 3,
    "linear_key_head_dim": 16, "linear_value_head_dim": 32,
}  # fmt: skip


def save(folder: Path, tensors: Tensors, quantization: Json | None = None) -> None:
    save_file({name: t.contiguous().clone() for name, t in tensors.items()}, folder / WEIGHTS, {"format": "pt"})
    if quantization:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        plain.write_json(folder / "config.json", config | {"quantization_config": quantization})


def load_bf16(folder: Path) -> PreTrainedModel:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, **plain.PLAIN_KERNELS)


def projections(tensors: Tensors) -> list[str]:
    return [name.removesuffix(".weight") for name in tensors if name.endswith(("_proj.weight", "_qkv.weight", "_z.weight"))]


def write_fp8(folder: Path) -> Tensors:
    """Write blocks of FP8 with transformers, as Qwen publishes them."""
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = transformers.FineGrainedFP8Config(weight_block_size=(16, 32), modules_to_not_convert=["mlp.gate"])
    quantizer = SimpleNamespace(quantization_config=config)
    tensors = load_file(folder / WEIGHTS)
    unpacked = {}
    for module in projections(tensors):
        name = module + ".weight"
        tensors |= Fp8Quantize(quantizer).convert({name: tensors[name]})
        unpack = Fp8Dequantize(quantizer)._dequantize_one
        unpacked[name] = unpack(tensors[name], tensors[name + "_scale_inv"], torch.float32)
    save(folder, tensors, config.to_dict())
    return unpacked


def write_mxfp4(folder: Path) -> Tensors:
    """Write gpt-oss's experts. The packer in transformers needs a GPU, so this uses modelopt's."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    packer = import_modelopt("quantization.qtensor").MXFP4QTensor
    tensors = load_file(folder / WEIGHTS)
    unpacked = {}
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        weight = tensors.pop(name).transpose(1, 2).contiguous()
        packed, scales = packer.quantize(weight, block_size=32)
        blocks = packed._quantized_data.reshape(*weight.shape[:2], -1, 16)
        tensors[name + "_blocks"] = blocks
        tensors[name + "_scales"] = scales.reshape(blocks.shape[:3])
        unpacked[name] = convert_moe_packed_tensors(blocks, tensors[name + "_scales"])
    excluded = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
    save(folder, tensors, {"quant_method": "mxfp4", "modules_to_not_convert": excluded})
    return unpacked


def observe(module: torch.nn.Module) -> None:
    """Set a module's scales from the range of its weights, as llm-compressor's minmax observer does."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    weight = module.weight.float()
    args = module.quantization_scheme.weights
    rows, cols = weight.shape
    shapes = {"tensor": (rows, cols), "channel": (1, cols), "block": args.block_structure}
    height, width = shapes.get(args.strategy, (1, args.group_size))
    padded = torch.nn.functional.pad(weight, (0, -cols % width, 0, -rows % height))
    blocks = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    whole = None
    if hasattr(module, "weight_global_scale"):
        whole = generate_gparam(weight.min(), weight.max())
        module.weight_global_scale.copy_(whole)
    scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, whole)
    module.weight_scale.copy_(scale.reshape(module.weight_scale.shape))
    if not args.symmetric:
        module.weight_zero_point.copy_(zero)
    for name in ("input_scale", "input_global_scale"):
        if hasattr(module, name):
            getattr(module, name).fill_(1)


def write_compressed(presets: dict[str, str], ignore: list[str], folder: Path) -> Tensors:
    """Write with compressed-tensors. `presets` has the name of a scheme for each target."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme

    groups: Json = {}
    for target, preset in presets.items():
        scheme = preset_name_to_scheme(preset, [target])
        if scheme.weights.group_size == 128:
            scheme.weights.group_size = 32
        groups[f"group_{len(groups)}"] = scheme
    model = load_bf16(folder)
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=ignore))
    modules = {name: module for name, module in model.named_modules() if hasattr(module, "quantization_scheme")}
    for module in modules.values():
        observe(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(str(folder))
    compressor.decompress_model(model)
    return {name + ".weight": module.weight.data for name, module in modules.items()}


def import_modelopt(module: str) -> ModuleType:
    # modelopt marks a few functions for TorchScript, which this PyTorch no longer has.
    vars(torch.jit).setdefault("script", lambda function: function)
    return importlib.import_module("modelopt.torch." + module)


def write_modelopt(preset: str, folder: Path, *, own_file: bool = False, in_fp8: tuple[str, ...] = ()) -> Tensors:
    """Write with NVIDIA's Model Optimizer, KV scales too.

    With `own_file`, only hf_quant_config.json says so. The modules `in_fp8` take that format in place of the preset's.
    """
    mtq = import_modelopt("quantization")
    qtensor = import_modelopt("quantization.qtensor")
    config = mtq.update_quant_cfg_with_kv_cache_quant(getattr(mtq, preset), mtq.FP8_KV_CFG["quant_cfg"])
    fp8 = {"num_bits": (4, 3), "axis": None}
    for module in in_fp8:
        for part in ("weight", "input"):
            config["quant_cfg"].append({"quantizer_name": f"*{module}.{part}_quantizer", "cfg": fp8})
    original = load_file(folder / WEIGHTS)
    model = mtq.quantize(load_bf16(folder), config, lambda model: model(torch.arange(SHAPE["vocab_size"])[None]))
    described = (folder / "config.json").read_bytes()
    import_modelopt("export").export_hf_checkpoint(model, export_dir=folder)
    if own_file:
        (folder / "config.json").write_bytes(described)

    tensors = load_file(folder / WEIGHTS)
    unpacked = {}
    for name, codes in tensors.items():
        if name + "_scale_2" in tensors:
            packed = qtensor.NVFP4QTensor(torch.Size([len(codes), 2 * codes.shape[1]]), torch.float32, codes)
            scales = {"scale": tensors[name + "_scale"], "double_scale": tensors[name + "_scale_2"]}
            unpacked[name] = packed.dequantize(block_sizes={-1: 16}, **scales)
        elif name + "_scale" in tensors:
            unpacked[name] = unpack_modelopt_fp8(codes, tensors[name + "_scale"])
    return fuse_experts(unpacked, original)


def unpack_modelopt_fp8(codes: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    qtensor = import_modelopt("quantization.qtensor")
    if scale.dtype == torch.uint8:
        return qtensor.MXFP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scale)
    packed = qtensor.FP8QTensor(codes.shape, torch.float32, codes)
    if scale.dim() == 4:
        return packed.dequantize(scale=scale[:, 0, :, 0], block_sizes={-1: 128, -2: 128})
    return packed.dequantize(scale=scale.reshape(-1, 1))


def fuse_experts(unpacked: Tensors, original: Tensors) -> Tensors:
    """Stack the experts that the original has in one tensor, and that modelopt wrote one by one."""
    for name, weight in original.items():
        if match := re.fullmatch(r"(.*\.experts)\.(gate_up|down)_proj", name):
            parts = [f"{match[1]}.{i}.{part}_proj.weight" for i in range(len(weight)) for part in match[2].split("_")]
            unpacked[name] = torch.cat([unpacked.pop(part) for part in parts]).reshape(weight.shape)
    return unpacked


def import_part(module: str) -> ModuleType:
    """Import a module without running its packages' __init__, which need an older transformers."""
    parts = module.split(".")
    for end in range(1, len(parts)):
        package = ".".join(parts[:end])
        spec = importlib.util.find_spec(package)
        assert spec is not None, f"{package} is not installed"
        sys.modules.setdefault(package, importlib.util.module_from_spec(spec))
    return importlib.import_module(module)


def round_to_nearest(weight: torch.Tensor, group: int, bits: int, sym: bool) -> tuple[Any, Any, Any]:
    """Return a linear layer whose weights lie on each group's grid, and the grids' scales and zero points."""
    groups = weight.float().reshape(-1, group)
    quantizer = import_part("auto_gptq.quantization.quantizer").Quantizer()
    quantizer.configure(bits, perchannel=True, sym=sym)
    quantizer.find_params(groups, weight=True)
    quantizer.scale = quantizer.scale.half().float()
    layer = torch.nn.Linear(weight.shape[1], len(weight), bias=False)
    layer.weight.data = quantizer.quantize(groups).reshape(weight.shape)
    return layer, quantizer.scale.reshape(len(weight), -1), quantizer.zero.reshape(len(weight), -1)


def write_awq(folder: Path) -> Tensors:
    """Pack and unpack with AutoAWQ."""
    gemm = import_part("awq.modules.linear.gemm")
    config = transformers.AwqConfig(bits=4, group_size=32, zero_point=True)
    tensors = load_file(folder / WEIGHTS)
    unpacked = {}
    for module in projections(tensors):
        layer, scales, zeros = round_to_nearest(tensors.pop(module + ".weight"), 32, 4, sym=False)
        packed = gemm.WQLinear_GEMM.from_linear(layer, 4, 32, scales=scales.T, zeros=zeros.T)
        tensors |= packed.state_dict(prefix=module + ".")
        unpacked[module + ".weight"] = gemm.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales, 4, 32).T
    save(folder, tensors, config.to_dict())
    return unpacked


def write_gptq(bits: int, group: int, sym: bool, folder: Path) -> Tensors:
    """Pack and unpack with AutoGPTQ."""
    qlinear = import_part("auto_gptq.nn_modules.qlinear.qlinear_cuda_old")
    tensors = load_file(folder / WEIGHTS)
    unpacked = {}
    for module in projections(tensors):
        weight = tensors.pop(module + ".weight")
        rows, cols = weight.shape
        layer, scales, zeros = round_to_nearest(weight, cols if group == -1 else group, bits, sym)
        packed = qlinear.QuantLinear(bits, group, cols, rows, bias=False)
        packed.pack(layer, scales, zeros, None)
        unpacked[module + ".weight"] = packed(torch.eye(cols)).T
        tensors |= packed.half().state_dict(prefix=module + ".")
    save(folder, tensors, {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": sym, "desc_act": False})
    return unpacked


ATTENTION = "re:.*self_attn.*_proj"
MLP = "re:.*mlp.*_proj"

FIXTURES: dict[str, tuple[Json, Writer]] = {
    "fp8-block": (ROUTED, write_fp8),
    "mxfp4": (GPT_OSS, write_mxfp4),
    "awq": (ROUTED, write_awq),
    "gptq": (DENSE, partial(write_gptq, 4, 32, False)),
    "gptq-sym": (DENSE, partial(write_gptq, 4, 32, True)),
    "gptq-rows": (DENSE, partial(write_gptq, 4, -1, False)),
    "gptq-int8": (DENSE, partial(write_gptq, 8, 32, True)),
    "modelopt-fp8": (DENSE, partial(write_modelopt, "FP8_DEFAULT_CFG", own_file=True)),
    "modelopt-block": (WIDE, partial(write_modelopt, "FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG")),
    "modelopt-mxfp8": (DENSE, partial(write_modelopt, "MXFP8_DEFAULT_CFG")),
    "modelopt-nvfp4": (GEMMA4, partial(write_modelopt, "NVFP4_DEFAULT_CFG")),
    "qwen35-fp8": (QWEN35, write_fp8),
    # As NVIDIA publishes Qwen3.6, the mixers are in FP8 and the experts in NVFP4.
    "qwen35-nvfp4": (QWEN35, partial(write_modelopt, "NVFP4_DEFAULT_CFG", in_fp8=(
        "in_proj_qkv", "in_proj_z", "out_proj", "self_attn.?_proj",
    ))),
    "compressed-fp8": (DENSE, partial(write_compressed, {
        "re:.*q_proj": "FP8", "re:.*[kvo]_proj": "FP8_DYNAMIC", "re:.*(gate|down)_proj": "FP8_BLOCK",
        "re:.*up_proj": "FP8",
    }, [])),
    "compressed-fp4": (DENSE, partial(write_compressed, {ATTENTION: "MXFP4A16", MLP: "NVFP4"}, [])),
    "compressed-int4": (DENSE, partial(write_compressed, {
        "re:.*(q|up|down)_proj": "W4A16_ASYM", "Linear": "W4A16",
    }, ["re:.*o_proj"])),
    # Without its values, the attention's three projections have no format in common.
    "compressed-int8": (DENSE, partial(write_compressed, {ATTENTION: "W8A8", MLP: "W8A16"}, ["re:.*v_proj"])),
}  # fmt: skip


@torch.no_grad()
def write_fixture(name: str, fields: Json, write: Writer) -> None:
    folder = plain.TESTDATA / "models" / "quantized" / name
    shutil.rmtree(folder, ignore_errors=True)
    rng = torch.Generator().manual_seed(1)
    model = AutoModelForCausalLM.from_config(plain.model_config(fields))
    family = recurrent if "linear_key_head_dim" in fields else plain
    family.randomise(model, rng)
    model.to(torch.bfloat16).save_pretrained(folder)
    with tempfile.TemporaryDirectory() as scratch:
        twin = Path(shutil.copytree(folder, Path(scratch) / "unpacked"))
        unpacked = write(folder)
        original = load_file(twin / WEIGHTS)
        assert unpacked and unpacked.keys() <= original.keys()
        save(twin, {name: weight.float() for name, weight in (original | unpacked).items()})
        model = plain.load(twin, {})
        tokens = family.draw_tokens(model, POSITIONS[-1] + 1, rng)
        rows = plain.logits(model, tokens)[POSITIONS]
    (folder / "generation_config.json").unlink(missing_ok=True)
    reference: Json = {"tokens": tokens, "positions": POSITIONS, "logits": plain.rounded(rows)}
    plain.write_reference(folder / "reference.json", reference)
    print(f"{name}: {len(unpacked)} weights, logit spread {rows.std():.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(FIXTURES))
    names = parser.parse_args().names or list(FIXTURES)
    if unknown := [name for name in names if name not in FIXTURES]:
        parser.error(f"unknown fixture {unknown[0]}: choose from {', '.join(FIXTURES)}")
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)  # The order of sums must not depend on the core count.
    for name in names:
        write_fixture(name, *FIXTURES[name])


if __name__ == "__main__":
    main()
