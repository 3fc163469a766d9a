"""The connector inside a real vLLM, on tiny checkpoints. gemma3 has full layers and windows of 40 tokens."""

import contextlib
import ctypes
import logging
import os
import time

import pytest

from terrace_kv import Page, Settings, Store

FULL = {"hf_overrides": {"layer_types": ["full_attention"] * 6}}
BOTH = pytest.mark.parametrize("kind", [FULL, {}], ids=["full", "hybrid"])


@pytest.fixture
def small_store(start_store):
    return start_store("--ram-cache=16MiB", "--disk-cache=0")


def evict_all(store):
    """Fills a small store with other pages."""
    junk = ctypes.create_string_buffer(4096)
    with contextlib.closing(Store(Settings(store.addr))) as client:
        assert all(client.put([Page(os.urandom(32), [(ctypes.addressof(junk), 4096)]) for _ in range(8192)]))


@pytest.fixture
def told(monkeypatch):
    calls, tell = [], Store.tell

    def record(self, request, found=None, stored=False):
        calls.append((request, found or "stored"))
        tell(self, request, found, stored)

    monkeypatch.setattr(Store, "tell", record)
    return calls


@pytest.mark.parametrize(
    ("kind", "page_size"), [(FULL, 64), ({}, 32), ({}, 64), ({}, 128)], ids=["full", "window>page", "window=page", "window<page"]
)
def test_c1_restart_hits_on_disk_with_the_same_answer(engine, store, tokens, kind, page_size):
    prompt = tokens(700)
    plain = engine(None, **kind).ask(prompt)
    cold = engine(store, page_size=page_size, **kind).ask(prompt)
    store.restart()
    warm = engine(store, page_size=page_size, **kind).ask(prompt)
    assert (cold.cached, warm.cached) == (0, 700 // page_size * page_size)
    assert cold.same(plain) and warm.same(plain)
    assert store.metric("hits_total", tier="disk") >= 700 // page_size


def test_the_answer_depends_on_the_loaded_bytes(engine, store, tokens, monkeypatch):
    """Otherwise the other tests would prove nothing."""
    e, prompt, get = engine(store), tokens(700), Store.get
    cold = e.ask(prompt)
    monkeypatch.setattr(Store, "get", lambda self, keys, spans: get(self, [keys[-1], *keys[1:]], spans))
    assert not e.ask(prompt).same(cold)


def test_windows_are_stored_only_at_checkpoints(engine, store, tokens, told):
    e, prompt = engine(store, max_model_len=9000, hf_overrides={"max_position_embeddings": 2048 * 8}), tokens(8640)
    first = e.ask(prompt, 1)
    assert store.metric("pages", tier="ram") == 135 + 3
    replay = e.ask(prompt, 1)
    assert replay.cached == 8640 - 64 and replay.same(first)
    assert e.ask(prompt[:8400] + tokens(50, 1)).cached == 8192
    # The first fork finds full pages without a window, and leaves one for the second.
    assert e.ask(prompt[:330] + tokens(300, 2), terrace_request="fork").cached == 0
    assert (told[0][1].matched, told[0][1].miss_reason) == (320, "diverged")
    fork = prompt[:330] + tokens(300, 3)
    second = e.ask(fork)
    assert second.cached == 320 and second.same(e.ask(fork, salt="cold"))


@BOTH
def test_the_next_turn_hits_the_reply(engine, store, tokens, scheduling, kind):
    e, prompt = engine(store, **kind, **scheduling), tokens(200)
    turn = prompt + e.ask(prompt, 240).ids + tokens(30, 1)
    assert store.metric("pages", tier="ram") == 6 + (0 if kind else 3)
    warm = e.ask(turn)
    assert warm.cached == 384 and warm.same(e.ask(turn, salt="cold"))


@BOTH
def test_a_device_hit_that_ends_inside_a_page_is_extended(engine, store, tokens, told, kind):
    e, prompt = engine(store, page_size=128, **kind), tokens(700)
    cold = e.ask(prompt)
    e.ask(prompt[:170], 1)
    warm = e.ask(prompt, keep_device=True, terrace_request="r")
    found = told[0][1]
    assert (found.device, found.ram, found.miss_reason) == (160, 480, "none") and warm.same(cold)


def test_a_node_hears_of_device_hits_once_the_store_has_them_again(engine, small_store, tokens, told, monkeypatch):
    e, prompt = engine(small_store, settings={"tenant": "t"}, **FULL), tokens(650)
    e.ask(prompt)
    evict_all(small_store)
    held, tell = [], Store.tell
    monkeypatch.setattr(
        Store, "tell", lambda *a, **k: (held.append(small_store.metric("tenant_bytes", tenant="t")), tell(*a, **k))
    )
    e.ask(prompt, 1, keep_device=True, terrace_request="r")
    assert told[0][1].device == 640 and told[1:] == [("r", "stored")]
    assert held == [0, 640 * 6 * 2 * 32 * 4]


@BOTH
@pytest.mark.parametrize("lost", ["all", "one"])
def test_c4_pages_lost_between_lookup_and_load(engine, small_store, tokens, told, monkeypatch, kind, lost):
    e, prompt = engine(small_store, **kind), tokens(700)
    cold, get = e.ask(prompt), Store.get

    def lose(self, keys, spans):
        if lost == "all":
            evict_all(small_store)
        return get(self, [bytes(32) if n == 4 else key for n, key in enumerate(keys)], spans)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "get", lose)
        assert e.ask(prompt, terrace_request="r").same(cold)
    assert (told[0][1].ram, told[0][1].miss_reason) == (256 if kind and lost == "one" else 0, "evicted")
    again = e.ask(prompt)
    assert again.cached == 640 and again.same(cold)


