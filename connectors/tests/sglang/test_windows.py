"""Which windows SGLang offers, and which the store keeps."""

import pytest

from .rig import swa

PAGE = 64
WINDOWED = {"pool": swa, "window": 2 * PAGE}


def prompt(pages, seed=0):
    return list(range(seed * 10_000, seed * 10_000 + pages * PAGE))


def usable(serve, tokens, **options):
    reader = serve(**WINDOWED, **options)
    hit = reader.fetch(tokens)
    assert hit == max(reader.offered, default=0)
    return reader.offered


def test_windows_end_with_each_chunk_and_the_prompt(serve):
    serve(**WINDOWED).prefill(prompt(20), chunk_pages=8)
    assert usable(serve, prompt(20)) == [7, 8, 15, 16, 19, 20]
    assert usable(serve, prompt(13) + prompt(3, seed=1)) == [7, 8]


def test_a_request_of_one_token_leaves_its_whole_last_chunk(serve):
    serve(**WINDOWED).prefill(prompt(14), chunk_pages=8, ends_at_once=True)
    assert usable(serve, prompt(14)) == [*range(7, 15)]


def test_a_fork_gets_a_window_only_from_a_server_that_holds_the_other_branch(serve):
    first = serve(**WINDOWED)
    first.prefill(prompt(20))
    stranger = serve(**WINDOWED)
    assert stranger.fetch(prompt(10) + prompt(10, seed=1)) == 0
    stranger.prefill(prompt(10) + prompt(10, seed=1))
    assert usable(serve, prompt(10)) == []
    first.prefill(prompt(10) + prompt(10, seed=2))
    assert 10 in usable(serve, prompt(10))


def test_ranks_report_their_own_holes(serve):
    for rank, chunk_pages in enumerate((6, 9)):
        serve(**WINDOWED, rank=(rank, 2)).prefill(prompt(24), chunk_pages=chunk_pages)
    assert usable(serve, prompt(15), rank=(0, 2)) == [5, 6, 11, 12]
    assert usable(serve, prompt(15), rank=(1, 2)) == [8, 9]


@pytest.mark.parametrize("kib", range(1024, 1024 + 300, 20))  # a prompt takes 300 KiB
def test_c1_the_oldest_prompt_whose_full_pages_remain_hits(serve, store, kib):
    store.restart(f"--ram-cache={kib}KiB", "--disk-cache=0")
    writer, prompts = serve(**WINDOWED), [prompt(48, seed) for seed in range(6)]
    hashes = []
    for tokens in prompts:
        writer.written = {}
        assert writer.fetch(tokens) == 0
        writer.prefill(tokens, chunk_pages=16)
        hashes.append([page_hash for pool, page_hash in writer.written if pool == "kv"])
        writer.forget()
    whole = [i for i, chain in enumerate(hashes) if writer.backend.batch_exists(chain) == 48]
    assert 0 < whole[0] < 5
    # A window page goes just before its full page, which leaves the window that ends a page earlier.
    assert writer.fetch(prompts[whole[0]]) >= 47


def test_a_conversation_s_old_windows_go_before_other_prompts(serve, store):
    store.restart("--ram-cache=1MiB", "--disk-cache=0")
    server = serve(**WINDOWED, pages=128)
    server.prefill(prompt(40, seed=1))
    for turn in range(1, 51):
        # Its windows alone would overfill the store.
        server.forget()
        assert server.fetch(prompt(2 * turn)) >= 2 * turn - 2
        server.forget()
        server.prefill(prompt(2 * turn))
    assert store.metric("evictions_total") > 0
    server.forget()
    assert server.fetch(prompt(40, seed=1)) == 40
