"""Lets a real SGLang server use HiCache on the CPU. Python runs this file in each process that has its folder on PYTHONPATH.

The HTTP server, scheduler, radix cache, cache controller, transfer engine and model are SGLang's own. Qwen3.5's kernels are
in qwen35_kernels.py.
"""

import importlib.abc
import importlib.machinery
import os
import sys
from types import SimpleNamespace

import scripted


def skip_pinning(module):
    """Host pools, the file backend's buffers and LoRA layers all pin memory, which needs CUDA."""
    torch = module.torch

    def unpinned(make):
        return lambda *args, pin_memory=False, **kwargs: make(*args, **kwargs)

    module._cuda_host_register = lambda *_args, **_kwargs: None
    torch.tensor = unpinned(torch.tensor)
    torch.zeros = unpinned(torch.zeros)
    torch.Tensor.pin_memory = lambda tensor: tensor


def reserve_no_memory(module):
    """SGLang refuses even a tiny host pool unless 10 GiB of RAM are free."""
    module.HICACHE_HOST_MEMORY_RESERVE_BYTES = 0


def copy_with_torch(module):
    """Replaces the CUDA kernels that copy between the device pool and the host pool."""

    def backup(host, device, host_indices, device_indices, _io_backend):
        for layer in range(host.layer_num):
            host.k_data_refs[layer][host_indices] = device.k_buffer[layer][device_indices]
            host.v_data_refs[layer][host_indices] = device.v_buffer[layer][device_indices]

    def load(host, device, host_indices, device_indices, layer, _io_backend, **_options):
        device.k_buffer[layer][device_indices] = host.k_data_refs[layer][host_indices]
        device.v_buffer[layer][device_indices] = host.v_data_refs[layer][host_indices]

    module.MHATokenToKVPoolHost.backup_from_device_all_layer = backup
    module.MHATokenToKVPoolHost.load_to_device_per_layer = load


def copy_states_with_torch(module):
    """Replaces the CUDA kernels that copy recurrent states between the device pool and the host pool."""

    def backup(src_layers, dst, src_indices, dst_indices, **_options):
        for layer, states in enumerate(src_layers):
            dst[dst_indices, layer, 0] = states[src_indices]

    def load(src, dst, src_indices, dst_indices, layer_id, **_options):
        dst[dst_indices] = src[src_indices, layer_id, 0]

    module.MambaPoolHost._copy_tensor_all_layers_lf_pf = staticmethod(backup)
    module.MambaPoolHost._copy_tensor_pf_lf = staticmethod(load)


def allow_snapshots(module):
    """SGLang caches recurrent states with pages of over one token only on accelerators, whose kernels take snapshots."""
    module._platform_supports_mamba_cache_extra_buffer = lambda: True


def snapshot_with_torch(module):
    """Replaces the Triton kernel that takes a decode step's snapshots."""
    import qwen35_kernels

    module.track_mamba_states_all_layers = qwen35_kernels.track_mamba_states_all_layers


def normalize_with_torch(module):
    """Replaces the Triton kernel of Gated DeltaNet's output norm."""
    import qwen35_kernels

    module.RMSNorm.forward = qwen35_kernels.gated_norm


def read_windows_from_their_slots(module):
    """SGLang's torch_native attention writes a windowed layer's KV to its window slots, but reads it from its full slots.

    The two differ once a window has been freed or loaded. SGLang's GPU attention backends translate both.
    """

    def translating(forward):
        def run(backend, q, k, v, layer, *args, **kwargs):
            requests = backend.req_to_token_pool
            pool = backend.token_to_kv_pool
            if backend.use_sliding_window_kv_pool and pool.layers_mapping[layer.layer_id][1]:
                backend.req_to_token_pool = SimpleNamespace(
                    req_to_token=pool.translate_loc_from_full_to_swa(requests.req_to_token)
                )
            try:
                return forward(backend, q, k, v, layer, *args, **kwargs)
            finally:
                backend.req_to_token_pool = requests

        return run

    attention = module.TorchNativeAttnBackend
    attention.forward_extend = translating(attention.forward_extend)
    attention.forward_decode = translating(attention.forward_decode)


def fork_processes(module):
    """SGLang spawns its scheduler and detokenizer for CUDA's sake. A fork saves importing SGLang twice more."""
    set_start_method = module.mp.set_start_method
    module.mp.set_start_method = lambda _method, force=False: set_start_method("fork", force)


PATCHES = {
    "sglang.srt.entrypoints.engine": fork_processes,
    "sglang.srt.mem_cache.pool_host.common": skip_pinning,
    "sglang.srt.mem_cache.pool_host.base": reserve_no_memory,
    "sglang.srt.mem_cache.pool_host.mha": copy_with_torch,
    "sglang.srt.mem_cache.pool_host.mamba": copy_states_with_torch,
    "sglang.srt.arg_groups.mamba_hook": allow_snapshots,
    "sglang.srt.layers.attention.hybrid_linear_attn_backend": snapshot_with_torch,
    "sglang.kernels.ops.attention.fla.layernorm_gated": normalize_with_torch,
    "sglang.srt.layers.attention.torch_native_backend": read_windows_from_their_slots,
}
if "TEST_SCRIPT_FOLDER" in os.environ:
    PATCHES["sglang.srt.managers.tokenizer_manager"] = scripted.follow_script
    PATCHES["sglang.srt.entrypoints.openai.serving_chat"] = scripted.accept_images


class PatchOnImport(importlib.abc.MetaPathFinder):
    """Waits for SGLang to import each module, so that the order of its imports stays its own."""

    def find_spec(self, name, path, target=None):
        if name not in PATCHES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            PATCHES[name](module)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, PatchOnImport())
