"""`terrace cache` shows SGLang's pages."""

from .rig import dsa, swa, v41


def rows(table, *fields):
    return sorted(tuple(row[field] for field in fields) for row in table)


def test_deepseek_s_pools_are_one_chain_with_windows(serve, inspect):
    server = serve(v41, page=256, pages=16, window=128, config={"tenant": "alice", "model_name": "flash"})
    server.prefill(range(2048), chunk_pages=4)
    assert rows(inspect("stats")["usage"], "model", "tenant", "group", "pool", "page_tokens", "pages", "windowless_pages") == [
        ("flash", "alice", "full", "", 256, 8, 0),
        ("flash", "alice", "window", "", 256, 4, 0),
    ]
    assert rows(inspect("tree")["branches"], "depth", "pages", "window_ends") == [(0, 8, [3, 4, 7, 8])]
    assert sum(page["bytes"] for page in inspect("ls")["pages"]) == sum(map(len, server.written.values()))


def test_the_tree_shows_the_windows_that_sglang_can_use(serve, inspect):
    server = serve(swa, window=192)
    assert server.fetch(range(1024)) == 0
    server.prefill(range(1024), chunk_pages=8)
    server.forget()
    assert server.fetch(range(1024)) == 16
    assert rows(inspect("tree")["branches"], "window_ends") == [(server.offered,)] == [([7, 8, 15, 16],)]


def test_a_side_pool_forks_with_the_main_one(serve, inspect):
    server = serve(dsa)
    server.prefill(range(512), chunk_pages=3)
    server.prefill([*range(256), *range(128)])
    assert rows(inspect("tree")["branches"], "model", "pool", "level", "depth", "pages") == [
        ("tiny", pool, *branch) for pool in ("", "indexer") for branch in ((0, 0, 4), (1, 4, 2), (1, 4, 4))
    ]


def test_without_prefix_keys_each_write_is_a_chain(serve, inspect, caplog):
    server = serve(config={"hicache_storage_pass_prefix_keys": False})
    server.prefill(range(512), chunk_pages=5)
    server.forget()
    assert server.fetch(range(512)) == 8 and server.loaded == server.written
    assert caplog.text.count("hicache_storage_pass_prefix_keys") == 1
    assert rows(inspect("tree")["branches"], "level", "pages") == [(0, 3), (0, 5)]
