"""Reads the same pages over loopback TCP from Terrace, Valkey and Mooncake Store, in turns.

It needs terrace, valkey-server and mooncake_master on the PATH, and the Python
packages redis[hiredis] and mooncake-transfer-engine-non-cuda. Some of Mooncake's
ports listen on every address, so run it where only loopback exists:

    unshare -rn sh -c 'ip link set lo up && python scripts/bench_store_peers.py'
"""

import argparse
import contextlib
import ctypes
import json
import mmap
import multiprocessing
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis
from mooncake.store import MooncakeDistributedStore

HOST = "127.0.0.1"
MIB = 1 << 20


class Pages:
    """Random pages, and memory to read them into."""

    def __init__(self, size: int, total: int) -> None:
        self.size, self.count = size, total // size
        self.src, self.dst = (mmap.mmap(-1, size * self.count, flags=mmap.MAP_PRIVATE) for _ in range(2))
        for memory in (self.src, self.dst):
            memory.madvise(mmap.MADV_HUGEPAGE)
        for _ in range(self.count):
            self.src.write(os.urandom(size))

    def view(self, memory: mmap.mmap, i: int) -> memoryview:
        return memoryview(memory)[i * self.size : (i + 1) * self.size]

    def address(self, memory: mmap.mmap, i: int) -> int:
        return ctypes.addressof(ctypes.c_char.from_buffer(memory)) + i * self.size

    def best_rate(self, read: Callable[[range], None]) -> float:
        """Returns bytes a second with the best batch size and number of threads."""
        best = 0.0
        for threads, batch_bytes in ((1, MIB), (1, 16 * MIB), (4, MIB), (4, 16 * MIB)):
            step = max(batch_bytes // self.size, 1)
            ctypes.memset(self.address(self.dst, 0), 0, len(self.dst))
            with ThreadPoolExecutor(threads) as pool:
                start = time.perf_counter()
                list(pool.map(read, (range(i, min(i + step, self.count)) for i in range(0, self.count, step))))
                best = max(best, len(self.dst) / (time.perf_counter() - start))
            if any(bytes(self.view(self.src, i)) != bytes(self.view(self.dst, i)) for i in range(self.count)):
                raise RuntimeError("a page came back changed")
        return best


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def server(port: int, *command: str) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex((HOST, port)) == 0:
                        break
                if process.poll() is not None:
                    raise RuntimeError(f"{command[0]} exited with {process.returncode}")
                time.sleep(0.05)
            yield
        finally:
            process.kill()


def valkey(pages: Pages) -> dict[str, float]:
    port = free_port()
    with server(port, "valkey-server", "--bind", HOST, "--port", str(port), "--save", ""):
        client = redis.Redis(HOST, port)
        for i in range(pages.count):
            client.set(str(i), pages.view(pages.src, i))

        def with_library(batch: range) -> None:
            for i, value in zip(batch, client.mget(map(str, batch)), strict=True):
                pages.view(pages.dst, i)[:] = value

        idle: list[socket.socket] = []

        # The server's best case: no client library, and no copy after the socket's.
        def with_socket(batch: range) -> None:
            try:
                sock = idle.pop()
            except IndexError:
                sock = socket.create_connection((HOST, port))
            sock.sendall(b"".join(b"GET %d\r\n" % i for i in batch))
            for i in batch:
                header, end = bytearray(len(f"${pages.size}\r\n")), bytearray(2)
                sock.recvmsg_into([header, pages.view(pages.dst, i), end], 0, socket.MSG_WAITALL)
            idle.append(sock)

        return {"Valkey, redis-py": pages.best_rate(with_library), "Valkey, bare socket": pages.best_rate(with_socket)}


def join_mooncake(port: int, segment_bytes: int) -> Any:
    store = MooncakeDistributedStore()
    if store.setup(HOST, "P2PHANDSHAKE", segment_bytes, 16 * MIB, "tcp", "", f"{HOST}:{port}") != 0:
        raise RuntimeError("cannot join Mooncake's master")
    return store


def hold_segment(port: int, segment_bytes: int, ready: Any) -> None:
    store = join_mooncake(port, segment_bytes)
    ready.set()
    time.sleep(3600)
    store.close()


def mooncake(pages: Pages) -> dict[str, float]:
    port, processes = free_port(), multiprocessing.get_context("spawn")
    flags = (f"--rpc_address={HOST}", f"--rpc_port={port}", f"--metrics_host={HOST}", f"--metrics_port={free_port()}")
    with server(port, "mooncake_master", *flags), contextlib.ExitStack() as stack:
        # The pages live in another process, as a store's do.
        ready = processes.Event()
        holder = processes.Process(target=hold_segment, args=(port, 2 * len(pages.src), ready))
        holder.start()
        stack.callback(holder.kill)
        if not ready.wait(60):
            raise RuntimeError("Mooncake's segment did not start")
        store = join_mooncake(port, 0)
        stack.callback(store.close)
        for memory in (pages.src, pages.dst):
            store.register_buffer(pages.address(memory, 0), len(memory))

        def arguments(memory: mmap.mmap, batch: range) -> tuple[list[str], list[int], list[int]]:
            return [str(i) for i in batch], [pages.address(memory, i) for i in batch], [pages.size] * len(batch)

        for i in range(pages.count):
            store.batch_put_from(*arguments(pages.src, range(i, i + 1)))
        return {"Mooncake Store": pages.best_rate(lambda batch: store.batch_get_into(*arguments(pages.dst, batch)))}


def terrace(pages: Pages) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--page-bytes={pages.size}", f"--bytes={len(pages.src)}", f"--data-dir={folder}"]
        command = ["terrace", "bench", "store", "--json", "--rounds=2", "--index-pages=0", *flags]
        result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["pages"][0]
    return {"Terrace": result["tcp_read"]["rate"], "plain TCP": result["tcp_read"]["limit"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=2, help="turns for each system, of which the best counts")
    parser.add_argument("--mib", type=int, default=512, help="how much each measure reads")
    args = parser.parse_args()
    for size in (MIB // 4, 4 * MIB, 44 * MIB):
        pages, best = Pages(size, args.mib * MIB), dict[str, float]()
        for system in (terrace, valkey, mooncake) * args.rounds:
            for name, rate in system(pages).items():
                best[name] = max(best.get(name, 0), rate)
        for name, rate in best.items():
            print(f"{size >> 10:6} KiB  {name:20} {rate / 1e9:5.2f} GB/s  Terrace is {best['Terrace'] / rate:.2f}x", flush=True)


if __name__ == "__main__":
    main()
