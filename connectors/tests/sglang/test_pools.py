"""What one server writes, another reads back byte for byte."""

import functools

import pytest
import torch
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig, PoolHitPolicy, PoolName, PoolTransfer
from sglang.srt.mem_cache.pool_host.mamba import MambaPoolHost, MambaStateBufferInfo
from sglang.srt.mem_cache.storage import StorageBackendFactory

from .rig import BACKEND, dsa, mha, mla, swa, v4, v41

V4 = {"page": 256, "pages": 16, "window": 128}
LAYOUTS = {
    "mha": (mha, {}, {"kv": 6}),
    "mha-layer-first": (mha, {"hicache_mem_layout": "layer_first"}, {"kv": 6}),
    "mha-direct": (mha, {"hicache_mem_layout": "page_first_direct", "hicache_io_backend": "direct"}, {"kv": 6}),
    "mla": (mla, {}, {"kv": 6}),
    "dsa": (dsa, {}, {"kv": 6, "indexer": 6}),
    "draft": (mha, {"draft": functools.partial(mha, layers=1)}, {"kv": 6, "draft": 6}),
    "swa": (swa, {"window": 128}, {"kv": 6, "swa": 2}),
    "swa-draft": (swa, {"window": 128, "draft": swa}, {"kv": 6, "swa": 2, "draft_swa": 2}),
    "v4": (v4, V4, {"c4": 6, "c4_indexer": 6, "c128": 6, "swa": 1, "c4_state": 1, "c4_indexer_state": 1}),
    "v4.1": (v41, V4, {"c1": 6, "c1_indexer": 6, "c2": 6, "c2_indexer": 6, "swa": 1}),
}


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize(("pool", "options", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_pages_outlive_the_server_and_the_store(serve, store, pool, options, expected, transport):
    writer = serve(pool, config={"transport": transport}, **options)
    prompt = range(6 * writer.page)
    assert writer.fetch(prompt) == 0
    writer.prefill(prompt, chunk_pages=4)
    store.restart()
    reader = serve(pool, config={"transport": transport}, **options)
    reader.prefill(range(9000, 9000 + writer.page))  # so that the pages land in other slots
    assert reader.fetch(prompt) == 6
    assert reader.loaded.items() <= writer.written.items()
    names = [name.removeprefix("deepseek_v4_") for name, _ in reader.loaded]
    assert {name: names.count(name) for name in names} == expected


def test_a_prompt_longer_than_a_batch(serve):
    writer, reader = serve(dsa, pages=160), serve(dsa, pages=200)
    writer.prefill(range(140 * 64))
    assert reader.fetch(range(145 * 64)) == 140
    assert reader.loaded == writer.written


def test_a_fetch_goes_on_from_what_the_server_has(serve):
    writer, reader = serve(), serve()
    writer.prefill(range(640))
    reader.prefill(range(256), chunk_pages=1)
    assert reader.fetch(range(640)) == 10
    assert len(reader.loaded) == 6 and reader.loaded.items() <= writer.written.items()


def test_sharded_ranks_each_have_their_pages(serve):
    writers = [serve(rank=(rank, 2)) for rank in range(2)]
    writers[0].prefill(range(256))
    assert serve(rank=(1, 2)).fetch(range(256)) == 0
    writers[1].prefill(range(256))
    assert writers[0].written != writers[1].written
    for rank, writer in enumerate(writers):
        reader = serve(rank=(rank, 2))
        assert reader.fetch(range(256)) == 4 and reader.loaded == writer.written


@pytest.mark.parametrize(("pool", "options", "pages"), [(mla, {"page": 256}, 4), (v41, V4, 4 + 2)], ids=["mla", "v4.1"])
def test_replicated_pages_are_stored_once(serve, inspect, pool, options, pages):
    writers = [serve(pool, rank=(rank, 2), **options) for rank in range(2)]
    for writer in writers:
        writer.prefill(range(1024))
    for rank in range(2):
        reader = serve(pool, rank=(rank, 2), **options)
        assert reader.fetch(range(1024)) == 4 and reader.loaded.items() <= writers[0].written.items()
    assert len(inspect("ls")["pages"]) == pages


@pytest.mark.parametrize("extra", [(), (torch.zeros(4, 5, 3), torch.zeros(4, 2, dtype=torch.int64))], ids=["qwen3.5", "qwen4"])
def test_recurrent_state_is_sharded_beside_replicated_pages(serve, store, request, extra):
    kv = serve(mla).controller.storage_host_pool
    info = MambaStateBufferInfo(temporal=torch.zeros(2, 4, 8, 8), conv=(torch.zeros(2, 4, 8, 3),), extra_checkpoint_buffers=extra)
    hashes, ranks = ["a", "b", "c"], []

    def state(slot):
        return [PoolTransfer(PoolName.MAMBA, torch.tensor([slot]), keys=["b"], hit_policy=PoolHitPolicy.TRAILING_PAGES)]

    for rank in range(2):
        config = HiCacheStorageConfig(
            rank, 2, 0, 1, 0, 1, True, False, True, "tiny", extra_config={**BACKEND, "store": store.addr}
        )
        backend, pool = (
            StorageBackendFactory.create_backend("dynamic", config, kv),
            MambaPoolHost(info, 2, 0, device_capacity=4, pin_memory=False, layout="page_first"),
        )
        request.addfinalizer(backend.close)
        backend.register_mem_pool_host(kv)
        backend.register_mem_host_pool_v2(pool, PoolName.MAMBA)
        ranks.append((backend, pool))
    assert all(ranks[0][0].batch_set_v1(hashes, kv.alloc(3 * 64)))
    for backend, pool in ranks:
        assert backend.batch_exists(hashes) == 3 and backend.batch_exists_v2(hashes, state(0)).kv_hit_pages == 0
        page = pool.get_dummy_flat_data_page().random_()
        pool.set_from_flat_data_page(1, page)
        assert backend.batch_set_v2(state(1)) == {"mamba": [True]}
        assert backend.batch_exists_v2(hashes, state(0)).restorable_prefix_pages == [2]
        assert backend.batch_get_v2(state(3)) == {"mamba": [True]} and torch.equal(pool.get_data_page(3), page)
