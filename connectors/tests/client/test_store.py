import contextlib
import ctypes
import json
import random
import signal
import socket
import subprocess
import threading
from pathlib import Path

import grpc
import pytest

from terrace_kv import Model, Namespace, Page, Settings, Store, Tier, _protocol, _session, weights_id

KEY = Namespace(model="test").key


class Memory:
    """A page's bytes, in several places."""

    def __init__(self, data, parts=1):
        cuts = [len(data) * i // parts for i in range(parts + 1)]
        self.parts = [ctypes.create_string_buffer(data[a:b], b - a) for a, b in zip(cuts, cuts[1:], strict=False) if b > a]
        self.spans = [(ctypes.addressof(part), len(part)) for part in self.parts]

    def __bytes__(self):
        return b"".join(part.raw for part in self.parts)


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:
        yield lambda store, **more: stack.enter_context(contextlib.closing(Store(Settings(store=store.addr, **more))))


def put(client, pages, **more):
    held = {name: Memory(data, 3) for name, data in pages.items()}
    return client.put([Page(KEY(name), memory.spans) for name, memory in held.items()], **more)


def get(client, pages):
    """Returns the tiers, and checks the bytes of every hit."""
    held = [Memory(bytes(len(data)), 2) for data in pages.values()]
    tiers = client.get([KEY(name) for name in pages], [memory.spans for memory in held])
    assert all(bytes(memory) == data for memory, data, tier in zip(held, pages.values(), tiers, strict=True) if tier)
    return tiers


def some_pages(count, largest, seed=1):
    r = random.Random(seed)
    return {f"{seed}/{i}": r.randbytes(r.randint(1, largest)) for i in range(count)}


def arenas():
    return Path("/proc/self/maps").read_text().count("terrace-arena")


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_pages_come_back_through_a_restart(start_store, connect, eventually, transport):
    eventually(lambda: arenas() == 0)
    store = start_store("--ram-cache=64MiB")
    client, pages = connect(store, transport=transport), some_pages(300, 40_000) | some_pages(6, 5 << 20, 2)
    assert put(client, pages, model=Model("org/m", "f" * 12, 256, pool="side"), tenant="alice") == [True] * len(pages)
    assert get(client, pages) == [Tier.RAM] * len(pages)
    assert get(client, {"absent": b"x", "1/0": pages["1/0"] + b"longer", "1/1": pages["1/1"]}) == [Tier.NONE, Tier.NONE, Tier.RAM]
    assert arenas() == (transport == "shm")

    store.stop()
    eventually(lambda: arenas() == 0 and not client.available())
    assert get(client, pages) == [Tier.NONE] * len(pages) and not any(put(client, pages))
    stats = json.loads(subprocess.check_output([store.binary, "cache", "stats", "--json", "--data-dir", store.data_dir]))
    assert [(u["model"], u["pool"], u["tenant"], u["pages"]) for u in stats["usage"]] == [("org/m", "side", "alice", len(pages))]
    store.restart()
    eventually(client.available)
    assert [p.tier for p in client.lookup([KEY("1/0"), KEY("absent")])] == [Tier.DISK, Tier.NONE]
    assert get(client, pages) == [Tier.DISK] * len(pages)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_frozen_store_costs_one_wait_and_keeps_no_grant(store, connect, eventually, transport):
    client, pages = connect(store, transport=transport), some_pages(4, 1000)
    put(client, pages)
    with store.freeze():
        assert not any(get(client, pages)) and not client.available()
        assert not any(put(client, some_pages(4, 1000, 2))) and not any(p.tier for p in client.lookup([KEY("1/0")]))
    eventually(lambda: all(get(client, pages)))
    eventually(lambda: store.metric("bytes", state="in_use") == 0)
    assert store.metric("quarantined_grants") == 0


def test_threads_share_a_client_while_the_store_is_killed(store, connect, eventually):
    client, stop, failures, hits = connect(store), threading.Event(), [], []

    def work(seed):
        pages = some_pages(40, 1 << 20, seed)
        try:
            while not stop.wait(0.001):
                put(client, pages)
                hits.append(all(get(client, pages)))
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for _ in range(3):
        hits.clear()
        eventually(lambda: sum(hits) > 3 or failures)
        store.stop(signal.SIGKILL)
        store.restart()
    stop.set()
    for thread in threads:
        thread.join()
    assert not failures


def test_a_bit_flipped_on_the_wire_is_a_miss(store, connect, monkeypatch, eventually):
    pages = {str(i): bytes([i]) * 100_000 for i in range(3)}
    put(connect(store), pages)

    class Noisy(socket.socket):
        seen = 0

        def recv_into(self, buffer):
            n = super().recv_into(buffer)
            if 0 <= 150_000 - self.seen < n:
                buffer[150_000 - self.seen] ^= 1
            self.seen += n
            return n

    plain = socket.create_connection
    monkeypatch.setattr(_session.socket, "create_connection", lambda *args: Noisy(fileno=plain(*args).detach()))
    monkeypatch.setattr(Noisy, "setsockopt", lambda self, *_: self.settimeout(2))
    assert get(connect(store, transport="tcp"), pages) == [Tier.RAM, Tier.NONE, Tier.RAM]
    eventually(lambda: store.metric("corrupt_pages_total", source="network") == 1)


def test_pages_are_found_on_the_stores_that_a_node_introduces(start_store, connect):
    own, other = start_store(), start_store()
    client, pages = connect(own), some_pages(4, 10_000)
    put(client, {"1/0": pages["1/0"]})
    put(connect(other), {name: pages[name] for name in ("1/0", "1/1", "1/3")})
    assert get(client, pages) == [Tier.RAM, Tier.NONE, Tier.NONE, Tier.NONE]
    with grpc.insecure_channel(own.addr) as channel:
        introduce = channel.unary_unary("/terrace.v1.ConnectorService/Introduce")
        introduce(_protocol.message("IntroduceRequest")(stores=[other.addr]).SerializeToString())
    want = [Tier.RAM, Tier.PEER, Tier.NONE, Tier.PEER]
    assert [p.tier for p in client.lookup([KEY(name) for name in pages])] == want == get(client, pages)
    other.stop()
    assert get(client, pages) == [Tier.RAM, Tier.NONE, Tier.NONE, Tier.NONE]


def certificates(folder):
    def openssl(*args):
        subprocess.run(["openssl", *args], cwd=folder, check=True, capture_output=True)

    new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1"]
    openssl(*new, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca")
    member = ["-addext", "subjectAltName=DNS:member.invalid", "-addext", "basicConstraints=CA:false"]
    openssl(*new, "-subj", "/CN=member", "-keyout", "key", "-out", "cert", "-CA", "ca", "-CAkey", "ca.key", *member)
    return {"cluster_" + name: str(folder / name) for name in ("ca", "cert", "key")}


@pytest.mark.parametrize("kind", ["token", "tls"])
def test_the_clusters_credential_is_needed(start_store, connect, tmp_path, kind):
    credential = {"cluster_token": "sesame"} if kind == "token" else certificates(tmp_path)
    store, pages = (
        start_store(*(f"--{name.replace('_', '-')}={value}" for name, value in credential.items())),
        some_pages(3, 100_000),
    )
    member = connect(store, transport="tcp", **credential)
    assert all(put(member, pages)) and all(get(member, pages))
    assert not any(get(connect(store), pages))


def test_a_new_connection_takes_renewed_certificates_and_keeps_the_old_ones_over_bad_files(
    start_store, connect, eventually, tmp_path
):
    files = certificates(tmp_path)
    store = start_store(*(f"--{name.replace('_', '-')}={value}" for name, value in files.items()))
    member, pages = connect(store, transport="tcp", **files), some_pages(1, 1000)
    assert all(put(member, pages))
    session = member._own._session

    def hits_over_a_new_connection():
        while session._idle:
            session._idle.pop().close()
        return all(get(member, pages)) and member._own._session is session

    certificates(tmp_path)  # another authority, so the store refuses the earlier certificate
    store.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded" in store._log.read_text())
    assert hits_over_a_new_connection()
    (tmp_path / "cert").write_text("-----BEGIN CERTIFICATE-----\n")
    assert hits_over_a_new_connection()
    (tmp_path / "ca").unlink()
    assert hits_over_a_new_connection()


def test_mistakes_are_misses_and_do_not_take_the_store_down(store, connect):
    client, memory = connect(store), Memory(b"abc")
    assert client.put([Page(b"short", memory.spans)]) == client.put([Page(KEY("a"), [])]) == [False]
    assert client.get([KEY("a")], []) == [Tier.NONE] and client.lookup([]) == []
    assert client.available()


def test_settings(monkeypatch):
    monkeypatch.setenv("TERRACE_STORE", " host:1\r\n")
    assert Settings.read({"transport": "TCP", "page_size": "64", "other": 1}) == Settings(
        store="host:1", transport="tcp", page_size=64
    )
    for given, meant in [(True, True), ("1", True), ("false", False), ("", False)]:
        assert Settings.read({"ignore_salts": given}).ignore_salts is meant
    wrong = {"store": "http://host:1", "transport": "rdma", "page_size": 0, "cluster_ca": "/no/such", "ignore_salts": "maybe"}
    for name, value in wrong.items():
        with pytest.raises(ValueError, match=name):
            Settings.read({name: value})


def test_keys_cover_every_field_and_the_weights(tmp_path):
    spaces = [Namespace(a="xy", b=""), Namespace(a="x", b="y"), Namespace(a="y", b="x"), Namespace(a="x", c="y")]
    assert len({space.key("page") for space in spaces}) == len(spaces)
    assert Namespace(b="y", a="x").key(b"page") == spaces[1].key("page")
    weights, ids = random.Random(1).randbytes(1 << 20), []
    for name, data in {"first": weights, "copy": weights, "tuned": weights[:500_000] + bytes(5000) + weights[505_000:]}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_bytes(data)
        ids.append(weights_id(str(tmp_path / name)))
    assert ids[0] == ids[1] != ids[2]
    assert weights_id("org/absent", "a") != weights_id("org/absent", "b")
    for name in ("base", "derived"):  # as when an engine keeps the weights elsewhere
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text("{}")
    assert weights_id(str(tmp_path / "base")) != weights_id(str(tmp_path / "derived"))


def test_variables_work_as_containers_supply_them(monkeypatch):
    variables = {
        "STORE": '"10.0.0.1:7000"\r\n',
        "CLUSTER_TOKEN": "\ufeff'secret'\n",
        "PAGE_SIZE": " \n",
        "TRANSPORT": '""',
        "MODEL_NAME": "/web/terrace-model",
    }
    for name, value in variables.items():
        monkeypatch.setenv("TERRACE_" + name, value)
    assert Settings.read() == Settings(store="10.0.0.1:7000", cluster_token="secret")
