"""A page connection, which carries one exchange at a time: a request, grants, copies and a release."""

import contextlib
import io
import itertools
import socket
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import xxhash

from ._memory import Arena, copy, view
from ._protocol import PageRequest, PageResponse
from .pages import Page, Span, Tier

_HEADER = struct.Struct("<IQ")
_MAX_FRAME_BYTES = 8 << 20
_CHUNK_BYTES = 1 << 20
"""A chunk is still in the CPU's cache when it is hashed."""
_TIERS = list(Tier)


def size_of(spans: Sequence[Span]) -> int:
    return spans[0][1] if len(spans) == 1 else sum(length for _, length in spans)


def _chunks(spans: Sequence[Span]) -> Iterator[memoryview]:
    for address, length in spans:
        for at in range(0, length, _CHUNK_BYTES):
            yield view((address + at, min(_CHUNK_BYTES, length - at)))


class Connection:
    """Its methods raise OSError, after which it must be closed. Without an arena, payloads travel on it."""

    def __init__(self, sock: socket.socket, arena: Arena | None) -> None:
        self._sock, self._arena = sock, arena
        self._reader = io.BufferedReader(sock.makefile("rb", buffering=0), 32 << 10)
        self._unanswered = False  # the last release

    def open(self, epoch: int, token: str) -> None:
        self._send(PageRequest(open={"epoch": epoch, "token": token}))
        self._receive()

    def close(self) -> None:
        self._reader.close()
        self._sock.close()

    def _send(self, request: Any) -> None:
        body = request.SerializeToString()
        self._sock.sendall(_HEADER.pack(len(body), xxhash.xxh3_64_intdigest(body)) + body)

    def _read(self, n: int) -> bytes:
        data = self._reader.read(n)
        if len(data) != n:
            raise ConnectionError("the store closed the connection")
        return data

    def _receive(self) -> Any:
        length, checksum = _HEADER.unpack(self._read(_HEADER.size))
        if length > _MAX_FRAME_BYTES or xxhash.xxh3_64_intdigest(body := self._read(length)) != checksum:
            raise ConnectionError("a frame is damaged")
        return PageResponse.FromString(body)

    @contextlib.contextmanager
    def _exchange(self, request: Any) -> Iterator[None]:
        self._send(request)
        try:
            if self._unanswered:
                self._unanswered = False
                self._receive()
            yield
        except BaseException:
            # Shared memory stays granted until this arrives. The socket's buffer holds it even for a frozen store.
            if self._arena:
                with contextlib.suppress(OSError):
                    self._send(PageRequest(release={}))
            raise

    def _granted(self, grant: Any, size: int) -> list[Span]:
        arena, spans = self._arena, []
        for span in grant.spans:
            offset, length = span.offset, span.length
            if arena is None or offset + length > arena.size:
                raise ConnectionError("a grant lies outside the arena")
            spans.append((arena.address + offset, length))
            size -= length
        if spans and size:
            raise ConnectionError("a grant has the wrong size")
        return spans

    def _receive_payload(self, key: bytes, spans: Sequence[Span]) -> bool:
        checksum = xxhash.xxh3_64(key)
        for chunk in _chunks(spans):
            if self._reader.readinto(chunk) != len(chunk):
                raise ConnectionError("the store closed the connection")
            checksum.update(chunk)
        return bool(checksum.intdigest() == int.from_bytes(self._read(8), "little"))

    def _send_payload(self, page: Page) -> None:
        checksum = xxhash.xxh3_64(page.key)
        for chunk in _chunks(page.spans):
            checksum.update(chunk)
            self._sock.sendall(chunk)
        self._sock.sendall(checksum.intdigest().to_bytes(8, "little"))

    def read(self, keys: Sequence[bytes], spans: Sequence[Sequence[Span]], sizes: Sequence[int]) -> list[Tier]:
        request, corrupt = PageRequest(read={"together": self._arena is not None}), 0
        add = request.read.pages.add
        for key, size in zip(keys, sizes, strict=True):
            add(key=key, size=size)
        with self._exchange(request):
            if self._arena:
                response = self._next_grant()
                tiers = [_TIERS[tier] for tier in response.tiers]
                if len(tiers) != len(keys):
                    raise ConnectionError("the store gave the wrong number of results")
                sources = self._granted(response.grants[0], sum(itertools.compress(sizes, tiers)))
                copy(list(itertools.chain.from_iterable(itertools.compress(spans, tiers))), sources)
            else:
                tiers = []
                for key, page in zip(keys, spans, strict=True):
                    grant = self._next_grant().grants[0]
                    came = grant.inline and self._receive_payload(key, page)
                    corrupt += grant.inline and not came
                    tiers.append(_TIERS[grant.tier] if came else Tier.NONE)
        self._send(PageRequest(release={"corrupt_pages": corrupt}))
        self._unanswered = True  # its answer says nothing, so the next exchange takes it
        return tiers

    def _next_grant(self) -> Any:
        while not (response := self._receive()).grants:  # empty while the disk is at work
            pass
        return response

    def write(self, pages: Sequence[Page], sizes: Sequence[int], model: Any, tenant: str) -> list[bool]:
        """Returns the results of the leading pages that the store dealt with."""
        request = PageRequest()
        add = request.write.pages.add
        for page, size in zip(pages, sizes, strict=True):
            add(key=page.key, size=size, parent=page.parent, depth=page.depth, window=page.window, tenant=tenant, model=model)
        sources: list[Span] = []
        targets: list[Span] = []
        with self._exchange(request):
            grants = self._receive().grants
            if not 0 < len(grants) <= len(pages):
                raise ConnectionError("the store gave the wrong number of grants")
            for grant, page, size in zip(grants, pages, sizes, strict=False):
                if grant.inline:
                    self._send_payload(page)
                elif granted := self._granted(grant, size):
                    targets += granted
                    sources += page.spans
            copy(targets, sources)
        self._send(PageRequest(release={"publish": True}))
        stored = list(self._receive().stored)
        if len(stored) != len(grants):
            raise ConnectionError("the store gave the wrong number of results")
        return stored
