"""Page reads on one host, beside memcpy and SGLang's file backend. `make bench-connectors` runs it."""

import argparse
import contextlib
import ctypes
import functools
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from sglang.srt.mem_cache.hicache_storage import STORAGE_BATCH_SIZE
from sglang.srt.mem_cache.memory_pool import MLATokenToKVPool

from terrace_kv import Namespace, Page, Settings, Store
from tests.conftest import StoreProcess
from tests.sglang.rig import CPU, Server

PAGE_TOKENS = 256
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
Read = Callable[[], object]


def start_server(stack: contextlib.ExitStack, config: dict[str, str], page_bytes: int, pages: int, **args: str) -> Any:
    """A page of this one-layer MLA pool is one run of bytes, which is the file backend's best case."""

    def pool(size: int, page: int) -> Any:
        return MLATokenToKVPool(size, page, torch.bfloat16, page_bytes // PAGE_TOKENS // 2 - 1, 1, 1, **CPU)

    # The device pool is never used, so it is as small as can be.
    server = stack.enter_context(Server(config, pool, page=PAGE_TOKENS, pages=1, hicache_ratio=float(pages), **args))
    return server.controller


def through(controller: Any, data: Any, pages: int) -> Read:
    """Stores `data` as the controller's backup thread does, and returns what its prefetch thread does to read it."""
    hashes, slots = [f"{page:064x}" for page in range(pages)], torch.arange(pages * PAGE_TOKENS)
    operation = SimpleNamespace(request_id="bench", is_terminated=lambda: False)
    batches = [
        (hashes[at : at + STORAGE_BATCH_SIZE], slots[at * PAGE_TOKENS : (at + STORAGE_BATCH_SIZE) * PAGE_TOKENS])
        for at in range(0, pages, STORAGE_BATCH_SIZE)
    ]
    memory(controller, data).copy_(data)
    if not all(controller.page_set_func(*batch) for batch in batches):
        raise RuntimeError("a write failed")
    return lambda: [controller.page_get_func(operation, *batch) for batch in batches]


def memory(controller: Any, like: Any) -> Any:
    return controller.storage_host_pool.kv_buffer.view(torch.uint8).flatten()[: len(like)]


def measure(page_bytes: int, total_bytes: int, rounds: int, transport: str) -> dict[str, float]:
    """Returns each path's median GB/s. They take turns, so that noise falls on all alike."""
    pages = max(total_bytes // page_bytes, 1)
    data = torch.arange(pages * page_bytes // 8).view(torch.uint8)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        process = StoreProcess(folder, f"--ram-cache={3 * len(data) + (64 << 20)}", "--disk-cache=0")
        stack.callback(process.stop)
        config = {"store": process.addr, "transport": transport}
        ours = start_server(stack, config, page_bytes, pages)
        theirs = start_server(
            stack, {"file_storage_path": str(folder / "files")}, page_bytes, pages, hicache_storage_backend="file"
        )
        client = stack.enter_context(contextlib.closing(Store(Settings.read(config))))
        target = memory(ours, data)
        keys, offsets = [Namespace().key(str(page)) for page in range(pages)], range(0, len(data), page_bytes)
        client.put([Page(key, [(data.data_ptr() + at, page_bytes)]) for key, at in zip(keys, offsets, strict=True)])
        moves = [(target.data_ptr() + at, data.data_ptr() + at) for at in offsets]
        paths: dict[str, tuple[Read, Any]] = {
            "memcpy": (lambda: [ctypes.memmove(to, start, page_bytes) for to, start in moves], target),
            "client": (functools.partial(client.get, keys, [[(to, page_bytes)] for to, _ in moves]), target),
            "backend": (through(ours, data, pages), target),
            "file": (through(theirs, data, pages), memory(theirs, data)),
        }
        for path in (folder / "files").iterdir():
            with path.open("rb") as file:
                os.fsync(file)  # or its write-back would compete with the reads
        rates: dict[str, list[float]] = {name: [] for name in paths}
        for _ in range(rounds + 1):
            for name, (read, result) in paths.items():
                result.zero_()
                start = time.perf_counter()
                read()
                rates[name].append(len(data) / (time.perf_counter() - start) / 1e9)
                if not torch.equal(result.view(torch.int64), data.view(torch.int64)):
                    raise RuntimeError(f"{name} read the wrong bytes")
    return {name: statistics.median(taken[1:]) for name, taken in rates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page-bytes", type=int, nargs="+", default=[227_840, 1 << 20, 4 << 20, 44 << 20])
    parser.add_argument("--mib", type=int, default=1024, help="read in each round; far more than the CPU's caches")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--transport", choices=["shm", "tcp"], default="shm")
    args = parser.parse_args()
    if any(size < 4 * PAGE_TOKENS or size % (2 * PAGE_TOKENS) for size in args.page_bytes):
        parser.error(f"a page is a multiple of {2 * PAGE_TOKENS} bytes, and at least two")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)  # as in SGLang's schedulers
    # On a GPU host the file backend's staging pages come from a cache of pinned memory, so it must not pay for fresh ones here.
    for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)):
        ctypes.CDLL(None).mallopt(option, value)
    print(
        "| Page, bytes | memcpy, GB/s | Client | Backend | File backend | Client / memcpy | Backend / memcpy | Backend / file |"
    )
    print("|---" * 8 + "|")
    for page_bytes in args.page_bytes:
        memcpy, client, backend, file = measure(page_bytes, args.mib << 20, args.rounds, args.transport).values()
        rates = " | ".join(f"{rate:.1f}" for rate in (memcpy, client, backend, file))
        print(
            f"| {page_bytes:,} | {rates} | {client / memcpy:.0%} | {backend / memcpy:.0%} | {backend / file:.1f}x |", flush=True
        )


if __name__ == "__main__":
    main()
