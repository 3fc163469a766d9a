"""Hides PyPI's sgl_kernel, which loads only with CUDA. SGLang imports kernels from it that these servers never call."""

import sys

import qwen35_kernels
import torch


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)

    def kernel(*_args, **_kwargs):
        raise NotImplementedError(f"SGLang called sgl_kernel.{name}, which the tests do not have")

    return kernel


# Qwen3.5 imports some of its kernels, and looks the others up among PyTorch's operators.
sys.modules["sgl_kernel.mamba"] = qwen35_kernels
torch.ops.sgl_kernel.fused_qk_gemma_rmsnorm_cpu = __getattr__("fused_qk_gemma_rmsnorm_cpu")
for operator, function in vars(qwen35_kernels).items():
    if operator.startswith("fused_"):
        setattr(torch.ops.sgl_kernel, operator, function)