def test_c5_a_slow_load_holds_up_only_its_request_and_may_be_aborted(engine, store, tokens, monkeypatch):
    e, prompt, get = engine(store), tokens(700), Store.get
    cold = e.ask(prompt)
    monkeypatch.setattr(Store, "get", lambda *arguments: time.sleep(0.5) or get(*arguments))
    assert e.llm.reset_prefix_cache()
    slow, quick = e.add(prompt), e.add(tokens(20, 1), 2)
    finished = []
    while not finished:
        finished = [output.request_id for output in e.llm.step() if output.finished]
    assert finished == [quick]
    e.llm.abort_request([slow])
    assert e.drain() == []
    warm = e.ask(prompt)
    assert warm.cached == 640 and warm.same(cold)


def test_a_frozen_or_absent_store_is_a_miss(engine, store, tokens, eventually):
    e, prompt = engine(store), tokens(700)
    cold = e.ask(prompt)
    with store.freeze():
        start, frozen = time.monotonic(), e.ask(prompt, terrace_request="r")
        assert time.monotonic() - start < 15
    store.stop()
    e = engine(store)
    absent = e.ask(prompt)
    assert (frozen.cached, absent.cached) == (0, 0) and frozen.same(cold) and absent.same(cold)
    store.restart()
    eventually(lambda: e.ask(prompt).cached == 640)


@BOTH
def test_preempted_requests_keep_their_answers(engine, store, tokens, kind):
    prompts = [tokens(20 + 2 * n, n) for n in range(5)]
    plain = engine(None, **kind)
    expected = [plain.ask(prompt, 140) for prompt in prompts]
    e = engine(store, max_model_len=256, max_num_batched_tokens=64, num_gpu_blocks_override=22, **kind)
    for prompt in prompts:
        e.add(prompt, 140)
    requests = list(e.scheduler.requests.values())
    assert all(reply.same(other) for reply, other in zip(e.drain(), expected, strict=True))
    assert any(request.num_preemptions for request in requests)


