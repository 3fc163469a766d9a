"""The connector inside a real vLLM, on a tiny Qwen3.5. vLLM gives it blocks of 64 tokens, and runs it only in bfloat16."""

import dataclasses
import logging
from types import SimpleNamespace

import pytest

from terrace_kv import Store

from ..recurrent import write_qwen35
from .test_engine import evict_all

PAGE = 64
DRAFTS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 2, "prompt_lookup_min": 1}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_qwen35(tmp_path_factory.mktemp("qwen3.5"))


@pytest.fixture
def start(engine, checkpoint):
    """The page size is the default one, which the connector must replace with vLLM's block size."""
    return lambda store, **arguments: engine(store, checkpoint, 256, dtype="bfloat16", **arguments)


def is_state(spans):
    """A full page has 128 KiB, and a state a little more."""
    return sum(length for _, length in spans) > 128 << 10


def test_a_restart_hits_on_disk_with_the_same_answer(start, store, tokens):
    prompt = tokens(700)
    plain = start(None).ask(prompt, 24)
    cold = start(store).ask(prompt, 24)
    store.restart()
    warm = start(store).ask(prompt, 24)
    assert (cold.cached, warm.cached) == (0, 640)
    assert cold.same(plain) and warm.same(plain)
    assert (store.metric("hits_total", tier="disk"), store.metric("hits_total", tier="ram")) == (10 + 1, 0)


def test_the_answer_depends_on_the_state_s_position(start, store, tokens, monkeypatch):
    """Otherwise the other tests would prove nothing."""
    e, prompt, get, states = start(store), tokens(700), Store.get, []

    def first_state(self, keys, spans):
        if is_state(spans[0]):
            states.append(keys)
        return get(self, states[0] if is_state(spans[0]) else keys, spans)

    e.ask(prompt[:600])
    monkeypatch.setattr(Store, "get", first_state)
    right, wrong = e.ask(prompt), e.ask(prompt)
    assert (right.cached, wrong.cached) == (576, 640) and not wrong.same(right)


