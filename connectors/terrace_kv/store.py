"""This host's store, and behind it those of the other hosts."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from ._connection import size_of
from ._protocol import PageModel
from ._session import Link, Session, log
from .pages import Found, Model, Page, Presence, Span, Tier
from .settings import Settings

_LANES = 4
"""So many batches are read at once, so that the disk reads ahead while earlier pages are copied."""
_MAX_PAGE_BYTES = 1 << 30

T = TypeVar("T")


def _clip(text: str, size: int) -> str:
    return text.encode(errors="replace")[-size:].decode(errors="ignore")


def _sound(keys: Sequence[bytes], sizes: Sequence[int]) -> bool:
    """A caller's mistake must not pass for the store's failure."""
    if len(keys) == len(sizes) and all(len(key) == 32 for key in keys) and all(0 < size <= _MAX_PAGE_BYTES for size in sizes):
        return bool(keys)
    log.error("a page needs a key of 32 bytes, and from 1 byte to 1 GiB of memory")
    return False


class Store:
    """It is safe for concurrent use. A store that fails, or stalls for two seconds, gives misses and no exception.

    No call touches its memory after it returns.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._own = settings, Link(settings.store, settings)
        self._peers: dict[str, Link] = {}
        self._lock = threading.Lock()
        self._lanes = ThreadPoolExecutor(_LANES - 1, "terrace-read")
        self._askers = ThreadPoolExecutor(32, "terrace-peer")

    def available(self) -> bool:
        """Whether this host's store answers."""
        return self._own.up()

    def close(self) -> None:
        with self._lock:
            for link in (self._own, *self._peers.values()):
                link.close()
            self._peers = {}

    def _ask_peers(self, work: Callable[[Session], T]) -> list[tuple[Link, T]]:
        """Asks the stores that a node has introduced to this host's."""
        addresses = self._own.use(lambda session: list(session.calls.peers().stores))
        with self._lock:
            if addresses is not None and addresses != list(self._peers):
                old, remote = self._peers, dataclasses.replace(self._settings, transport="tcp")
                self._peers = {
                    address: old.pop(address) if address in old else Link(address, remote) for address in dict.fromkeys(addresses)
                }
                for link in old.values():
                    link.close()
            links = list(self._peers.values())
        answers = self._askers.map(lambda link: link.use(work), links) if links else ()
        return [(link, answer) for link, answer in zip(links, answers, strict=True) if answer is not None]

    def lookup(self, keys: Sequence[bytes], window_keys: Sequence[bytes] = (), window_pages: int = 0) -> list[Presence]:
        """Says where pages are, and marks them as used. Keys come root first.

        A prefix with a window group has that group's key at each place, and their answers come last.
        The store then keeps the windows that the prefix may need again, and evicts its others first.
        """
        found = [Presence()] * (len(keys) + len(window_keys))
        if not _sound([*keys, *window_keys], [1] * len(keys) * (2 if window_keys else 1)):
            return found

        def ask(session: Session) -> list[Presence]:
            r = session.calls.lookup(keys=b"".join(keys), window_keys=b"".join(window_keys), window_pages=window_pages)
            return [Presence(Tier(t), e, c) for t, e, c, _ in zip(r.tiers, r.evicted, r.continued, found, strict=True)]

        found = self._own.use(ask) or found
        needed = found[: len(keys)] + found[len(keys) :][-max(window_pages, 1) :]
        for _, theirs in () if all(p.tier for p in needed) else self._ask_peers(ask):
            for i, (a, b) in enumerate(zip(found, theirs, strict=True)):
                tier = a.tier or (Tier.PEER if b.tier else Tier.NONE)
                found[i] = Presence(tier, not tier and (a.evicted or b.evicted), a.continued or b.continued)
        return found

    def get(self, keys: Sequence[bytes], spans: Sequence[Sequence[Span]]) -> list[Tier]:
        """Copies pages into memory. A page that is absent, damaged or of another size is NONE, and leaves garbage."""
        tiers, sizes = [Tier.NONE] * len(keys), [size_of(page) for page in spans]
        if not _sound(keys, sizes):
            return tiers
        self._own.use(lambda session: self._read(session, keys, spans, sizes, tiers))
        lacking = [i for i, tier in enumerate(tiers) if not tier]
        wanted = b"".join(keys[i] for i in lacking)
        for link, has in self._ask_peers(lambda session: list(session.calls.lookup(keys=wanted).tiers)) if lacking else ():
            self._read_peer(
                link, [i for i, there in zip(lacking, has, strict=False) if there and not tiers[i]], keys, spans, tiers
            )
        return tiers

    def _read_peer(
        self, link: Link, places: list[int], keys: Sequence[bytes], spans: Sequence[Sequence[Span]], tiers: list[Tier]
    ) -> None:
        pages, got = [spans[i] for i in places], [Tier.NONE] * len(places)
        if places:
            link.use(
                lambda session: self._read(session, [keys[i] for i in places], pages, [size_of(page) for page in pages], got)
            )
        for i, tier in zip(places, got, strict=True):
            tiers[i] = Tier.PEER if tier else Tier.NONE

    def _read(
        self, session: Session, keys: Sequence[bytes], spans: Sequence[Sequence[Span]], sizes: list[int], tiers: list[Tier]
    ) -> None:
        ends = [0]
        while ends[-1] < len(keys):
            ends.append(session.batch_end(sizes, ends[-1]))
        batches = list(map(slice, ends, ends[1:]))[::-1]

        def lane() -> None:
            try:
                while True:
                    batch = batches.pop()
                    with session.connection() as connection:
                        tiers[batch] = connection.read(keys[batch], spans[batch], sizes[batch])
            except IndexError:
                pass
            finally:
                batches.clear()

        others = [self._lanes.submit(lane) for _ in range(min(_LANES, len(batches), session.lanes(sizes)) - 1)]
        try:
            lane()
        finally:
            wait(started := [other for other in others if not other.cancel()])
        for other in started:
            other.result()

    def put(self, pages: Sequence[Page], model: Model | None = None, tenant: str = "") -> list[bool]:
        """Stores pages, root first, and says which the store has now. No bytes move for those that it had."""
        stored: list[bool] = []
        sizes = [size_of(page.spans) for page in pages]
        label: Any = model and PageModel(
            name=_clip(model.name, 256),
            fingerprint=_clip(model.fingerprint, 64),
            pool=_clip(model.pool, 64),
            page_tokens=model.page_tokens,
            window_pages=model.window_pages,
        )

        def write(session: Session) -> None:
            while len(stored) < len(pages):
                batch = slice(len(stored), session.batch_end(sizes, len(stored)))
                with session.connection() as connection:
                    stored.extend(connection.write(pages[batch], sizes[batch], label, _clip(tenant, 256)))

        if _sound([page.key for page in pages], sizes):
            self._own.use(write)
        return stored + [False] * (len(pages) - len(stored))

    def tell(self, request: str, found: Found | None = None, stored: bool = False) -> None:
        """Tells the node that sent a request what was found for it, or that its prompt's pages are stored."""
        started = found and {
            "device_tokens": found.device,
            "ram_tokens": found.ram,
            "disk_tokens": found.disk,
            "peer_tokens": found.peer,
            "matched_tokens": found.matched,
            "miss_reason": "MISS_REASON_" + found.miss_reason.upper(),
            "landmarks": {"keys": b"".join(found.landmarks[-8:]), "page_tokens": found.page_tokens},
        }
        self._own.use(lambda session: session.calls.tell(request=_clip(request, 256), found=started, stored=stored))