def test_c3_salts_and_tenants_share_nothing(engine, store, tokens):
    e, prompt = engine(store), tokens(200)
    askers = [{}, {"salt": "a"}, {"salt": "b"}, {"terrace_tenant": "a"}, {"terrace_tenant": "b", "salt": "a"}]
    assert [e.ask(prompt, **asker).cached for asker in askers * 2] == [0] * 5 + [192] * 5
    assert store.metric("tenant_bytes", tenant="a", tier="ram") > 0


def test_c2_another_configuration_misses(engine, store, tokens):
    prompt, dummy = tokens(200), {"load_format": "dummy"}
    others = [
        {},
        {"dtype": "bfloat16"},
        {"block_size": 64},
        {"page_size": 32},
        {"hf_overrides": {"sliding_window": 41}},
        {"settings": {"revision": "2"}},
        dummy,
        dummy | {"seed": 1},
    ]
    assert [engine(store, **other).ask(prompt).cached for other in others] == [0] * len(others)
    e = engine(store, max_model_len=1024)
    assert e.ask(prompt).cached == 192
    assert e.llm.reset_prefix_cache(reset_connector=True)
    assert [e.ask(prompt).cached for _ in range(2)] == [0, 192]


def test_prompt_embeddings_are_not_shared(engine, store):
    import torch

    e = engine(store, enable_prompt_embeds=True)
    assert [e.ask({"prompt_embeds": torch.randn(200, 48)}).cached for _ in range(2)] == [0, 0]
    assert store.metric("pages", tier="ram") == 0


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"page_size": 48}, "page_size 48 is not a multiple"),
        ({"hf_overrides": {"layer_types": ["sliding_attention"] * 6}}, "no full-attention layers"),
    ],
)
def test_what_it_cannot_serve_turns_it_off(engine, store, tokens, told, caplog, monkeypatch, arguments, why):
    monkeypatch.setattr(logging.getLogger("vllm.terrace"), "handlers", [caplog.handler])
    e = engine(store, **arguments)
    assert [e.ask(tokens(200), terrace_request="r").cached for _ in range(2)] == [0, 0]
    assert why in caplog.text and len(told) == 2


@pytest.mark.parametrize("staged_first", [True, False])
def test_staged_and_direct_copies_agree(engine, store, tokens, monkeypatch, staged_first):
    from terrace_kv.vllm import memory, mover

    replies = []
    for staged in (staged_first, not staged_first):
        monkeypatch.setattr(memory, "_STAGING_BYTES", 100_000)
        monkeypatch.setattr(mover, "memory_for", memory.StagedMemory if staged else memory.memory_for)
        replies.append(engine(store, page_size=32).ask(tokens(700)))
    assert replies[1].cached == 672 and replies[1].same(replies[0])


def test_two_ranks(engine, store, tokens):
    prompt = tokens(690)
    alone = engine(store, "qwen3").ask(prompt)
    e = engine(store, "qwen3", tensor_parallel_size=2)
    cold, warm = e.ask(prompt), e.ask(prompt)
    assert (cold.cached, warm.cached) == (0, 640) and cold.same(alone) and warm.same(alone)
    assert store.metric("pages", tier="ram") == 10 + 2 * 10


def test_replicated_pages_are_stored_once(engine, store, tokens, monkeypatch):
    """Both ranks hold gemma3's one KV head. vLLM says so only of MLA, so the test says it."""
    from vllm.v1.executor.abstract import Executor

    initialize = Executor.initialize_from_config

    def replicate(self, configs):
        for config in configs:
            config.kv_tp_replicas = 2
        initialize(self, configs)

    monkeypatch.setattr(Executor, "initialize_from_config", replicate)
    e, prompt = engine(store, tensor_parallel_size=2), tokens(690)
    cold, warm = e.ask(prompt), e.ask(prompt)
    assert warm.cached == 640 and warm.same(cold)
    assert (store.metric("pages", tier="ram"), store.metric("hits_total", tier="ram")) == (10 + 2, 2 * (10 + 1))