@pytest.mark.parametrize("chunk", [48, 200, 2048])
def test_a_prompt_hits_at_its_second_sighting(start, store, tokens, chunk):
    e = start(store, max_num_batched_tokens=chunk)
    for length in (65, 127, 128, 129, 640, 700):
        prompt = tokens(length, length)
        cold, warm = e.ask(prompt), e.ask(prompt)
        assert (cold.cached, warm.cached) == (0, (length - 1) // PAGE * PAGE) and warm.same(cold)


def test_a_fork_hits_at_the_fork_from_its_second_visit(start, store, tokens):
    e, prompt = start(store, max_num_batched_tokens=2048), tokens(700)
    first = e.ask(prompt)
    # The full pages are there, but no state is.
    assert e.ask(prompt[:330] + tokens(300, 2)).cached == 0
    fork = prompt[:330] + tokens(300, 3)
    second, again = e.ask(fork), e.ask(prompt)
    assert second.cached == 320 and second.same(e.ask(fork, salt="cold"))
    assert again.cached == 640 and again.same(first)


def test_states_are_stored_only_at_checkpoints(start, store, tokens, monkeypatch):
    from terrace_kv.vllm import planner

    monkeypatch.setattr(planner, "_CHECKPOINT_TOKENS", 8 * PAGE)
    e, prompt = start(store), tokens(1400)
    e.ask(prompt, 1)
    # Chunks of three pages end at 9 and 18, which stand for 8 and 16. The prompt's last whole page is 21.
    assert store.metric("pages", tier="ram") == 21 + 3
    fork = prompt[:1000] + tokens(50, 1)
    warm = e.ask(fork)
    assert warm.cached == 9 * PAGE and warm.same(e.ask(fork, salt="cold"))


@pytest.mark.parametrize("scheduling", ["in step", "ahead"], indirect=True)
def test_the_next_turn_hits_the_reply(start, store, tokens, scheduling):
    """A reply of 57 tokens ends just as its state reaches the end of a page."""
    lengths = (56, 57, 58, 140)

    def second_turn(e, length, keep_device):
        prompt = tokens(200, length)
        return e.ask(prompt + e.ask(prompt, length).ids + tokens(30, 1), keep_device=keep_device)

    # Decoding and prefill round differently, so the reference takes a decoded state too, from vLLM's own cache.
    plain = start(None, prefix_cache_retention_interval=PAGE)
    expected = [second_turn(plain, length, True) for length in lengths]
    e = start(store)
    warm = [second_turn(e, length, False) for length in lengths]
    assert [reply.cached for reply in warm] == [192, 256, 256, 320]
    assert all(reply.same(other) for reply, other in zip(warm, expected, strict=True))


def test_a_device_hit_is_extended_and_saved(start, start_store, tokens):
    store = start_store("--ram-cache=16MiB", "--disk-cache=0")
    e, prompt = start(store), tokens(700)
    cold = e.ask(prompt)
    e.ask(prompt[:200], 1)
    extended = e.ask(prompt, keep_device=True)
    evict_all(store)
    e.ask(prompt, keep_device=True)
    warm = e.ask(prompt)
    assert (extended.cached, warm.cached) == (640, 640) and extended.same(cold) and warm.same(cold)


def test_no_kv_is_used_without_its_state(start, store, tokens, monkeypatch):
    e, prompt, get = start(store), tokens(700), Store.get
    cold = e.ask(prompt)
    monkeypatch.setattr(Store, "get", lambda self, keys, spans: get(self, [bytes(32)] if is_state(spans[0]) else keys, spans))
    lost = e.ask(prompt)
    assert lost.cached == 0 and lost.same(cold)


def test_preempted_requests_keep_their_answers(start, store, tokens):
    prompts = [tokens(100 + 2 * n, n) for n in range(3)]
    plain = start(None)
    expected = [plain.ask(prompt, 40) for prompt in prompts]
    e = start(store, max_model_len=256, num_gpu_blocks_override=14)
    for prompt in prompts:
        e.add(prompt, 40)
    requests = list(e.scheduler.requests.values())
    replies = e.drain()
    assert any(request.num_preemptions for request in requests) and store.metric("hits_total", tier="ram")
    assert [reply.ids for reply in replies] == [reply.ids for reply in expected]


@pytest.fixture
def copies_without_triton(monkeypatch):
    """With drafts vLLM moves states by two Triton kernels, which its CPU build lacks. This uses its plain copy for both."""
    from vllm.v1.worker import mamba_utils

    preprocess, last = mamba_utils.preprocess_mamba, SimpleNamespace()

    def before(output, cache, config, places, batch, requests, *rest, align_ctx):
        last.output, last.places, last.requests = output, places, requests
        preprocess(output, cache, config, places, batch, requests, *rest)

    def after(bufs, num_accepted_tokens_gpu, num_accepted_tokens_cpu_tensor, input_batch, kv_cache_config, **model):
        copies = bufs.preprocess
        copies.offset = 0
        for row, name in enumerate(input_batch.req_ids):
            request, accepted = last.requests[name], int(num_accepted_tokens_gpu[row])
            drafts = len(last.output.scheduled_spec_decode_tokens.get(name, ()))
            certain = request.num_computed_tokens + last.output.num_scheduled_tokens[name] - drafts
            boundary = (certain + accepted - 1) // PAGE * PAGE
            if boundary >= certain:
                source, target = last.places[name], boundary // PAGE - 1
                layers = (kv_cache_config, model["mamba_state_copy_funcs"], copies.mamba_group_ids)
                context = model["forward_context"]
                mamba_utils.collect_mamba_copy_meta(copies, *layers, source, target, boundary - certain, request, context)
                accepted = 1 if source == target else accepted
            num_accepted_tokens_cpu_tensor[row] = accepted
        mamba_utils.do_mamba_copy_block(copies)

    monkeypatch.setattr(mamba_utils, "preprocess_mamba", before)
    monkeypatch.setattr(mamba_utils, "postprocess_mamba_align_gpu", after)


def test_with_drafts_only_a_prompt_s_states_are_stored(start, store, tokens, copies_without_triton):
    e, prompt = start(store, speculative_config=DRAFTS), tokens(200)
    cold, warm = e.ask(prompt, 140), e.ask(prompt, 140)
    assert warm.cached == 192 and warm.same(cold)
    assert store.metric("pages", tier="ram") == 5 + 1
    turn = prompt + cold.ids + tokens(30, 1)
    # Only the first token is compared: with drafts, this build's later ones differ even between two cold runs.
    later = e.ask(turn, 1)
    assert later.cached == 192 and later.same(e.ask(turn, 1, salt="cold"))


def test_a_state_from_inside_a_chunk_is_saved_from_the_block_that_vllm_names(start, store, tokens, monkeypatch):
    """The scheduler is told that the kernel writes such states, as Mamba2's does on a GPU. No answer is checked."""
    from terrace_kv.vllm.layout import Unsupported, lanes_of
    from terrace_kv.vllm.mover import Mover

    e, saves, save = start(store, max_num_batched_tokens=2048), [], Mover.save
    monkeypatch.setattr(Mover, "save", lambda self, job: saves.append(job) or save(self, job))
    e.scheduler.mamba_has_prefill_checkpoint_blocks = True
    e.scheduler.mamba_prefill_checkpoint_alignment = 1
    managers = e.scheduler.kv_cache_manager.coordinator.single_type_managers
    for manager in managers[:2]:
        manager.has_prefill_checkpoint_blocks = True
        manager.kv_cache_spec = dataclasses.replace(manager.kv_cache_spec, prefill_checkpoint_alignment=1)
    e.ask(tokens(700), 1)
    (only,) = saves
    (state,) = [copy for copy in only.copies if copy.lane]
    pool = e.scheduler.kv_cache_manager.block_pool
    assert state.depth == 9 and [pool.blocks[block].block_hash_num_tokens for (block,) in state.blocks.values()] == [640, 640]

    managers[0].cache_hit_alignment_tokens = 16
    with pytest.raises(Unsupported, match="Set --prefix-match-unit 64"):
        lanes_of(managers, (0, 1, 2), PAGE)


def test_a_staged_copy_has_the_same_bytes(start, store, tokens, monkeypatch):
    from terrace_kv.vllm import memory, mover

    cold = start(store).ask(tokens(700))
    monkeypatch.setattr(memory, "_STAGING_BYTES", 100_000)
    monkeypatch.setattr(mover, "memory_for", memory.StagedMemory)
    warm = start(store).ask(tokens(700))
    assert warm.cached == 640 and warm.same(cold)


def test_a_state_of_the_same_size_in_another_format_misses(start, store, tokens, monkeypatch):
    from vllm.model_executor.layers.mamba.mamba_utils import get_conv_state_layout

    for layout in ("DS", "SD"):
        monkeypatch.setenv("VLLM_SSM_CONV_STATE_LAYOUT", layout)
        get_conv_state_layout.cache_clear()
        assert start(store).ask(tokens(200)).cached == 0


def test_replayssm_is_refused_by_its_flag(start):
    from terrace_kv.vllm.layout import Unsupported, check

    config = start(None).llm.vllm_config
    config.cache_config.use_replayssm = True
    with pytest.raises(Unsupported, match="Leave out --use-replayssm"):
        check(config)


def test_without_prefix_caching_it_is_off_and_names_the_flag(start, store, tokens, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("vllm.terrace"), "handlers", [caplog.handler])
    e = start(store, enable_prefix_caching=False)
    assert [e.ask(tokens(600)).cached for _ in range(2)] == [0, 0]
    assert "Set --enable-prefix-caching" in caplog.text and store.metric("pages", tier="ram") == 0
