"""C2 and C3: pages made in any other way, or for anyone else, are misses."""

import contextlib
import dataclasses
import functools

import pytest
import torch
from sglang.srt.mem_cache.storage import StorageBackendFactory

from .rig import mha, mla

PROMPT = range(512)
CHANGES = {
    "kv dtype of the same size": {"pool": functools.partial(mha, dtype=torch.float16)},
    "model dtype": {"dtype": "float16"},
    "page size": {"page": 128},
    "layout": {"hicache_mem_layout": "layer_first"},
    "shards": {"rank": (0, 2)},
    "stages": {"parallel": {"pp_size": 2}},
    "model": {"model_path": "other"},
    "hub revision": {"revision": "v2"},
    "own revision": {"config": {"revision": "v2"}},
    "weight version": {"weight_version": "step-9"},
    "quantization": {"quantization": "fp8"},
    "config overrides": {"json_model_override_args": '{"rope_theta": 1}'},
    "dummy weights": {"load_format": "dummy"},
    "draft": {"speculative_draft_model_path": "other"},
    "adapters": {"lora_paths": ["other"]},
    "tenant": {"config": {"tenant": "bob"}},
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_c2_a_change_under_the_same_name_misses(serve, change):
    serve().prefill(PROMPT)
    changed = serve(**change)
    assert changed.fetch(PROMPT) == 0
    changed.prefill(PROMPT)
    again = serve(**change)
    assert again.fetch(PROMPT) == 512 // changed.page and again.loaded == changed.written


def test_c2_kinds_of_fp8_differ(serve):
    e4m3 = {"pool": functools.partial(mha, dtype=torch.float8_e4m3fn), "kv_cache_dtype": "fp8_e4m3"}
    e5m2 = {"pool": functools.partial(mha, dtype=torch.float8_e5m2), "kv_cache_dtype": "fp8_e5m2"}
    serve(**e4m3).prefill(PROMPT)
    assert (serve(**e5m2).fetch(PROMPT), serve(**e4m3).fetch(PROMPT)) == (0, 8)


def test_c2_a_state_dtype_from_the_environment_counts(serve, monkeypatch):
    monkeypatch.setenv("SGLANG_MAMBA_SSM_DTYPE", "float16")
    serve().prefill(PROMPT)
    assert serve().fetch(PROMPT) == 8
    monkeypatch.setenv("SGLANG_MAMBA_SSM_DTYPE", "bfloat16")
    assert serve().fetch(PROMPT) == 0


def test_c2_replicated_pages_miss_with_another_shard_count(serve):
    serve(mla, rank=(0, 2)).prefill(PROMPT)
    assert (serve(mla, rank=(0, 4)).fetch(PROMPT), serve(mla, rank=(1, 2)).fetch(PROMPT)) == (0, 8)


def test_c2_every_shard_has_its_own_pages(serve):
    controller = serve(mla, rank=(0, 2)).controller
    pool, slots = controller.storage_host_pool, torch.arange(64)
    shards = [{}]
    for rank in range(2):
        shards += [{"pp_rank": rank, "pp_size": 2}, {"attn_cp_rank": rank, "attn_cp_size": 2}]
        shards += [{"tp_rank": rank, "dcp_rank": rank, "dcp_size": 2, "logical_page_size": 128}]
    for shard in shards:
        config = dataclasses.replace(controller.storage_config, **shard)
        with contextlib.closing(StorageBackendFactory.create_backend("dynamic", config, pool)) as backend:
            backend.register_mem_pool_host(pool)
            assert not backend.exists("a"), shard
            assert backend.batch_set_v1(["a"], slots) == [True] and backend.exists("a")


def test_c2_weights_count_and_their_name_does_not(serve, tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "model.safetensors").write_bytes(b"1" * 4096)
    serve(model_path=str(model)).prefill(PROMPT)
    model = model.rename(tmp_path / "moved")
    assert serve(model_path=str(model), served_model_name="renamed", pages=32).fetch(PROMPT) == 8
    (model / "model.safetensors").write_bytes(b"2" * 4096)
    assert serve(model_path=str(model)).fetch(PROMPT) == 0


def test_c3_salts_share_nothing(serve):
    serve().prefill(PROMPT, salt="alice")
    reader = serve()
    assert [reader.fetch(PROMPT, salt) for salt in (None, "bob", "alice")] == [0, 0, 8]
