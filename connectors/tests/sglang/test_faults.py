"""Whatever goes wrong is a miss, and SGLang's storage threads live on."""

import signal
import time
from unittest import mock

import pytest
import torch

from .rig import swa, v41

PROMPT = range(1024)


def hits_again(server, eventually):
    eventually(
        lambda: server.forget() or server.prefill(PROMPT) or server.forget() or server.fetch(PROMPT) == 1024 // server.page
    )


@pytest.mark.parametrize("options", [{}, {"pool": v41, "page": 256, "pages": 16, "window": 128}], ids=["full", "v4.1"])
def test_a_store_that_is_absent_and_then_killed(serve, store, eventually, options):
    store.stop()
    server = serve(**options)
    for _ in range(2):
        server.prefill(PROMPT)
        server.forget()
        assert server.fetch(PROMPT) == 0
        store.restart()
        hits_again(server, eventually)
        server.forget()
        store.stop(signal.SIGKILL)


def test_a_frozen_store(serve, store, eventually):
    server = serve(swa, window=128)
    server.prefill(PROMPT)
    server.forget()
    with store.freeze():
        start = time.monotonic()
        assert server.fetch(PROMPT) == 0
        server.prefill(range(5000, 6024), chunk_pages=1)
        assert time.monotonic() - start < 20  # one stall, not one for each call
    eventually(lambda: server.fetch(PROMPT) == 16)


def evict_before_reading(store, server, eventually, leave):
    """Between the lookup and the read, the store is left with only the pages that `leave` writes."""
    read = server.controller._page_transfer

    def evict_and_read(operation):
        store.restart("--disk-cache=0")
        eventually(lambda: leave() or server.backend.exists(operation.hash_value[0]))
        read(operation)

    server.controller._page_transfer = evict_and_read


def test_c4_eviction_after_the_lookup_shortens_the_hit(serve, store, eventually):
    writer, reader = serve(), serve()
    writer.prefill(PROMPT)
    evict_before_reading(store, reader, eventually, lambda: writer.forget() or writer.prefill(PROMPT[:320]))
    assert reader.fetch(PROMPT) == 5
    assert len(reader.loaded) == 5 and reader.loaded.items() <= writer.written.items()


def test_c4_a_window_evicted_after_the_lookup_is_a_miss(serve, store, eventually):
    writer, reader = serve(swa, window=128), serve(swa, window=128)
    writer.prefill(PROMPT)
    evict_before_reading(store, reader, eventually, lambda: writer.forget() or writer.prefill(range(2048)))
    assert reader.fetch(PROMPT) == 0 and reader.offered[-1] == 16


def test_a_bug_is_a_miss(serve, logs_errors):
    server = serve(swa, window=128)
    server.prefill(PROMPT)
    for call in ("lookup", "get", "put"):
        server.forget()
        with mock.patch.object(server.backend._store, call, side_effect=RuntimeError("a bug")):
            server.prefill(range(5000, 6024))
            assert server.fetch(PROMPT) == (16 if call == "put" else 0)


def test_slots_outside_the_pool_touch_no_memory(serve, logs_errors):
    server = serve()
    size = server.controller.storage_host_pool.size
    assert server.backend.batch_set_v1(["a"], torch.arange(64)) == [True]
    for slots in (torch.arange(size, size + 64), torch.arange(-64, 0), torch.arange(1, 65), torch.arange(32), None):
        assert server.backend.batch_get_v1(["a"], slots) == server.backend.batch_set_v1(["b"], slots) == [False]


def test_a_wrong_setting_stops_the_start(serve, logs_errors):
    with pytest.raises(ValueError, match="HOST:PORT"):
        serve(config={"store": "7000"})
